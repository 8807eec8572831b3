"""The output of `rebalance status`. The JSON encoding is public."""

from rebalancer.report.schema.pass_summary import PassSummary
from rebalancer.report.schema.result import REPORT_VERSION, ReportStruct


class LeaseStatus(ReportStruct):
    name: str
    holder: str | None
    """None if no pass holds it."""
    renewed_at: str | None


class BackoffStatus(ReportStruct):
    subject: str
    """A workload or a namespace, as `namespace/Kind/name`."""
    until: str
    why: str


class Status(ReportStruct, kw_only=True):
    """The state that previous passes stored in the cluster, including temporary changes still in effect."""

    version: int = REPORT_VERSION
    cluster: str
    lease: LeaseStatus
    paused_until: str | None
    borrowed: list[str]
    backoffs: list[BackoffStatus]
    rolling_drain: list[str]
    """The nodes that a rolling drain has yet to finish."""
    learned_scoring: str | None
    passes: list[PassSummary]
    """The newest first."""
    notes: list[str]
