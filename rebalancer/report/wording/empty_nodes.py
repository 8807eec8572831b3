"""Report text for the nodes that are empty after consolidation."""

from collections import Counter

from rebalancer.report.schema.result import EmptyNode, Result
from rebalancer.report.text import format_truncated_list, pluralize

_MAX_VERDICT_NAMES, _MAX_LISTING_NAMES = 6, 200


def format_capacity(nodes: list[EmptyNode], max_names: int = _MAX_VERDICT_NAMES) -> str:
    """Returns the total allocatable capacity of `nodes` and up to `max_names` names, such as "(12 cores, 48 GiB): n1,
    n4".
    """
    cores, gib = (
        f"{sum(amounts):,.1f}".removesuffix(".0")
        for amounts in zip(*((node.cores, node.gib) for node in nodes), strict=True)
    )
    names = format_truncated_list([node.name for node in nodes], max_names)
    amounts = [f"{cores} {'core' if cores == '1' else 'cores'}", f"{gib} GiB", *_format_accelerators(nodes)]
    return f"({', '.join(amounts + _format_saving(nodes))}): {names}"


def _format_accelerators(nodes: list[EmptyNode]) -> list[str]:
    totals = Counter[str]()
    for node in nodes:
        totals.update(node.accelerators)
    gpu_count = sum(totals.pop(name) for name in list(totals) if name.endswith("/gpu"))
    other_amounts = [f"{amount:,} {name}" for name, amount in sorted(totals.items())]
    return [pluralize(gpu_count, "GPU"), *other_amounts] if gpu_count else other_amounts


def _format_saving(nodes: list[EmptyNode]) -> list[str]:
    if not (priced_nodes := [node for node in nodes if node.hourly_price is not None]):
        return []
    total = sum(node.hourly_price or 0 for node in priced_nodes)
    amount = f"{total:,.2f}" if total >= 0.1 else f"{total:.2g}"
    phrases = [f"a saving of {amount} {priced_nodes[0].currency} an hour"]
    if unpriced_count := len(nodes) - len(priced_nodes):
        phrases.append(f"not counting {pluralize(unpriced_count, 'node')} without a price")
    return phrases


def describe_already_empty_nodes(result: Result) -> str:
    if not (nodes := [node for node in result.empty if not node.freed]):
        return ""
    order_suffix = " first" if result.moves or result.held else ""
    subject = pluralize(len(nodes), "node is", "nodes are")
    return f"{subject} already empty and can be removed{order_suffix} {format_capacity(nodes)}"


def describe_empty_nodes(result: Result) -> list[str]:
    """Returns one line for the already empty nodes of `result`, and one for those that its moves empty."""
    lines = []
    for is_freed, state in ((False, "already empty"), (True, "emptied by the moves")):
        if nodes := [node for node in result.empty if node.freed == is_freed]:
            line = f"{pluralize(len(nodes), 'node')} {state} {format_capacity(nodes, _MAX_LISTING_NAMES)}"
            lines.append(line + ", which `-o json` names" * (len(nodes) > _MAX_LISTING_NAMES))
    return lines
