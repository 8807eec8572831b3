"""Finds, by replanning, the fewest policy changes that would resolve the nodes that a plan leaves overloaded."""

import math
import time
from collections import defaultdict
from contextlib import suppress
from itertools import combinations, groupby
from typing import NamedTuple

from pydantic import ValidationError

from rebalancer.analysis.remedies.policy_changes import (
    Risk,
    SettingChange,
    apply_changes,
    diff_settings,
    iter_changes_for_hold,
    iter_idle_threshold_changes,
)
from rebalancer.analysis.results.node_utilization import NodeUtilization, build_pass_node_reports
from rebalancer.cluster.snapshot import Snapshot
from rebalancer.holds import HoldReason
from rebalancer.planner.pass_constraints import PassConstraints
from rebalancer.planner.planner import Planner
from rebalancer.policy.loading import LoadedPolicy
from rebalancer.policy.schema import Policy
from rebalancer.report.formats.as_yaml import encode_document
from rebalancer.report.schema.result import HeldReport, PolicyChange, Remedy, Result
from rebalancer.report.text import format_truncated_list
from rebalancer.strategies.framework.reporting import SearchReporter

# The search is limited by a counted cost and not by time, so that the report for a snapshot is deterministic. The unit
# is the cost of adding one pod to a new planner. The total takes about a second.
_MAX_COST, _PLANNER_COST, _MOVE_COST, _HOLD_COST = 150_000, 3000, 150, 20
_SEARCH_ITERATION_COST = 30
_MAX_REMEDIES = 3

_Changes = frozenset[SettingChange]


class _Trial(NamedTuple):
    overloaded_nodes: frozenset[str]
    """The nodes that stay overloaded."""
    moved_pods: dict[str, str]
    """The workload of each pod that it moves, by the pod's key."""


class _SearchLimitError(Exception):
    pass


def add_remedies(
    result: Result,
    snapshot: Snapshot,
    loaded_policy: LoadedPolicy,
    constraints: PassConstraints,
    deadline: float = math.inf,
) -> None:
    """Adds the remedies to `result`, which is the policy's dry run. If no change helps, it adds a note instead."""
    search = _RemedySearch(result, snapshot, loaded_policy, constraints, deadline)
    is_exhaustive = False
    with suppress(_SearchLimitError):
        search.run_trials()
        is_exhaustive = True
    result.remedies = search.list_verified_remedies() or ([] if is_exhaustive else search.list_unverified_remedies())
    if not result.remedies:
        names = format_truncated_list(sorted(search.overloaded_nodes), 3)
        advice = "Add capacity, or see" if is_exhaustive else "The search stopped early, so see"
        result.notes.append(
            f"No policy change, other than a higher target, was found to bring {names} under target."
            f" {advice} the changes listed for the held pods."
        )


