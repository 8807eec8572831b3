"""Checks the mover's invariants against the events in an in-memory cluster, independently of the mover's
implementation.
"""

from collections import Counter

from rebalancer.cluster.well_known import DELETION_COST, DETACHED, DO_NOT_DISRUPT, PREVIOUS_DELETION_COST, TEMPLATE_HASH
from tests.support.mover.memory_cluster import (
    CRASH_AFTER_READY,
    get_annotations,
    get_app_name,
    get_name,
    get_node_name,
    is_ready,
    is_tainted,
)


class InvariantChecker:
    """Is notified of each eviction and scale-down, and collects the violated invariants in `violations`."""

    def __init__(self, cluster):
        self._cluster, cluster.on_scale_down = cluster, self._check_scale_down
        self.violations, self.evicted_pods = [], []
        self.discarded_replacements = []
        """The replacements that were evicted, which `evicted_pods` excludes."""
        self.protected_at = {}
        self.rescaled_apps = set()
        """The apps that were scaled or rolled out, whose controllers delete pods independently of the mover."""
        self.disrupted_apps = set()
        """The apps that had a pod evicted in this pass.

        Without a surge, only an eviction reveals that new pods crash.
        """
        self.lost_pod_at = {}
        """By app, when it last lost a pod for a reason other than the mover, such as a crash."""
        self._reattached_at, self._evicted_first = {}, set()
        self._costs = {pod["metadata"]["uid"]: get_annotations(pod).get(DELETION_COST) for pod in cluster.list_pods()}

    def _check_invariant(self, is_satisfied, message, subject):
        if not is_satisfied:
            self.violations.append(f"{message}: {subject}")

    def record_reattach(self, pod):
        self._reattached_at[get_app_name(pod)] = self._cluster.now

    def check_eviction(self, pod):
        cluster, name, app = self._cluster, get_name(pod), get_app_name(pod)
        is_detached, is_stateful = DETACHED in get_annotations(pod), app in cluster.objects["StatefulSet"]
        has_detached_sibling = any(DETACHED in get_annotations(sibling) for sibling in cluster.list_pods(app))
        is_replacement = name in cluster.created_at and has_detached_sibling and not is_detached
        (self.discarded_replacements if is_replacement else self.evicted_pods).append(name)
        self._check_invariant(DO_NOT_DISRUPT not in get_annotations(pod), "a protected pod was evicted", name)
        if not cluster.is_serving(pod):
            return
        serving_siblings = [sibling for sibling in cluster.list_serving_pods(app) if sibling != name]
        replica_count = cluster.get_replica_count(app)
        self._check_invariant(serving_siblings or not replica_count, "the last ready pod was evicted", name)
        if is_replacement:
            return
        # A drain may start on a StatefulSet that a previous pass left degraded, if its PDB allows that.
        if is_stateful and app in self.disrupted_apps and app not in self.lost_pod_at:
            self._check_invariant(
                len(serving_siblings) == replica_count - 1, "a pass took two pods of a StatefulSet down", name
            )
        if cluster.faults.get(app) == CRASH_AFTER_READY:
            is_first_eviction = not is_detached and app not in self.disrupted_apps
            self._check_invariant(
                is_first_eviction or app in self.rescaled_apps, "a replacement that crashes was trusted", name
            )
        self.disrupted_apps.add(app)
        if not is_detached:
            self._evicted_first.add(app)
        elif app in self.lost_pod_at or app in self._evicted_first:
            is_replaced = any(sibling in cluster.created_at for sibling in serving_siblings)
            self._check_invariant(
                is_replaced or app in self.rescaled_apps, "a surge evicted with no new pod serving", name
            )
        elif app not in self.rescaled_apps:
            self._check_invariant(len(serving_siblings) >= replica_count, "a surge lowered the ready count", name)

    def _check_scale_down(self, pod):
        """Checks a ReplicaSet's deletion of `pod`, unless a rollout or a change of the replica count caused it."""
        cluster, name, app = self._cluster, get_name(pod), get_app_name(pod)
        reattached_at = self._reattached_at.pop(app, None)
        if reattached_at is None or not cluster.get_replica_count(app):
            return
        # The mover cannot guard against a change that occurs after its read, and before the ReplicaSet reacts.
        if (
            max(self.lost_pod_at.get(app, 0), cluster.scaled_at.get(app, 0))
            >= reattached_at - cluster.delays.controller
        ):
            return
        if cluster.now - reattached_at > cluster.delays.controller + 0.01:
            return
        is_new = name in cluster.created_at
        turned_ready_late = cluster.ready_at.get(name, 0) >= reattached_at
        self._check_invariant(not is_ready(pod) or turned_ready_late, "a ready pod was deleted without eviction", name)
        self._check_invariant(is_new or not get_node_name(pod), "an undo made the ReplicaSet delete an old pod", name)
        is_protected = DO_NOT_DISRUPT in get_annotations(pod) and self.protected_at[name] < reattached_at
        self._check_invariant(not (is_protected and get_node_name(pod)), "a protected pod was deleted", name)

    def _is_rollback_impossible(self, pod):
        """Returns whether the detached `pod` has no safe rollback: an opt-out or its PDB blocks it, or it is the only
        serving pod.
        """
        cluster, app = self._cluster, get_app_name(pod)
        is_protected = any(DO_NOT_DISRUPT in get_annotations(sibling) for sibling in cluster.list_pods(app))
        is_budget_exhausted = not all(map(cluster.is_eviction_allowed, cluster.list_pods(app)))
        is_only_serving = app in self.rescaled_apps and cluster.list_serving_pods(app) == [get_name(pod)]
        return is_protected or is_budget_exhausted or is_only_serving

    def check_no_orphaned_changes(self):
        for pod in self._cluster.list_pods():
            if DETACHED in get_annotations(pod) and self._is_rollback_impossible(pod):
                continue
            annotations, owner = get_annotations(pod), pod["metadata"]["ownerReferences"][0]
            is_attached = owner["kind"] == "StatefulSet"
            is_attached |= owner["kind"] == "ReplicaSet" and TEMPLATE_HASH in pod["metadata"]["labels"]
            self._check_invariant(is_attached and DETACHED not in annotations, "a pod was left detached", get_name(pod))
            has_original_cost = annotations.get(DELETION_COST) == self._costs.get(pod["metadata"]["uid"])
            has_original_cost &= PREVIOUS_DELETION_COST not in annotations
            self._check_invariant(has_original_cost, "a deletion cost was left changed", get_name(pod))
        for name, node in self._cluster.objects["Node"].items():
            self._check_invariant(not is_tainted(node), "a taint was left", name)

    def check_report(self, result, evicted_pods):
        """Checks `result` against `evicted_pods`, the pods that the API server evicted for this pass."""
        self._check_invariant(result.ending != "timeout", "the pass did not end", result.ending_detail)
        reported = {move.pod for move in result.moves if move.evicted}
        unverified = {move.pod for move in result.moves if move.outcome == "unverified"}
        # After a lost response, a pod that another client deleted is indistinguishable from an evicted pod.
        deleted = {move.pod for move in result.moves if move.workload.partition("/")[2] in self.lost_pod_at}
        in_notes = {name for name in evicted_pods if any(f"default/{name}," in note for note in result.notes)}
        is_reported = (
            reported - deleted <= {*evicted_pods, *self.discarded_replacements}
            and set(evicted_pods) <= reported | unverified | in_notes
        )
        self._check_invariant(is_reported, "evictions were misreported", evicted_pods)
        for move in result.moves:
            app = move.workload.partition("/")[2]
            self._check_invariant(move.outcome != "planned", "a move has no outcome", move)
            self._check_invariant(
                move.evicted or move.outcome != "landed", "a pod that stayed is said to have landed", move
            )
            self._check_invariant(
                not (move.evicted and move.outcome in ("skipped", "refused")), "an eviction is denied", move
            )
            self._check_invariant(
                not move.landed or (app, move.landed) in self._cluster.bindings, "a false landing", move
            )
            is_faulty = app in self._cluster.faults and move.landed and not move.detail
            self._check_invariant(
                not (is_faulty and move.outcome == "landed"), "a broken pod is said to have landed", move
            )
        for pod, attempt_count in Counter(move.pod for move in result.moves).items():
            self._check_invariant(attempt_count <= 3, "one pod was tried again and again", pod)
        detached = {f"default/{get_name(pod)}" for pod in self._cluster.list_pods() if DETACHED in get_annotations(pod)}
        self._check_invariant(detached <= set(result.detached), "a detached pod is not reported", detached)

    def record_lost_pods(self, pods):
        self.lost_pod_at |= {get_app_name(pod): self._cluster.now for pod in pods}

    def record_lost_node(self, name):
        self.record_lost_pods(pod for pod in self._cluster.list_pods() if get_node_name(pod) == name)
