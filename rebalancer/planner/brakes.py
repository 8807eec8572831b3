"""The conditions under which a pass is suspended and evicts nothing."""

from datetime import UTC, datetime
from typing import NamedTuple

from rebalancer.cluster.api.core import Node
from rebalancer.cluster.snapshot import Snapshot
from rebalancer.cluster.well_known import CORDON_TAINT
from rebalancer.policy.schema import Brakes
from rebalancer.scheduler.nodes import is_ready

RECENT_CORDON_SECONDS = 3600


class Overrides(NamedTuple):
    """The suspension conditions that --ignore-pause and --ignore-disturbance disable."""

    pause: bool = False
    disturbance: bool = False


def is_paused(now: float, paused_until: float, overrides: Overrides) -> bool:
    return paused_until > now and not overrides.pause


def find_suspension_reason(snapshot: Snapshot, brakes: Brakes, paused_until: float, overrides: Overrides) -> str | None:
    if is_paused(snapshot.now, paused_until, overrides):
        until = datetime.fromtimestamp(paused_until, UTC)
        return f"passes are paused until {until:%Y-%m-%d %H:%M} UTC; `rebalance resume` ends the pause"
    if not brakes.is_within_window(snapshot.now):
        return "the current time is outside the policy's brakes.windows"
    return None if overrides.disturbance else _describe_disturbance(brakes, snapshot)


def _describe_disturbance(brakes: Brakes, snapshot: Snapshot) -> str | None:
    """Returns a suspension reason if too many nodes are NotReady or newly cordoned, or else None.

    That indicates a zone failure or a rolling upgrade, during which the nodes are about to change again.
    """
    nodes = snapshot.list_objects(Node)
    disturbed_count = sum(not is_ready(node) or _is_newly_cordoned(node, snapshot.now) for node in nodes)
    if disturbed_count < 2 or 100 * disturbed_count <= brakes.max_disturbed_nodes * len(nodes):
        return None
    return (
        f"{disturbed_count} of {len(nodes)} nodes are NotReady or newly cordoned, over brakes.maxDisturbedNodes"
        f" ({brakes.max_disturbed_nodes:g}%); --ignore-disturbance overrides that"
    )


def _is_newly_cordoned(node: Node, now: float) -> bool:
    """Returns whether `node` is cordoned, and the `timeAdded` of its cordon taint is recent or unset."""
    added_times = [taint.time_added for taint in node.spec.taints if taint.key == CORDON_TAINT and taint.time_added]
    return node.spec.unschedulable and all(
        now - added_time.timestamp() < RECENT_CORDON_SECONDS for added_time in added_times
    )