class _RemedySearch:
    """Plans the pass again under different sets of policy changes, to find the smallest sets that help."""

    def __init__(
        self,
        result: Result,
        snapshot: Snapshot,
        loaded_policy: LoadedPolicy,
        constraints: PassConstraints,
        deadline: float,
    ) -> None:
        self._snapshot, self._loaded_policy = snapshot, loaded_policy
        self._constraints, self._deadline = constraints, deadline
        self._settings = loaded_policy.policy.model_dump(mode="json", by_alias=True, exclude_unset=True)
        self.overloaded_nodes = frozenset(node.name for node in result.nodes if node.hot_after)
        self._pods = {pod.key: pod for pod in snapshot.pods.values() if pod.node in self.overloaded_nodes}
        self._setup_cost = _PLANNER_COST + len(snapshot.pods)
        # Most pods on a GPU node are held as `gpu`, and a trial that lifts that hold simulates a move for each.
        move_count = len(result.moves) + sum(held_report.reason == HoldReason.GPU for held_report in result.held)
        self._plan_cost = _MOVE_COST * move_count + _HOLD_COST * len(result.held)
        self._remaining_cost = _MAX_COST
        self._trials: dict[_Changes, _Trial] = {}
        self._candidate_sets: list[_Changes] = []
        self._pods_by_change: defaultdict[SettingChange, set[str]] = defaultdict(set)
        """The candidate changes, each with the keys of the pods whose hold it removes."""
        self._collect_changes(result.held, self.overloaded_nodes)

    def _collect_changes(self, held_reports: list[HeldReport], overloaded_nodes: frozenset[str]) -> None:
        policy = self._loaded_policy.policy
        for held_report in held_reports:
            if held_report.node in overloaded_nodes and (
                pod := self._pods.get(f"{held_report.namespace}/{held_report.pod}")
            ):
                for change in iter_changes_for_hold(held_report, pod, policy):
                    self._pods_by_change[change].add(pod.key)
        if not overloaded_nodes <= {held_report.node for held_report in held_reports}:
            for change in iter_idle_threshold_changes(policy):
                self._pods_by_change.setdefault(change, set())

    def run_trials(self) -> None:
        """Evaluates the changes that risk no outage or data loss, and then all changes if necessary.

        Then it searches for smaller sets.
        """
        initial_changes = set(self._pods_by_change)
        for max_risk in (Risk.DISRUPTION, max(Risk)):
            if (selected := self._expand_changes(max_risk)) and self._count_overloaded_nodes(selected) < len(
                self.overloaded_nodes
            ):
                self._prune_changes(selected)
                if not self._count_overloaded_nodes(selected):
                    break
        for size in range(1, max(map(len, self._candidate_sets), default=0) + 1):
            for changes in map(frozenset, combinations(sorted(self._pods_by_change), size)):
                if not initial_changes.isdisjoint(changes):
                    self._count_overloaded_nodes(changes)
                    self._candidate_sets.append(changes)

    def _expand_changes(self, max_risk: Risk) -> _Changes:
        """Returns the changes up to `max_risk`.

        Only a pod's first hold is reported, so it repeats the trial while that reveals more changes.
        """
        selected = _Changes()
        while selected != (
            discovered := frozenset(change for change in self._pods_by_change if change.risk <= max_risk)
        ):
            selected = discovered
            if not self._count_overloaded_nodes(selected):
                break
        return selected

    def _prune_changes(self, selected: _Changes) -> None:
        """Records `selected` as a candidate set, without the changes that have no effect."""
        self._candidate_sets.append(selected)
        moved_pods = self._trials[selected].moved_pods
        unused = {
            change
            for change in selected
            if self._pods_by_change[change] and self._pods_by_change[change].isdisjoint(moved_pods)
        }
        # The riskiest is dropped first, so that of two sufficient changes the safer remains.
        for dropped in (unused, *({change} for change in sorted(selected, reverse=True))):
            if (subset := selected - dropped) and self._count_overloaded_nodes(subset) <= self._count_overloaded_nodes(
                selected
            ):
                selected = self._candidate_sets[-1] = subset

    def _count_overloaded_nodes(self, changes: _Changes) -> int:
        if changes not in self._trials:
            self._trials[changes] = self._run_trial(changes)
        return len(self._trials[changes].overloaded_nodes)

    def _run_trial(self, changes: _Changes) -> _Trial:
        if self._remaining_cost < self._setup_cost + self._plan_cost:
            raise _SearchLimitError
        self._add_cost(self._setup_cost)
        try:
            policy = Policy.model_validate(apply_changes(self._settings, changes))
        except ValidationError:
            # The change conflicts with another setting, as when protectedStorageClasses requires withClaims.
            return _Trial(self.overloaded_nodes, {})
        planner, moved_pods = Planner(self._snapshot, policy, self._constraints), {}
        before = NodeUtilization(planner)
        for move in planner.plan_moves():
            moved_pods[move.pod.key] = move.workload.partition("/")[2]
            self._add_cost(_MOVE_COST)
        nodes = build_pass_node_reports(before, NodeUtilization(planner), planner.record.usage_transfers)
        overloaded_nodes, held = frozenset(node.name for node in nodes if node.hot_after), planner.list_held_pods()
        self._remaining_cost -= _HOLD_COST * len(held) + _SEARCH_ITERATION_COST * sum(
            strategy.get_search_iteration_count()
            for strategy in planner.active_strategies
            if isinstance(strategy, SearchReporter)
        )
        self._collect_changes(held, overloaded_nodes & self.overloaded_nodes)
        return _Trial(overloaded_nodes, moved_pods)

    def _add_cost(self, cost: int) -> None:
        self._remaining_cost -= cost
        if self._remaining_cost < 0 or time.monotonic() > self._deadline:
            raise _SearchLimitError

    def list_verified_remedies(self) -> list[Remedy]:
        """Returns the remedies that a trial verified, sorted by the fewest overloaded nodes, then no risk of data loss
        or outage, then the fewest changes.
        """

        def get_sort_key(changes: _Changes) -> tuple[int, Risk, int, Risk, int]:
            trial, risk = self._trials[changes], max(change.risk for change in changes)
            return len(trial.overloaded_nodes), max(risk, Risk.DISRUPTION), len(changes), risk, len(trial.moved_pods)

        effective_sets = [
            change_set
            for change_set in dict.fromkeys(self._candidate_sets)
            if self._count_overloaded_nodes(change_set) < len(self.overloaded_nodes)
        ]
        minimal_sets = [
            change_set
            for change_set in effective_sets
            if not any(
                other < change_set and self._count_overloaded_nodes(other) <= self._count_overloaded_nodes(change_set)
                for other in effective_sets
            )
        ]
        return [
            self._build_remedy(change_set, self._trials[change_set])
            for change_set in sorted(minimal_sets, key=get_sort_key)[:_MAX_REMEDIES]
        ]

    def list_unverified_remedies(self) -> list[Remedy]:
        """Returns the fallback for an incomplete search: the untried change that removes the most holds without risking
        an outage or data loss.
        """
        failed = _Changes().union(*self._trials)
        low_risk_changes = sorted(
            change for change in self._pods_by_change if change.risk < Risk.OUTAGE and change not in failed
        )
        if not low_risk_changes:
            return []
        return [
            self._build_remedy(
                frozenset([max(low_risk_changes, key=lambda change: len(self._pods_by_change[change]))]), None
            )
        ]

    def _build_remedy(self, changes: _Changes, trial: _Trial | None) -> Remedy:
        origin, keys = self._loaded_policy.origin, diff_settings(self._settings, apply_changes(self._settings, changes))
        if preset := self._loaded_policy.preset:
            keys = {"extends": preset, **keys}
            instructions = "Save this as a file, and pass it to --policy"
        elif self._loaded_policy.is_upstream:
            instructions = f"Merge these keys into what `rebalance convert {origin}` prints"
        else:
            instructions = f"Merge these keys into {origin}; a list replaces the one there"
        policy_changes = []
        # Additions to one list with the same risk are reported as one change.
        for _, group in groupby(sorted(changes, key=_get_group_key), _get_group_key):
            *other_changes, change = sorted(group)
            pods = self._pods_by_change[change].union(*(self._pods_by_change[member] for member in other_changes))
            if change.operation != "set":
                change = change._replace(
                    value=tuple(sorted({item for member in (*other_changes, change) for item in member.value}))
                )
            # A limit holds whichever pod is next, and no specific workload.
            moved_pods = trial.moved_pods if trial and not change.is_limit else {}
            workloads = sorted({moved_pods[key] for key in pods & moved_pods.keys()})
            policy_changes.append(PolicyChange(str(change), change.warning, workloads))
        resolved_nodes, move_count = (
            (sorted(self.overloaded_nodes - trial.overloaded_nodes), len(trial.moved_pods)) if trial else ([], None)
        )
        return Remedy(
            trial is not None, resolved_nodes, move_count, policy_changes, instructions, encode_document(keys)
        )


def _get_group_key(change: SettingChange) -> tuple[Risk, str, str]:
    return change.risk, change.key, change.warning
