"""The checks that protect a pod from being moved, regardless of the cluster's state."""

from collections.abc import Iterator
from typing import Any

from rebalancer.cluster import well_known
from rebalancer.cluster.api.core import Namespace, PriorityClass
from rebalancer.cluster.durations import format_duration
from rebalancer.cluster.pod import Pod, PodClass
from rebalancer.cluster.selectors import matches_selector
from rebalancer.cluster.workloads import get_controller, is_unmanaged
from rebalancer.errors import InputError
from rebalancer.holds import Hold, HoldReason, Setting
from rebalancer.planner.eligibility.disruption_budgets import DisruptionBudgetIndex
from rebalancer.planner.eligibility.downtime import is_force_evicted
from rebalancer.planner.eligibility.gpu_pods import find_gpu_pod_hold
from rebalancer.planner.eligibility.local_storage import DataVolume, WorkloadId, find_data_volumes, get_storage_hold
from rebalancer.planner.eligibility.opt_outs import has_evict_annotation, has_inherited_annotations, iter_opt_out_holds
from rebalancer.planner.eligibility.owner_kinds import OwnerKindChecks
from rebalancer.planner.pass_constraints import PassConstraints
from rebalancer.policy.schema import PodRules
from rebalancer.policy.scratch_volumes import ScratchVolume
from rebalancer.scheduler.plugins.volume_restrictions import build_claim_key
from rebalancer.scheduler.volumes import find_unreadable_claim, get_claims
from rebalancer.strategies.framework.base import Strategy
from rebalancer.strategies.framework.cluster_state import ClusterState

_SYSTEM_CRITICAL = min(well_known.BUILT_IN_PRIORITIES.values())
# These holds concern only a pod's replacement.
_REPLACEMENT_REASONS = (
    HoldReason.OWNERLESS,
    HoldReason.UNKNOWN_SCHEDULER,
    HoldReason.DEVICE_CLAIM,
    HoldReason.UNREADABLE_VOLUME,
    HoldReason.SHARED_CLAIM,
)


