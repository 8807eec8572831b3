"""Implements `rebalance check` and `rebalance convert`."""

from pathlib import Path

import click

from rebalancer.cli import options
from rebalancer.cli.output import write_lines, write_stdout
from rebalancer.errors import InputError
from rebalancer.policy.export import to_yaml
from rebalancer.policy.loading import LoadedPolicy, load_policy
from rebalancer.report.text import escape_control_characters


def check_policy(file: str | None) -> None:
    loaded_policy = _load_selected_policy(file)
    names = dict.fromkeys(type(arguments).__name__ for arguments, _ in loaded_policy.policy.list_enabled_strategies())
    policy_format = "upstream" if loaded_policy.is_upstream else "native"
    lines = [f"{loaded_policy.origin} is a valid {policy_format} policy: {', '.join(names)}."]
    for title, items in (("Notes:", loaded_policy.notes), ("Different from upstream:", loaded_policy.differences)):
        lines += ["", title, *(f"- {item}" for item in items)] if items else []
    write_lines(lines)


def convert_policy(file: str | None) -> None:
    loaded_policy = _load_selected_policy(file)
    for note in loaded_policy.notes:
        click.echo(escape_control_characters(note), err=True)
    write_stdout(to_yaml(loaded_policy.policy))


def _load_selected_policy(file: str | None) -> LoadedPolicy:
    settings = options.initialize_settings()
    if file is not None and "policy" in options.get_explicit_flags():
        raise InputError("give the policy once: as FILE, or with --policy")
    return load_policy(settings.policy if file is None else Path(file))
