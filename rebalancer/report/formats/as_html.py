"""Renders the report as a self-contained HTML page, which loads no external resource."""

import base64
import hashlib
from collections import Counter
from collections.abc import Sequence
from importlib.resources import files
from typing import NamedTuple

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from rebalancer.report.schema.result import MoveReport, NodeReport, Result
from rebalancer.report.text import escape_control_characters, pluralize
from rebalancer.report.wording import empty_nodes, holds, phrases, utilization
from rebalancer.report.wording.verdict import format_headline

HEAT_MAP_NODE_THRESHOLD = 40
"""Above this many nodes the page shows a heat map, since their bars would not fit on a screen or two."""
ROWS_PER_PAGE = 25
_MOST_LIKELY_LABEL, _ALSO_PREDICTED_LABEL, _MISPREDICTED_LABEL = "as predicted", "also predicted", "not predicted"


class _FilterOptions(NamedTuple):
    """The options of the page's filter form."""

    namespaces: list[str]
    pools: list[str]
    nodes: list[str]
    kinds: dict[tuple[str, str], list[str]]
    """Option values, keyed by the ID of the filtered section and the title of the option group."""


def render_report(result: Result) -> str:
    sorted_nodes = sorted(result.nodes, key=utilization.get_peak_utilization, reverse=True)
    is_large = len(sorted_nodes) > HEAT_MAP_NODE_THRESHOLD
    return render_page(
        "report.html",
        node_link=_get_node_link_anchor(result),
        page_rows=phrases.get_row_limits(result).pods if result.is_on_demand else ROWS_PER_PAGE,
        result=result,
        headline=format_headline(result),
        sorted_nodes=sorted_nodes,
        pools=utilization.group_by_pool(sorted_nodes),
        holds=holds.group_by_reason(result.held),
        is_large=is_large,
        filter_options=_build_filter_options(result),
        prediction_summary=_summarize_predictions(result.moves),
        pending_groups=holds.group_by_workload(result.unplaced),
    )


def render_page(template_name: str, **variables: object) -> str:
    """Returns the template `template_name`, rendered with `variables`, the assets and their Content-Security-Policy."""
    environment = Environment(
        loader=PackageLoader("rebalancer.report", "page"),
        autoescape=True,
        finalize=_escape_template_value,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    # Imported macros see only globals.
    environment.globals.update(variables, empty_nodes=empty_nodes, utilization=utilization, phrases=phrases)
    environment.globals.update(
        pluralize=pluralize,
        get_heat_map_class=_get_heat_map_class,
        clamp_percent=_clamp_percent,
        get_prediction_label=_get_prediction_label,
    )
    style, script = _read_asset("report.css"), _read_asset("report.js")
    return environment.get_template(template_name).render(
        style=style,
        script=script,
        policy=f"default-src 'none'; style-src {_compute_csp_hash(style)}; script-src {_compute_csp_hash(script)}; "
        "base-uri 'none'; form-action 'none'",
    )


def _build_filter_options(result: Result) -> _FilterOptions:
    has_outcomes = phrases.has_outcomes(result.moves)
    namespaces = {row.namespace for row in result.moves} | {row.namespace for row in result.advice}
    nodes = {node.name for node in result.nodes} | {move.source for move in result.moves}
    for pods in (result.held, result.unplaced):
        namespaces.update(pod.namespace for pod in pods)
        nodes.update(pod.node for pod in pods)
    kinds: dict[tuple[str, str], set[str]] = {
        ("moves", "Moves"): {move.outcome if has_outcomes else move.strategy for move in result.moves},
        ("held", phrases.get_held_section_title(result)): {pod.reason for pod in result.held},
        ("advice", "Advice"): {advice.kind for advice in result.advice},
    }
    options_by_group = {group: sorted(names) for group, names in kinds.items() if len(names) > 1}
    pools = {utilization.format_pool_name(node.pool) for node in result.nodes}
    return _FilterOptions(sorted(namespaces - {""}), sorted(pools), sorted(nodes - {""}), options_by_group)


def _get_node_link_anchor(result: Result) -> str:
    """Returns the section anchor that node links target when JavaScript is disabled.

    The script also filters that section by the node.
    """
    return "#moves" if result.moves else "#held" if result.held else "#pending" if result.unplaced else ""


def _get_prediction_label(move: MoveReport) -> str:
    """Returns a label that compares the actual node of `move` with its prediction.

    A prediction is a set of nodes, and any member counts as a match.
    """
    if move.as_predicted is None or move.landed is None:
        return ""
    if not move.as_predicted:
        return _MISPREDICTED_LABEL
    return _MOST_LIKELY_LABEL if move.landed == move.to else _ALSO_PREDICTED_LABEL


def _summarize_predictions(moves: Sequence[MoveReport]) -> str:
    label_counts = Counter(filter(None, map(_get_prediction_label, moves)))
    if not label_counts:
        return ""
    predicted_count = label_counts.total() - label_counts[_MISPREDICTED_LABEL]
    summary = f"{predicted_count:,} of {pluralize(label_counts.total(), 'pod')} scheduled as predicted"
    if also_predicted_count := label_counts[_ALSO_PREDICTED_LABEL]:
        summary += f", {also_predicted_count:,} of them on a predicted node other than the likeliest"
    return (
        f"{summary}; {label_counts[_MISPREDICTED_LABEL]:,} not as predicted."
        if label_counts[_MISPREDICTED_LABEL]
        else f"{summary}."
    )


def _escape_template_value(value: object) -> object:
    # Escaping stops markup, but not a bidi mark that reorders a name on screen.
    return escape_control_characters(value) if type(value) is str else value


def _read_asset(name: str) -> Markup:
    return Markup((files("rebalancer.report") / "page" / name).read_text(encoding="utf-8"))


def _compute_csp_hash(source: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"


def _clamp_percent(percent: float) -> float:
    return round(min(max(percent, 0), 100), 1)


def _get_heat_map_class(node: NodeReport, is_after: bool) -> str:
    """Returns the CSS class of the heat map cell for `node`: `hot`, `absent`, `unknown`, or `q0` to `q3` for the
    quartile of its highest utilization.
    """
    if node.state == ("removed" if is_after else "added"):
        return "absent"
    if node.hot_after if is_after else node.hot_before:
        return "hot"
    percentages = [value for gauge in node.gauges if (value := gauge.after if is_after else gauge.before) is not None]
    return f"q{min(int(max(percentages) // 25), 3)}" if percentages else "unknown"