class Protections:
    """Holds the pods that must not move because of the policy, their annotations or their spec."""

    def __init__(
        self,
        cluster: ClusterState,
        strategies: list[Strategy[Any]],
        constraints: PassConstraints,
        budgets: DisruptionBudgetIndex,
    ) -> None:
        self._cluster, self._snapshot = cluster, cluster.snapshot
        self._constraints, self._budgets = constraints, budgets
        self._owner_kinds = OwnerKindChecks(cluster, budgets, constraints.drain)
        self._thresholds = {strategy.index: self._resolve_priority_threshold(strategy.rules) for strategy in strategies}
        self._cache: dict[tuple[int, PodClass], Hold | None] = {}
        self._data_volumes: dict[tuple[PodClass, tuple[ScratchVolume, ...]], list[DataVolume]] = {}

    def _resolve_priority_threshold(self, rules: PodRules) -> int | None:
        name = rules.priority_below
        if not isinstance(name, str):
            return name
        if priority_class := self._snapshot.get_object(PriorityClass, name):
            return priority_class.value
        if name in well_known.BUILT_IN_PRIORITIES:
            return well_known.BUILT_IN_PRIORITIES[name]
        advice = "create it, or give the threshold as a number"
        if PriorityClass in self._snapshot.missing_kinds:
            # A pod's spec contains the value of its PriorityClass.
            for pod in self._snapshot.pods.values():
                if pod.pod_class.spec.priority_class_name == name:
                    return pod.pod_class.spec.priority
            advice = "add priorityclasses to the file, or give the threshold as a number"
        raise InputError(f"the policy's priority threshold names PriorityClass {name}, which was not found; {advice}")

    def find_hold(self, strategy: Strategy[Any], pod: Pod) -> Hold | None:
        holds = self._iter_holds(strategy, pod)
        if is_force_evicted(self._cluster, self._constraints, pod):
            holds = (hold for hold in holds if hold.code not in _REPLACEMENT_REASONS)
        return next(holds, None)

    def find_hold_cached(self, strategy: Strategy[Any], pod: Pod) -> Hold | None:
        """Returns the result of `find_hold`, cached by pod class until `clear_cache` is called."""
        if self._needs_individual_check(pod, strategy.rules):
            return self.find_hold(strategy, pod)
        key = strategy.index, pod.pod_class
        if key in self._cache:
            return self._cache[key]
        hold = self.find_hold(strategy, pod)
        # Karpenter's opt-out can depend on each pod's age.
        if not has_inherited_annotations(self._cluster, pod.pod_class):
            self._cache[key] = hold
        return hold

    def clear_cache(self) -> None:
        self._cache.clear()

    def _needs_individual_check(self, pod: Pod, rules: PodRules) -> bool:
        """Returns whether the result for `pod` under `rules` could depend on anything other than its pod class."""
        return bool(
            pod.annotations
            or not (pod.is_live and pod.pod_class.owner)
            or pod.status.phase != "Running"
            or pod.status.extended_resource_claim_status
            or pod.name == self._constraints.own_pod_name
            or self._is_below_min_age(pod, rules)
            or self._owner_kinds.was_budgeted(pod)
        )

    def _is_below_min_age(self, pod: Pod, rules: PodRules) -> bool:
        return bool(rules.min_age) and self._snapshot.now - pod.started_at < rules.min_age

    def _iter_holds(self, strategy: Strategy[Any], pod: Pod) -> Iterator[Hold]:
        rules = strategy.rules
        yield from self._iter_unconditional_holds(pod, rules)
        yield from self._iter_scope_holds(strategy, pod)
        yield from iter_opt_out_holds(self._cluster.snapshot, pod, rules)
        if not has_evict_annotation(pod):
            yield from self._iter_policy_holds(strategy, pod)
            if pod.is_live:
                yield from self._iter_data_loss_holds(strategy, pod)
        if pod.is_live:
            yield from self._iter_unpredictability_holds(pod, rules)

    def _iter_unconditional_holds(self, pod: Pod, rules: PodRules) -> Iterator[Hold]:
        owner, (key, value) = pod.pod_class.owner, well_known.REBALANCER_LABEL
        if well_known.DETACHED in pod.annotations:
            yield Hold(
                HoldReason.CHANGED,
                "a surge detached it from its ReplicaSet; the next live pass or `rebalance cleanup` reattaches it",
            )
        if well_known.MIRROR in pod.annotations or (owner and owner.kind == "Node"):
            yield Hold(
                HoldReason.PINNED,
                "it mirrors a static pod, which only its kubelet runs; move its manifest to another node",
            )
        if not owner and (pod.is_live or "failedBare" not in rules.allow):
            advice = "give it a controller" if pod.is_live else "add failedBare to pods.allow to delete it"
            yield Hold(HoldReason.OWNERLESS, f"it has no ownerReference, so nothing would replace it; {advice}")
        if pod.is_live and pod.name == self._constraints.own_pod_name and self._constraints.drain:
            yield Hold(HoldReason.EXCLUDED, "this drain runs in it; run the drain from outside the drained nodes")
        # A drain holds the Lease, so the rebalancer's other pods are idle and can move.
        is_rebalancer_pod = pod.name == self._constraints.own_pod_name or pod.pod_class.labels.get(key) == value
        if pod.is_live and is_rebalancer_pod and not self._constraints.drain:
            yield Hold(HoldReason.EXCLUDED, "it is the rebalancer's own pod; delete it between passes to move it")

    def _iter_scope_holds(self, strategy: Strategy[Any], pod: Pod) -> Iterator[Hold]:
        rules, name = strategy.rules, pod.namespace
        if self._constraints.namespace not in (None, name):
            yield Hold(
                HoldReason.EXCLUDED,
                f"it is outside --namespace {self._constraints.namespace}; drop that option to include it",
            )
        if not matches_selector(self._constraints.label_selector, pod.pod_class.labels):
            yield Hold(HoldReason.EXCLUDED, "it does not match --selector; drop that option to include it")
        if not strategy.selects_pod(pod):
            yield Hold(HoldReason.EXCLUDED, f"the arguments of {strategy.name} exclude it; change them to include it")
        if not matches_selector(rules.label_selector, pod.pod_class.labels):
            yield Hold(HoldReason.EXCLUDED, "pods.labelSelector excludes it; change that to include it")
        if not rules.namespaces.includes_name(name):
            yield Hold(
                HoldReason.EXCLUDED, "pods.namespaces excludes it; change that to include it", (Setting.NAMESPACES,)
            )
        if rules.namespace_selector and name not in self._cluster.placement.terms.get_namespaces(
            rules.namespace_selector
        ):
            yield Hold(HoldReason.EXCLUDED, "pods.namespaceSelector excludes it; change that, or label its namespace")
        namespace = self._snapshot.get_object(Namespace, name)
        if namespace and namespace.metadata.deletion_timestamp:
            yield Hold(HoldReason.EXCLUDED, "its namespace is being deleted, which will delete the pod")

    def _iter_policy_holds(self, strategy: Strategy[Any], pod: Pod) -> Iterator[Hold]:
        rules, pod_class, threshold = strategy.rules, pod.pod_class, self._thresholds[strategy.index]
        if pod_class.owner and pod_class.owner.kind == "DaemonSet" and "daemonSet" not in rules.allow:
            yield Hold(
                HoldReason.DAEMON_SET,
                "its DaemonSet would recreate it on the same node; change the DaemonSet's nodeSelector",
            )
        if pod_class.spec.priority >= _SYSTEM_CRITICAL and "systemCritical" not in rules.allow:
            yield Hold(
                HoldReason.SYSTEM_CRITICAL,
                "it is system-critical; add systemCritical to pods.allow to move it",
                (Setting.SYSTEM_CRITICAL,),
            )
        if threshold is not None and pod_class.spec.priority >= threshold:
            yield Hold(
                HoldReason.PRIORITY,
                f"its priority is not below pods.priorityBelow ({threshold}); raise that to move it",
                (Setting.PRIORITY_BELOW,),
            )
        if gpu_hold := find_gpu_pod_hold(strategy, pod):
            yield gpu_hold
        if self._is_below_min_age(pod, rules):
            yield Hold(
                HoldReason.BELOW_MIN_AGE,
                f"it is younger than pods.minAge ({format_duration(rules.min_age)}); wait, or lower that",
                (Setting.MIN_AGE,),
            )
        if (
            rules.min_replicas > 1
            and pod.is_live
            and len(self._cluster.workloads.get_workload(pod).pods) < rules.min_replicas
        ):
            yield Hold(
                HoldReason.EXCLUDED,
                f"its workload has fewer pods than pods.minReplicas ({rules.min_replicas}); scale it up, or lower that",
                (Setting.MIN_REPLICAS,),
            )
        if "withoutBudget" in rules.protect and not self._budgets.find_budgets(pod_class):
            yield Hold(
                HoldReason.EXCLUDED,
                "it has no PodDisruptionBudget, and pods.protect has withoutBudget; create one for it",
                (Setting.WITHOUT_BUDGET,),
            )
        if "withClaims" in rules.protect and pod_class.claim_names:
            classes = {claim.spec.storage_class_name for claim in get_claims(self._snapshot, pod_class)}
            protected = rules.protected_storage_classes
            if not protected or not classes.isdisjoint(protected) or find_unreadable_claim(self._snapshot, pod_class):
                yield Hold(
                    HoldReason.EXCLUDED,
                    "it has a PersistentVolumeClaim, and pods.protect has withClaims; remove that to move it",
                    (Setting.WITH_CLAIMS,),
                )

    def _iter_data_loss_holds(self, strategy: Strategy[Any], pod: Pod) -> Iterator[Hold]:
        rules, workload = strategy.rules, self._cluster.workloads.get_workload(pod)
        if hold := self._owner_kinds.find_hold(pod, rules.owner_kinds, strategy.must_evict):
            yield hold
        needs_budget = workload.kind == "StatefulSet" and "statefulSetWithoutBudget" not in rules.allow
        if needs_budget and not self._budgets.find_budgets(pod.pod_class):
            yield Hold(
                HoldReason.STATEFUL_SET,
                "the number of pods that its StatefulSet can lose is unknown; give it a PodDisruptionBudget",
                (Setting.STATEFUL_SET_WITHOUT_BUDGET,),
            )
        if pod.pod_class.spec.volumes and "localStorage" not in rules.allow:
            key = (pod.pod_class, rules.scratch_volumes)
            workload_id = WorkloadId(workload.namespace, workload.kind, workload.name)
            if key not in self._data_volumes:
                self._data_volumes[key] = find_data_volumes(pod.pod_class.spec, workload_id, rules.scratch_volumes)
            volumes = self._data_volumes[key]
            if volumes and self._constraints.drain and self._is_pinned_to_node(pod):
                volumes = [volume for volume in volumes if volume.kind != "hostPath"]  # Its replacement finds them.
            if hold := get_storage_hold(volumes, workload_id, pod.annotations):
                yield hold

    def _is_pinned_to_node(self, pod: Pod) -> bool:
        """Returns whether the nodeSelector and the required nodeAffinity of `pod` select its node by hostname."""
        node_index, spec = self._cluster.get_node_index(pod), pod.pod_class.spec
        required = spec.affinity.node_affinity.required
        terms = (required.node_selector_terms or ()) if required else ()
        has_hostname = well_known.HOSTNAME in spec.node_selector or any(
            term.match_fields or any(expression.key == well_known.HOSTNAME for expression in term.match_expressions)
            for term in terms
        )
        return has_hostname and self._cluster.nodes.match_required_affinity(spec).nonzero()[0].tolist() == [node_index]

    def _iter_unpredictability_holds(self, pod: Pod, rules: PodRules) -> Iterator[Hold]:
        pod_class, snapshot = pod.pod_class, self._snapshot
        controller = get_controller(snapshot, pod_class)
        if pod_class.owner and is_unmanaged(snapshot, pod_class):
            yield Hold(
                HoldReason.OWNERLESS,
                "its controller is deleted or being deleted, so nothing would replace it; recreate the controller",
            )
        if controller and controller.spec.template.spec.node_name:
            yield Hold(
                HoldReason.PINNED,
                "its template sets nodeName, so it would be recreated on the same node; use a nodeSelector instead",
            )
        if not self._cluster.has_known_scheduler(pod) and "unknownScheduler" not in rules.allow:
            name = pod_class.spec.scheduler_name
            yield Hold(
                HoldReason.UNKNOWN_SCHEDULER,
                f"{name} schedules it; if that behaves like default-scheduler, add it to scheduler.names",
                (Setting.SCHEDULER_NAMES,),
            )
        has_devices = pod_class.spec.resource_claims or pod.status.extended_resource_claim_status
        if has_devices and "deviceClaims" not in rules.allow:
            yield Hold(
                HoldReason.DEVICE_CLAIM,
                "it has a ResourceClaim, whose allocation can't be predicted;"
                " add deviceClaims to pods.allow to move it",
                (Setting.DEVICE_CLAIMS,),
            )
        if "gangs" not in rules.allow and (gang_key := _find_gang_key(pod)):
            yield Hold(
                HoldReason.GANG,
                f"it is scheduled with a group of pods ({gang_key}); add gangs to pods.allow to move it alone",
                (Setting.GANGS,),
            )
        if pod_class.claim_names:
            if "unreadableVolumes" not in rules.allow and (claim_name := find_unreadable_claim(snapshot, pod_class)):
                yield Hold(
                    HoldReason.UNREADABLE_VOLUME,
                    f"PersistentVolumeClaim {claim_name} or its PersistentVolume was not found;"
                    " add unreadableVolumes to pods.allow to move it",
                    (Setting.UNREADABLE_VOLUMES,),
                )
            for claim in get_claims(snapshot, pod_class):
                claim_pod_counts = self._cluster.placement.pod_counts.get_by_key(
                    build_claim_key(pod_class.namespace, claim.metadata.name)
                )
                if claim.spec.access_modes == ("ReadWriteOnce",) and claim_pod_counts.live.total > 1:
                    yield Hold(
                        HoldReason.SHARED_CLAIM,
                        f"it shares the ReadWriteOnce PersistentVolumeClaim {claim.metadata.name}, which can't be"
                        " attached to a second node; give each pod its own, or use ReadWriteMany",
                    )
        if len(budgets := self._budgets.find_budgets(pod_class)) > 1 and pod.status.phase != "Pending":
            names = ", ".join(sorted(budget.metadata.name for budget in budgets))
            yield Hold(
                HoldReason.MULTIPLE_DISRUPTION_BUDGETS,
                f"several PodDisruptionBudgets select it ({names}), so the Eviction API rejects it; keep only one",
            )


def _find_gang_key(pod: Pod) -> str | None:
    if pod.pod_class.spec.scheduling_group or pod.pod_class.spec.workload_ref:
        return "schedulingGroup" if pod.pod_class.spec.scheduling_group else "workloadRef"
    return next((key for key in well_known.GANG_KEYS if key in pod.pod_class.labels or key in pod.annotations), None)
