"""Rewrites kubectl's `--flag=true` and `--dry-run=client` into flags that take no value.

An option with an optional value would consume the next argument, as the node in `drain --dry-run node-1`.
"""

from collections.abc import Iterable

import click

SERVER_DRY_RUN = "rebalancer.server_dry_run"
"""The key in `Context.meta` that is set by `--dry-run=server`."""

_BOOLEAN_VALUES = dict.fromkeys(("true", "t", "1"), True) | dict.fromkeys(("false", "f", "0"), False)
_DRY_RUN_VALUES = _BOOLEAN_VALUES | {"client": True, "server": True, "none": False}


def normalize_flags(context: click.Context, params: Iterable[click.Parameter], arguments: list[str]) -> list[str]:
    """Returns `arguments` with each `--flag=VALUE` of `params` replaced by `--flag`, or removed if VALUE is false."""
    options = {name: param for param in params if isinstance(param, click.Option) for name in param.opts}
    normalized, remaining = [], iter(arguments)
    for argument in remaining:
        name, separator, value = argument.partition("=")
        option = options.get(name)
        if option and option.is_flag and separator:
            normalized += [name] * _parse_flag_value(context, name, value)
            continue
        normalized.append(argument)
        if argument == "--" or (isinstance(context.command, click.Group) and not argument.startswith("-")):
            break  # The rest are positional, or belong to a subcommand.
        if option and not option.is_flag and not separator and (option_value := next(remaining, None)) is not None:
            normalized.append(option_value)
    return [*normalized, *remaining]


def _parse_flag_value(context: click.Context, name: str, value: str) -> bool:
    is_dry_run = name == "--dry-run"
    is_set = (_DRY_RUN_VALUES if is_dry_run else _BOOLEAN_VALUES).get(value.lower())
    if is_set is None:
        expected = "client, server or none" if is_dry_run else "true or false"
        raise click.UsageError(f"{name} takes no value, or one of {expected}; got {value[:40]!r}", context)
    if name == "--ignore-daemonsets" and not is_set:
        raise click.UsageError(
            f"{name}={value} is not supported: a drain always leaves DaemonSet pods, which would return to the node",
            context,
        )
    if is_dry_run and value.lower() == "server":
        context.meta[SERVER_DRY_RUN] = True
    return is_set
