"""Renders an `Audit` in any output format. Every format lists every finding."""

import msgspec

from rebalancer.report.formats import as_json
from rebalancer.report.formats.as_markdown import MarkdownLayout
from rebalancer.report.formats.as_table import TerminalLayout
from rebalancer.report.formats.outline import Layout
from rebalancer.report.schema.audit import Audit
from rebalancer.report.text import pluralize
from rebalancer.report.wording import audit as wording


def render_audit(audit: Audit, format: str, colour: bool = False, width: int = 120) -> str:
    """Returns `audit` rendered in `format`. `colour` and `width` apply only to the table format."""
    if format in ("table", "wide", "markdown"):
        return _render_sections(audit, MarkdownLayout() if format == "markdown" else TerminalLayout(colour, width))
    # Jinja and PyYAML are imported lazily, since they slow the start.
    if format == "html":
        from rebalancer.report.formats.as_html import render_page

        return render_page("audit.html", audit=audit, wording=wording)
    document = {"version": audit.version, "verdict": wording.format_verdict(audit), **msgspec.to_builtins(audit)}
    if format == "yaml":
        from rebalancer.report.formats import as_yaml

        return as_yaml.encode_document(document)
    return as_json.encode_document(document)


def _render_sections(audit: Audit, layout: Layout) -> str:
    layout.add_header(*wording.format_headline(audit), wording.build_metadata_rows(audit))
    for namespace, findings in wording.group_by_namespace(audit).items():
        workload_count = len({finding.workload for finding in findings})
        layout.add_heading(f"Namespace {namespace} ({pluralize(workload_count, 'workload')})")
        for finding in findings:
            text = f"{finding.workload} ({wording.format_label(finding)}): {finding.detail}"
            layout.add_list_item(text, [wording.format_pods(finding)])
    if audit.notes:
        layout.add_heading("Notes")
    for note in audit.notes:
        layout.add_list_item(note)
    return "\n".join(layout.lines) + "\n"
