"""Reads a dry run's JSON report, which restricts the moves of a live pass."""

import logging
from collections import Counter
from pathlib import Path

import msgspec

from rebalancer.cluster.files.documents import read_documents
from rebalancer.cluster.snapshot import parse_legacy_server
from rebalancer.errors import InputError
from rebalancer.report.schema.result import REPORT_VERSION, MoveReport, Result

log = logging.getLogger(__name__)

MAX_PLAN_BYTES = 256 * 2**20


class ReviewedPlan(msgspec.Struct, rename="camel"):
    """The fields of a dry run's report that `--plan` needs to restrict a live pass to the reviewed moves."""

    version: int
    cluster: str
    job: str
    dry_run: bool
    moves: list[MoveReport]
    server: str | None = None
    """Empty if it is unknown. A plan that predates this field gets it from `cluster`."""

    def __post_init__(self) -> None:
        if self.server is None:
            self.server = parse_legacy_server(self.cluster)

    def count_allowed_moves(self) -> Counter[tuple[str, str]]:
        return Counter(map(_get_move_key, self.moves))

    def check_cluster(self, origin: str, server: str) -> None:
        """Raises `InputError` if the plan is for an API server other than `server`, whose display name is `origin`.

        Context names are not compared, since they differ between users. If either server is unknown, it logs a warning.
        """
        if not (self.server and server):
            source = origin if self.server else self.cluster
            log.warning("cannot verify that the plan was made for %s: %s names no API server", origin, source)
        elif self.server != server:
            raise InputError(f"the plan was made for {self.cluster}, not for {origin}")

    def add_skipped_moves(self, result: Result) -> None:
        """Adds to `result` each reviewed move that the pass did not make, with the reason."""
        move_counts = Counter(map(_get_move_key, result.moves))
        holds = {
            (f"{held_report.namespace}/{held_report.workload}", held_report.node): held_report.detail
            for held_report in result.held
        }
        default_reason = "it is no longer needed" if result.ending == "complete" else "the pass ended first"
        for move in self.moves:
            move_counts[_get_move_key(move)] -= 1
            if move_counts[_get_move_key(move)] < 0:
                detail = f"the reviewed move no longer applies: {holds.get(_get_move_key(move), default_reason)}"
                result.moves.append(msgspec.structs.replace(move, outcome="skipped", detail=detail))


def _get_move_key(move: MoveReport) -> tuple[str, str]:
    return f"{move.namespace}/{move.workload}", move.source


def read_plan(path: Path) -> ReviewedPlan:
    documents = read_documents(path, MAX_PLAN_BYTES)
    document = documents[0] if len(documents) == 1 and isinstance(documents[0], dict) else {}
    if document.get("version", REPORT_VERSION) != REPORT_VERSION:
        raise InputError(f"{path} is not in report format {REPORT_VERSION}, which this release reads")
    try:
        plan = msgspec.convert(document, ReviewedPlan)
    except msgspec.ValidationError as error:
        raise InputError(f"{path} is not what `rebalance --dry-run -o json` prints: {error}") from None
    if not plan.dry_run or plan.job != "balance":
        raise InputError(
            f"{path} is the report of a {'live pass' if plan.job == 'balance' else plan.job}, not of a dry run"
        )
    return plan
