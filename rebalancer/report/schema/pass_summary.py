"""The summary of a pass, as stored in the state ConfigMap and written on the last line of a JSON log."""

import msgspec

from rebalancer.report.schema.result import Ending, Outcome, ReportStruct

# The history can take nearly all of the ConfigMap's 1 MiB.
_MAX_ENCODED_BYTES = 48_000


class MoveSummary(ReportStruct):
    pod: str
    """As `namespace/name`."""
    source: str = msgspec.field(name="from")
    to: str | None
    outcome: Outcome


class PassSummary(ReportStruct, kw_only=True):
    """One entry in the list of recent passes that `rebalance status` shows."""

    started_at: str
    seconds: float = 0
    job: str = "balance"
    ending: Ending
    ending_detail: str = ""
    verdict: str
    hot_before: int = 0
    hot_after: int = 0
    still_hot: list[str] = []
    """The names of the first nodes that are overloaded after the pass."""
    outcomes: dict[str, int] = {}
    """The number of moves per outcome."""
    moves: list[MoveSummary] = []
    """A truncated list, with unsuccessful moves first."""
    held: int = 0
    times: int = 1
    """The number of consecutive passes that made no move and had an identical summary."""
    last_started_at: str = ""
    """The start time of the last of the passes that `times` counts."""


def prepend_summary(summaries: list[PassSummary], new_summary: PassSummary) -> list[PassSummary]:
    """Returns `summaries` with `new_summary` prepended, without the oldest entries that exceed `_MAX_ENCODED_BYTES`.

    Consecutive identical passes without moves share one entry, so the list spans a longer period.
    """
    if summaries and not new_summary.moves and _clear_timing_fields(new_summary) == _clear_timing_fields(summaries[0]):
        new_summary = msgspec.structs.replace(
            new_summary, started_at=summaries[0].started_at, times=summaries[0].times + 1
        )
        summaries = summaries[1:]
    retained, byte_count = [], 0
    for summary in (new_summary, *summaries):
        if (byte_count := byte_count + len(msgspec.json.encode(summary)) + 1) > _MAX_ENCODED_BYTES:
            break
        retained.append(summary)
    return retained


def _clear_timing_fields(summary: PassSummary) -> PassSummary:
    return msgspec.structs.replace(summary, started_at="", last_started_at="", seconds=0, times=1)
