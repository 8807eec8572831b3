"""Samples usage for --usage-window during a live pass, so that a spike causes no move."""

import logging
from collections.abc import Callable, Collection
from functools import partial

import numpy as np

from rebalancer.analysis.results.builder import ResultBuilder
from rebalancer.cluster.durations import format_duration
from rebalancer.cluster.pod import Pod
from rebalancer.cluster.usage_range import merge_sample, revert_moves
from rebalancer.mover.live_planner import LivePlanner
from rebalancer.planner.usage_gate import UsageGate
from rebalancer.report.schema.result import Ending
from rebalancer.report.text import format_truncated_list
from rebalancer.runner.inputs.usage import Samples
from rebalancer.runner.inputs.usage_sampler import SampleBatch, UsageSampler
from rebalancer.strategies.low_node_utilization.pass_state import LowUtilizationState
from rebalancer.strategies.low_node_utilization.strategy import LowNodeUtilization

_MIN_READ_COUNT = 3
# metrics-server takes a sample every 15 to 60 seconds, and its timestamps are whole seconds with some jitter.
_MIN_RESOLUTION_SECONDS, _MAX_RESOLUTION_SECONDS, _TIMESTAMP_TOLERANCE_SECONDS = 15, 60, 2

log = logging.getLogger(__name__)


