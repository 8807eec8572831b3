"""Renders a `Status` for a terminal."""

from collections.abc import Iterator

from rebalancer.report.schema.pass_summary import PassSummary
from rebalancer.report.schema.status import Status
from rebalancer.report.text import pluralize

_MAX_DISPLAYED_PASSES = 30


def iter_status_lines(status: Status) -> Iterator[str]:
    """Yields `status` as lines of text. The caller must escape them."""
    lease = status.lease
    yield f"Cluster   {status.cluster}"
    lease_state = (
        f"held by {lease.holder}, last renewed at {lease.renewed_at}" if lease.holder else "free: no pass is running"
    )
    yield f"Lease     {lease.name} is {lease_state}"
    yield f"Paused    {f'until {status.paused_until}; `rebalance resume` ends that' if status.paused_until else 'no'}"
    changes = pluralize(len(status.borrowed), "temporary change") if status.borrowed else "no temporary changes"
    yield f"Changes   {changes}"
    yield from (f"  - {summary}" for summary in status.borrowed)
    if status.borrowed and not lease.holder:
        yield "  The next live pass rolls these back; `rebalance cleanup` does so now."
    if status.rolling_drain:
        yield f"Drain     a rolling drain has yet to finish {', '.join(status.rolling_drain)}"
    if status.learned_scoring:
        yield f"Scoring   past placements show that the scheduler uses {status.learned_scoring}"
    yield f"Backoffs  {len(status.backoffs) or 'none'}"
    yield from (f"  - {backoff.subject} until {backoff.until}: {backoff.why}" for backoff in status.backoffs)
    yield from (f"Note      {note}" for note in status.notes)
    yield ""
    yield "Recent passes, newest first" if status.passes else "No live pass is on record."
    for summary in status.passes[:_MAX_DISPLAYED_PASSES]:
        yield from _iter_pass_lines(summary)
    if (omitted_count := len(status.passes) - _MAX_DISPLAYED_PASSES) > 0:
        yield f"  {pluralize(omitted_count, 'older entry', 'older entries')} not shown; -o json has them all"


def _iter_pass_lines(summary: PassSummary) -> Iterator[str]:
    period = summary.started_at
    if summary.times > 1:
        period += f" to {summary.last_started_at}, {summary.times} passes"
    yield f"  {period}: {summary.verdict}"
    if summary.ending_detail:
        yield f"      {summary.ending}: {summary.ending_detail}"
    if summary.hot_before or summary.hot_after:
        names = f" ({', '.join(summary.still_hot)})" if summary.still_hot else ""
        yield f"      hot nodes: {summary.hot_before} before, {summary.hot_after} after{names}"
    for move in summary.moves:
        yield f"      {move.pod}: {move.source} → {move.to or '(clean-up)'}, {move.outcome}"
    if (omitted_count := sum(summary.outcomes.values()) - len(summary.moves)) > 0:
        yield f"      and {pluralize(omitted_count, 'more move')}"
