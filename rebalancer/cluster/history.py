"""The moves and backoffs of previous passes that affect the next pass."""

from collections.abc import Iterable

from msgspec import Struct, field
from msgspec.structs import replace

from rebalancer.cluster.pod import Pod
from rebalancer.cluster.quantities import Amounts
from rebalancer.cluster.usage import Usage

MAX_BACKOFF_SECONDS = 86400
WARM_UP_SECONDS = 600
"""For this long, a replacement is assumed to use at least as much as the pod that it replaced."""
_CLOCK_SKEW_SECONDS = 60
# Even with maximum-length names, these limits keep the history under a ConfigMap's 1 MiB.
_MAX_MOVED_COUNT, _MAX_BACKOFF_COUNT, _MAX_ADJUSTMENT_COUNT = 1500, 300, 300
_MAX_AUTOSCALED_COUNT, _MAX_UNFINISHED_COUNT = 200, 100


class Backoff(Struct):
    """The time of a workload's last failed move, the number of consecutive failures, and the reason."""

    timestamp: float = field(name="at")
    count: int
    reason: str = field(name="why")

    def __post_init__(self) -> None:
        # The state ConfigMap may be edited manually. A recorded backoff has occurred at least once.
        self.count = max(1, self.count)

    def get_end_time(self, initial_seconds: float) -> float:
        """Returns the Unix time at which the backoff ends. It lasts `initial_seconds`, doubled for each repeat."""
        return self.timestamp + min(
            initial_seconds * (1 << min(self.count - 1, 20)), max(initial_seconds, MAX_BACKOFF_SECONDS)
        )


class UsageAdjustment(Struct):
    """A move that measured usage does not reflect yet."""

    timestamp: float = field(name="at")
    pod: str
    """The replacement, as `namespace/name`."""
    source: str
    destination: str
    usage: Amounts
    """The measured usage of the old pod."""


def build_namespace_key(namespace: str) -> str:
    """Returns the key of `History.backoffs` for a backoff of all of `namespace`."""
    return f"{namespace}/Namespace/{namespace}"


class History(Struct, omit_defaults=True):
    """Recent moves and backoffs, by workload. A workload's key is `namespace/Kind/name`, and times are Unix seconds."""

    last_moved_at: dict[str, float] = field(default_factory=dict, name="moved")
    backoffs: dict[str, Backoff] = {}
    usage_adjustments: list[UsageAdjustment] = field(default_factory=list, name="carried")
    packing_evidence: int = 0
    """Positive if recent placements indicate a bin-packing scheduler, and negative if a spreading one."""
    autoscaled_at: dict[str, float] = field(default_factory=dict, name="autoscaled")
    """When each workload's HorizontalPodAutoscaler scaled it up during a surge. These entries do not expire."""
    steering_refusal: str = field(default="", name="steeringRefusal")
    """The message with which admission last refused the steering taint, or "" if it accepted it."""
    unfinished_relief: list[str] = []
    """`usage/resource/node` for each node that an eviction limit left between its hot threshold and its target."""

    def record_backoff(self, workload: str, now: float, reason: str) -> None:
        count = self.backoffs[workload].count if workload in self.backoffs else 0
        self.backoffs[workload] = Backoff(int(now), count + 1, reason[:100])

    def clamp_timestamps(self, now: float) -> "History":
        """Returns a copy with future timestamps, from clock skew or a manual edit, replaced by `now`."""

        def clamp_timestamp(timestamp: float) -> float:
            return int(now) if timestamp > now + _CLOCK_SKEW_SECONDS else timestamp

        return replace(
            self,
            last_moved_at={workload: clamp_timestamp(timestamp) for workload, timestamp in self.last_moved_at.items()},
            backoffs={
                key: replace(backoff, timestamp=clamp_timestamp(backoff.timestamp))
                for key, backoff in self.backoffs.items()
            },
            usage_adjustments=[
                replace(adjustment, timestamp=clamp_timestamp(adjustment.timestamp))
                for adjustment in self.usage_adjustments
            ],
        )

    def prune_expired(self, now: float, cooldown_seconds: float, backoff_seconds: float) -> "History":
        """Returns a copy without the entries that have expired at `now`.

        A move expires after `cooldown_seconds`. A backoff, whose initial duration is `backoff_seconds`, is retained for
        a day after it ends, so that a repeat doubles it.
        """
        moved = sorted(
            (entry for entry in self.last_moved_at.items() if entry[1] + cooldown_seconds > now),
            key=lambda entry: entry[1],
        )
        backoffs = [
            entry
            for entry in self.backoffs.items()
            if entry[1].get_end_time(backoff_seconds) + MAX_BACKOFF_SECONDS > now
        ]
        backoffs.sort(key=lambda entry: entry[1].timestamp)
        return History(
            dict(moved[-_MAX_MOVED_COUNT:]),
            dict(backoffs[-_MAX_BACKOFF_COUNT:]),
            self._list_active_adjustments(now)[-_MAX_ADJUSTMENT_COUNT:],
            self.packing_evidence,
            dict(sorted(self.autoscaled_at.items(), key=lambda entry: entry[1])[-_MAX_AUTOSCALED_COUNT:]),
            self.steering_refusal,
            unfinished_relief=self.unfinished_relief[:_MAX_UNFINISHED_COUNT],
        )

    def _list_active_adjustments(self, now: float) -> list[UsageAdjustment]:
        return [adjustment for adjustment in self.usage_adjustments if adjustment.timestamp + WARM_UP_SECONDS > now]

    def adjust_usage(self, usage: Usage, sampled_at: dict[str, float], now: float, pods: Iterable[Pod]) -> None:
        """Adjusts `usage` in place for recent moves.

        A node whose time in `sampled_at` precedes a move that changed it has only an upper bound afterwards.
        """
        moves = self._list_active_adjustments(now)
        for move in moves:
            for node in (move.source, move.destination):
                if sampled_at.get(node, 0) < move.timestamp and node in usage.nodes:
                    usage.upper_bounds[node] = usage.nodes.pop(node)
        # A replacement may since have been moved again or deleted. A StatefulSet's replacement keeps its name.
        destinations = {move.destination for move in moves}
        present = {(pod.key, pod.node) for pod in pods if pod.node in destinations and pod.is_live} if moves else set()
        for move in {move.pod: move for move in moves}.values():
            if (move.pod, move.destination) in present and move.usage:
                reported = usage.pods.get(move.pod, {})
                usage.pods[move.pod] = {name: max(amount, reported.get(name, 0)) for name, amount in move.usage.items()}
                is_in_sample = move.destination in usage.nodes
                node_usage = (
                    usage.nodes[move.destination] if is_in_sample else usage.upper_bounds.get(move.destination, {})
                )
                for name in node_usage:
                    node_usage[name] += usage.pods[move.pod].get(name, 0) - is_in_sample * reported.get(name, 0)
