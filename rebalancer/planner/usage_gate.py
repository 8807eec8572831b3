"""Delays the moves that measured usage causes, until that usage has lasted for --usage-window."""

from dataclasses import dataclass, field

from rebalancer.holds import Hold, HoldReason

STALE_SAMPLE_HOLD = Hold(
    HoldReason.MISSING_METRICS,
    "the samples of its node do not cover --usage-window, so its usage may be a spike; check the source of the metrics",
)


@dataclass(slots=True)
class UsageGate:
    """The pass state that tells the solver which moves must wait for more samples. By default, none must."""

    strategy_indexes: frozenset[int] = frozenset()
    """The strategies whose moves wait. It is emptied when the window ends."""
    is_waiting: bool = False
    """Whether one of those strategies has found a move since the last sample."""
    stale_nodes: dict[int, frozenset[str]] = field(default_factory=dict)
    """By strategy index, the nodes whose samples did not cover the window when it ended."""
