"""Shell completion of contexts, namespaces, nodes and presets. A failure yields no candidates, and no message."""

import logging
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING

import click
from click.shell_completion import CompletionItem

from rebalancer.errors import RebalancerError

if TYPE_CHECKING:
    from rebalancer.runner.settings import Settings

_REQUEST_TIMEOUT = "2s"
_CLUSTER_OPTIONS = ("kubeconfig", "context", "snapshot", "as_user", "as_group", "as_uid")
_NODE_PREFIX = "node/"


def list_preset_names() -> list[str]:
    """Returns the presets' names from their files, since importing `policy.presets` would slow `--help`."""
    return sorted(path.stem for path in (Path(__file__).parents[1] / "policy" / "preset_files").glob("*.yaml"))


def complete_policy(_: click.Context, __: click.Parameter, incomplete: str) -> list[CompletionItem]:
    if not (presets := _filter_by_prefix(list_preset_names(), incomplete)):
        return [CompletionItem(incomplete, type="file")]
    # Bash discards all other candidates when it receives one of the type `file`.
    paths = (path.name for path in Path().glob("*") if path.suffix in (".yaml", ".yml", ".json"))
    return [CompletionItem(name) for name in presets + _filter_by_prefix(paths, incomplete)]


def complete_context(context: click.Context, _: click.Parameter, incomplete: str) -> list[str]:
    from rebalancer.kube.transport.credentials import list_context_names

    return _find_candidates(context, lambda settings: list_context_names(settings.kubeconfig), incomplete)


def complete_namespace(context: click.Context, _: click.Parameter, incomplete: str) -> list[str]:
    from rebalancer.runner.inputs.object_names import list_namespace_names

    return _find_candidates(context, list_namespace_names, incomplete)


def complete_node(context: click.Context, _: click.Parameter, incomplete: str) -> list[str]:
    from rebalancer.runner.inputs.object_names import list_node_names

    prefix = _NODE_PREFIX if incomplete.startswith(_NODE_PREFIX) else ""
    return [prefix + name for name in _find_candidates(context, list_node_names, incomplete.removeprefix(prefix))]


def complete_subject(context: click.Context, parameter: click.Parameter, incomplete: str) -> list[str]:
    """Completes `node/NAME`, as a subject of `explain`."""
    if _NODE_PREFIX.startswith(incomplete) or incomplete.startswith(_NODE_PREFIX):
        return complete_node(context, parameter, max(incomplete, _NODE_PREFIX, key=len))
    return []


def _find_candidates(
    context: click.Context, list_names: Callable[["Settings"], Iterable[str]], incomplete: str
) -> list[str]:
    """Returns the results of `list_names` that start with `incomplete`, for the cluster that `context` selects."""
    from rebalancer.runner.settings import load_settings

    flags = {
        name: value
        for command_context in filter(None, (context.parent, context))
        for name in _CLUSTER_OPTIONS
        if isinstance(value := command_context.params.get(name), str | tuple) and value
    }
    logging.disable()  # The client logs a credential plugin's failure, which would overwrite the prompt.
    try:
        return _filter_by_prefix(list_names(load_settings(flags | {"request_timeout": _REQUEST_TIMEOUT})), incomplete)
    except RebalancerError:
        return []
    finally:
        logging.disable(logging.NOTSET)


def _filter_by_prefix(names: Iterable[str], prefix: str) -> list[str]:
    # The shell inserts a candidate unquoted, so a name from a file must not contain shell syntax.
    return sorted(
        name for name in names if name.startswith(prefix) and all(char.isalnum() or char in "-._:/@" for char in name)
    )
