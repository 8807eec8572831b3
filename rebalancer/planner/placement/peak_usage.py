"""Keeps a move off the nodes that are within a target only at the minimum of their samples."""

from collections.abc import Iterator

from rebalancer.holds import Hold, HoldReason
from rebalancer.strategies.framework.base import NodeConstraint, ProposedMove

_PEAK_USAGE_HOLD = Hold(
    HoldReason.NO_CAPACITY,
    "every node that it fits on would go over its target at the peak usage within --usage-window; add capacity",
)


def iter_peak_usage_constraints(proposal: ProposedMove) -> Iterator[NodeConstraint]:
    """Yields a constraint on `proposal` for each target whose usage source has more than one sample."""
    if proposal.ignores_capacity:
        return
    for strategy in proposal.peers.target_enforcers:
        for limit in strategy.get_capacity_limits():
            if peak_source := limit.usage_source.peak_source:
                fits_sustained, fits_peak = (
                    variant.get_free_capacity() >= variant.get_demand(proposal.pod, proposal.pod_class)
                    for variant in (limit, limit._replace(usage_source=peak_source))
                )
                # Whether a node may exceed the target at its sustained usage is the strategy's decision.
                yield NodeConstraint(fits_peak | ~fits_sustained, _PEAK_USAGE_HOLD)