class UsageWindow:
    """Delays the moves that sampled usage causes, and replans after each sample on the usage that has lasted.

    Sampling starts when the planner finds such a move. The pass may end as soon as it no longer finds one.
    """

    def __init__(
        self,
        planner: LivePlanner,
        result_builder: ResultBuilder,
        read_samples: Callable[[Collection[str]], dict[str, Samples]],
        window_seconds: float,
    ) -> None:
        """`read_samples` returns new samples for the source keys that it receives. A window of 0 delays nothing."""
        self._planner, self._result_builder, self._window_seconds = planner, result_builder, window_seconds
        self._snapshot, self._gate = planner.current.cluster.snapshot, planner.record.get_state(UsageGate)
        self._source_keys = {
            strategy.index: key
            for strategy in planner.current.active_strategies
            if window_seconds and isinstance(strategy, LowNodeUtilization)
            if (key := strategy.arguments.source_key) and strategy.arguments.uses_current_samples
            if key in self._snapshot.usage and self._snapshot.usage[key].nodes
        }
        self._gate.strategy_indexes = frozenset(self._source_keys)
        self._covered_seconds: dict[str, dict[str, float]] = {key: {} for key in self._source_keys.values()}
        """By source key and node, the time from the first sample to the latest."""
        # No new timestamp can be expected within a shorter window, so it is measured by the times of the reads.
        self._uses_timestamps = window_seconds >= _MIN_RESOLUTION_SECONDS
        interval_seconds = min(window_seconds / _MIN_READ_COUNT, _MIN_RESOLUTION_SECONDS)
        self._sampler = UsageSampler(partial(read_samples, list(self._covered_seconds)), interval_seconds)
        self._has_waited = False
        self._spike_nodes: set[str] = set()

    @property
    def is_waiting(self) -> bool:
        """Whether a move waits for another sample."""
        return self._gate.is_waiting

    def close(self) -> None:
        self._sampler.stop()

    def apply_samples(self) -> bool:
        """Applies the samples that were read since the previous call, and returns whether there were any."""
        if self._gate.is_waiting and not self._has_waited:
            self._has_waited = True
            log.info("Waiting up to --usage-window (%s) to see whether measured usage lasts", self._format_window())
            self._sampler.start()
        if not (self._gate.strategy_indexes and (batches := self._sampler.pop_batches())):
            return False
        for batch in batches:
            self._merge_batch(batch)
        previously_overloaded = self._find_overloaded_nodes()
        self._replan()
        overloaded = self._find_overloaded_nodes()
        for index, nodes in overloaded.items():
            self._spike_nodes |= previously_overloaded[index] - nodes
        self._end_window_if_covered(batches[-1].elapsed_seconds, overloaded)
        return True

    def build_notes(self, ending: Ending) -> list[str]:
        """Returns the notes for the report of a pass that ended with `ending`."""
        notes = []
        if self._spike_nodes:
            notes.append(
                f"The measured usage of {format_truncated_list(sorted(self._spike_nodes), 5)} was over the target for"
                f" less than --usage-window ({self._format_window()}), so it caused no move."
            )
        if self.is_waiting and ending == "timeout":
            notes.append(
                f"--timeout expired before measured usage had lasted for --usage-window ({self._format_window()}),"
                " so it caused no move. Increase --timeout, or decrease --usage-window."
            )
        return notes

    def _format_window(self) -> str:
        return format_duration(self._window_seconds)

    def _merge_batch(self, batch: SampleBatch) -> None:
        snapshot, (moved_pods, replacements) = self._snapshot, self._list_moved_pods()
        for key, (sample, sampled_at) in batch.by_source_key.items():
            usage, first_sampled_at = snapshot.usage[key], snapshot.usage_sampled_at[key]
            snapshot.history.adjust_usage(sample, sampled_at, snapshot.now, snapshot.pods.values())
            revert_moves(sample, usage.sustained or usage, moved_pods, replacements)
            snapshot.usage[key] = merge_sample(usage, sample)
            for node in sample.nodes.keys() & usage.nodes.keys():
                self._covered_seconds[key][node] = (
                    sampled_at[node] - first_sampled_at[node] + _TIMESTAMP_TOLERANCE_SECONDS
                    if self._uses_timestamps
                    else batch.elapsed_seconds
                )

    def _list_moved_pods(self) -> tuple[list[Pod], list[Pod]]:
        """Returns the pods that this pass has moved or is moving, and their replacements."""
        record, pods = self._planner.record, self._snapshot.pods
        moved = {pod.uid: pod for pod, _, _ in record.usage_transfers if pod.uid in record.departing_uids}
        owners = {pod.pod_class.owner for pod in moved.values()}
        arrived_pods = (pods[uid] for uid in record.arrived_uids if uid in pods)
        return list(moved.values()), [pod for pod in arrived_pods if pod.pod_class.owner in owners]

    def _list_strategies(self) -> list[LowNodeUtilization]:
        return [
            strategy
            for strategy in self._planner.current.active_strategies
            if isinstance(strategy, LowNodeUtilization) and strategy.index in self._source_keys
        ]

    def _find_overloaded_nodes(self) -> dict[int, set[str]]:
        """Returns the names of the overloaded nodes, by strategy index."""
        names = self._planner.current.cluster.nodes.names
        return {
            strategy.index: {names[node] for node in np.flatnonzero(strategy.get_overload() > 0)}
            for strategy in self._list_strategies()
        }

    def _replan(self) -> None:
        """Rebuilds the planner, without the thresholds and steps that were derived from the previous samples."""
        record, previous_planner = self._planner.record, self._planner.current
        for strategy in self._list_strategies():
            baseline = record.get_state(LowUtilizationState, strategy.state_key).usage_baseline
            record.replace_state(LowUtilizationState(usage_baseline=baseline), strategy.state_key)
        self._gate.is_waiting = False
        self._planner.rebuild_planner()
        self._result_builder.update_measured_usage(previous_planner, self._planner.current)

    def _end_window_if_covered(self, elapsed_seconds: float, overloaded: dict[int, set[str]]) -> None:
        """Lets the moves start if the samples of all `overloaded` nodes cover the window, or if they are overdue."""
        window_seconds = self._window_seconds
        stale_nodes = {
            index: frozenset(
                node
                for node in overloaded[index] & self._snapshot.usage[key].nodes.keys()
                if self._covered_seconds[key].get(node, 0) < window_seconds
            )
            for index, key in self._source_keys.items()
        }
        timeout_seconds = window_seconds + (_MAX_RESOLUTION_SECONDS if self._uses_timestamps else window_seconds)
        if elapsed_seconds >= (timeout_seconds if any(stale_nodes.values()) else window_seconds):
            self._gate.strategy_indexes, self._gate.stale_nodes = frozenset(), stale_nodes
            self.close()
