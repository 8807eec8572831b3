"""The sentences of the audit report."""

from itertools import groupby

from rebalancer.report.schema.audit import Audit, Effect, WorkloadFinding
from rebalancer.report.text import format_truncated_list, pluralize, pluralize_nonzero

_MAX_POD_NAMES = 3


def format_headline(audit: Audit) -> tuple[str, str]:
    """Returns the answer of `audit`, and a sentence about the accepted effects, which may be empty."""
    nodes = pluralize(audit.node_count, "node")
    if audit.blocked_nodes:
        blockers = pluralize(_count_workloads(audit, "blocked"), "workload blocks", "workloads block")
        headline = f"{blockers} the drain of {len(audit.blocked_nodes):,} of {nodes}"
    else:
        headline = f"No workload blocks the drain of {nodes}" + ", one at a time" * (audit.node_count > 1)
    accepted_effects = [
        pluralize_nonzero(
            _count_workloads(audit, "outage"), "workload has an accepted outage", "workloads have accepted outages"
        ),
        pluralize_nonzero(
            _count_workloads(audit, "pending"),
            "workload has a replica Pending until its node returns",
            "workloads have a replica Pending until its node returns",
        ),
        pluralize_nonzero(_count_workloads(audit, "wait"), "workload is waited for", "workloads are waited for"),
    ]
    details = "; ".join(filter(None, accepted_effects))
    return headline, f"{details}." if details else ""


def format_verdict(audit: Audit) -> str:
    return "; ".join(filter(None, format_headline(audit))).removesuffix(".")


def _count_workloads(audit: Audit, effect: Effect) -> int:
    return len({(finding.namespace, finding.workload) for finding in audit.findings if finding.effect == effect})


def build_metadata_rows(audit: Audit) -> list[tuple[str, str]]:
    scope = f"{pluralize(audit.workload_count, 'workload')} on {pluralize(audit.node_count, 'node')}"
    return [
        ("Cluster", audit.cluster),
        ("Policy", audit.policy),
        ("Run", f"audit of {scope}, nothing was changed"),
        ("Started", f"{audit.started_at}, took {audit.seconds:.1f} s"),
    ]


def group_by_namespace(audit: Audit) -> dict[str, list[WorkloadFinding]]:
    return {namespace: list(group) for namespace, group in groupby(audit.findings, lambda finding: finding.namespace)}


def format_label(finding: WorkloadFinding) -> str:
    return finding.reason or ("wait" if finding.effect == "wait" else f"accepted {finding.effect}")


def format_pods(finding: WorkloadFinding) -> str:
    names = [f"{pod} on {node}" for pod, node in zip(finding.pods, finding.nodes, strict=True)]
    return format_truncated_list(names, _MAX_POD_NAMES)
