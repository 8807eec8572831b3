"""Random scenarios for the mover: an unbalanced cluster, one or two passes with injected faults, and a pass without
any.
"""

from functools import partial
from random import Random

from rebalancer.cluster.well_known import DELETION_COST, DETACHED, DO_NOT_DISRUPT, HOSTNAME
from rebalancer.errors import RebalancerError
from rebalancer.planner.brakes import Overrides
from rebalancer.planner.pass_constraints import NodeSelection, PassConstraints
from rebalancer.policy.schema import Policy
from rebalancer.runner.options import PassOptions
from tests.support.kubelet_faults import Fault
from tests.support.mover.invariant_checker import InvariantChecker
from tests.support.mover.memory_api import MemoryApi, build_status_error, run_pass
from tests.support.mover.memory_cluster import (
    CRASH_AFTER_READY,
    Delays,
    MemoryCluster,
    get_annotations,
    get_name,
    get_node_name,
)
from tests.support.objects import App
from tests.support.planner.clusters import Cluster, build_low_utilization, build_node_preference_spec, build_nodes

OPTIONS = PassOptions(
    lease="default/test",
    lease_duration=15,
    wait=False,
    timeout=900,
    replacement_timeout=15,
    min_ready=4,
    overrides=Overrides(disturbance=True),
    partial=True,
)
POLICY = Policy.model_validate(
    {"strategies": {"RemoveDuplicates": {}, **build_low_utilization(50, thresholds={"cpu": 30})}}
)
_STRATEGIES = [{}, {}, {"rollingUpdate": {"maxSurge": 3}}, {"rollingUpdate": {"maxSurge": 3}}, {"type": "Recreate"}]
_BUDGETS = [*({"maxUnavailable": count} for count in (0, 1, 1, 2)), {"minAvailable": 1}]
_POD_GC_SECONDS = 20


class Scenario:
    """One scenario, which its seed determines completely."""

    def __init__(self, seed):
        self.random = random = Random(seed)
        apps = [self._build_app(f"app{index}") for index in range(random.randint(1, 3))]
        self.apps = [app.name for app in apps]
        edits = {f"{app}-0": {"metadata": {"annotations": {DELETION_COST: "-5"}}} for app in self.apps[::2]}
        choices = [0.02, 0.3], [0.05, 0.05, 2], [0.3, 2], [0.5, 3], [0, 0, 0.3, 2, 6], [0, 0, 0, 0.3, 3]
        delays = Delays(*map(random.choice, choices))
        cluster_nodes = build_nodes(random.randint(3, 4))
        self.cluster = cluster = MemoryCluster(
            Cluster(cluster_nodes, apps, edits=edits).build_manifests(), delays, random
        )
        for app in self.apps:
            if random.random() < 0.2:
                cluster.faults[app] = random.choice([*Fault, CRASH_AFTER_READY, CRASH_AFTER_READY])
            if random.random() < 0.2:
                cluster.misplaced_apps.add(app)
        self.checker = InvariantChecker(cluster)
        self.drain = NodeSelection(("n1",)) if random.random() < 0.3 else None
        self.results = []

    def _build_app(self, name):
        random = self.random
        replica_nodes = [random.choice(["n1", "n1", "n1", "n2"]) for _ in range(random.choice([1, 1, 2, 3, 5, 7]))]
        is_stateful = random.random() < 0.15
        budgets = [random.choice(_BUDGETS)] if is_stateful or random.random() < 0.4 else []
        spec = {} if is_stateful else {"strategy": random.choice(_STRATEGIES)}
        # The planner expects this affinity to bring replacements back to n1, so it steers them.
        affinity = build_node_preference_spec(HOSTNAME, n1=100) if random.random() < 0.3 else {}
        return App(
            name,
            replica_nodes,
            random.choice([100, 250]) if len(replica_nodes) > 1 else 1100,
            kind="StatefulSet" if is_stateful else "Deployment",
            budgets=budgets,
            pod_spec=affinity,
            workload_spec=spec,
        )

    def run_passes(self):
        """Runs the passes, and returns the invariant violations."""
        for _ in range(self.random.choice([1, 1, 2])):
            self._run_pass(fault_count=self.random.randint(1, 5))
            if self.random.random() < 0.4:
                self._inject_fault(
                    self.random.choice([self._fail_node, self._crash_pod, self._start_rollout, self._scale_deployment]),
                    None,
                )
            self.cluster.sleep(self.random.choice([0.5, 5, 60]))
        self.cluster.sleep(10)
        self._run_pass(fault_count=0)
        self.checker.check_no_orphaned_changes()
        return self.checker.violations

    def _run_pass(self, fault_count):
        api, checker, random = MemoryApi(self.cluster, self.checker), self.checker, self.random
        for _ in range(fault_count):
            api.request_faults[random.randint(2, random.choice([12, 25, 60]))] = self._choose_fault(api)
        previous_eviction_count = len(checker.evicted_pods)
        checker.disrupted_apps.clear()
        drain = self.drain if "n1" in self.cluster.objects["Node"] else None
        try:
            result = run_pass(api, POLICY, OPTIONS, PassConstraints(), drain)
        except RebalancerError:
            if not fault_count:
                raise
            result = None
        self.results.append(result)
        if result and not result.dry_run:
            checker.check_report(result, checker.evicted_pods[previous_eviction_count:])
            if result.ending != "failed" and not result.notes:
                checker.check_no_orphaned_changes()

    def _choose_fault(self, api):
        def fail_request(code, _serve):
            raise build_status_error(code)

        def schedule_fault(fault, serve):
            self.cluster.call_later(self.random.choice([0.01, 0.5, 2, 4]), self._inject_fault, fault, api)
            return serve()

        request_faults = [
            api.kill_pass,
            lambda _: api.kill_pass(),
            api.drop_response,
            partial(fail_request, 500),
            partial(fail_request, 429),
        ]
        cluster_faults = [
            *(
                self._send_sigterm,
                self._send_sigterm,
                self._fail_node,
                self._fail_node,
                self._cordon_node,
                self._start_rollout,
            ),
            *(
                self._scale_deployment,
                self._crash_pod,
                self._delete_pod,
                self._protect_pod,
                self._deny_requests,
                self._kill_and_delete_state,
            ),
            *(self._evict_externally, self._evict_externally, self._protect_unready_pod),
        ]
        return self.random.choice(
            [*request_faults, api.kill_pass, *(partial(schedule_fault, fault) for fault in cluster_faults)]
        )

    def _inject_fault(self, fault, api):
        fault(api)
        # A second fault often follows, since the pass's reaction to the first is the part most likely to be wrong.
        if api and self.random.random() < 0.4:
            api.request_faults[api.request_count + self.random.randint(1, 6)] = self._choose_fault(api)

    def _choose_pod(self):
        """Returns a random pod, biased towards detached pods and the newest pods, which are often replacements."""
        pods = self.cluster.list_pods()
        detached = [pod for pod in pods if DETACHED in get_annotations(pod)]
        return self.random.choice(self.random.choice([pods, pods[-2:], detached or pods])) if pods else None

    def _choose_node(self):
        pod = self._choose_pod()
        return get_node_name(pod) if pod else ""

    def _send_sigterm(self, api):
        api.stop_event.set()

    def _fail_node(self, _):
        cluster, name = self.cluster, self._choose_node()
        if name not in cluster.objects["Node"]:
            return
        self.checker.record_lost_node(name)
        if self.random.random() < 0.5:
            cluster.remove_object("Node", name)
        else:
            cluster.patch_object("Node", name, {"status": {"conditions": [{"type": "Ready", "status": "Unknown"}]}})
        # The node's pods are reported as ready until they are garbage collected.
        for pod in cluster.list_pods():
            if get_node_name(pod) == name:
                cluster.call_later(_POD_GC_SECONDS, cluster.delete_pod, get_name(pod))

    def _cordon_node(self, _):
        self.cluster.patch_object("Node", self._choose_node(), {"spec": {"unschedulable": True}})

    def _start_rollout(self, _):
        if (app := self.random.choice(self.apps)) in self.cluster.objects["Deployment"]:
            self.checker.rescaled_apps.add(app)
            self.cluster.start_rollout(app)

    def _scale_deployment(self, _):
        if (app := self.random.choice(self.apps)) in self.cluster.objects["Deployment"]:
            self.checker.rescaled_apps.add(app)
            self.cluster.update_deployment(app, {"replicas": self.random.randint(0, 4)})

    def _crash_pod(self, _):
        if (pod := self._choose_pod()) and get_node_name(pod):
            self.checker.record_lost_pods([pod])
            self.cluster.crash_pod(get_name(pod))

    def _delete_pod(self, _):
        if pod := self._choose_pod():
            self.checker.record_lost_pods([pod])
            self.cluster.delete_pod(get_name(pod))

    def _evict_externally(self, _):
        """Simulates another evictor, such as a node autoscaler, that retries one pod's eviction for a few seconds."""

        def try_eviction(name, remaining_attempts):
            pod = next((pod for pod in self.cluster.list_pods() if get_name(pod) == name), None)
            if pod and self.cluster.is_eviction_allowed(pod):
                self.checker.record_lost_pods([pod])
                self.cluster.evict_pod(pod)
            elif pod and remaining_attempts:
                self.cluster.call_later(0.05, try_eviction, name, remaining_attempts - 1)

        if pod := self._choose_pod():
            try_eviction(get_name(pod), 100)

    def _protect_pod(self, _):
        if pod := self._choose_pod():
            self._add_opt_out(pod)

    def _protect_unready_pod(self, api):
        """Protects and crashes a pod, so that a ReplicaSet would delete it first, and then forces a rollback with
        SIGTERM.
        """
        if pods := [
            pod for pod in self.cluster.list_pods() if get_node_name(pod) and DETACHED not in get_annotations(pod)
        ]:
            self._add_opt_out(pod := self.random.choice(pods))
            self.checker.record_lost_pods([pod])
            self.cluster.crash_pod(get_name(pod))
            self.cluster.call_later(1, api.stop_event.set)

    def _add_opt_out(self, pod):
        self.checker.protected_at.setdefault(get_name(pod), self.cluster.now)
        self.cluster.patch_object("Pod", get_name(pod), {"metadata": {"annotations": {DO_NOT_DISRUPT: "true"}}})

    def _deny_requests(self, api):
        match self.random.randrange(3):
            case 0:
                api.refuses_evictions = True
            case 1:
                api.refuses_detaching = True
            case 2:
                self.cluster.refused_apps.update(self.apps)

    def _kill_and_delete_state(self, api):
        """Kills the pass, and deletes its state ConfigMap unless that lists taints, which a pass could not find."""
        api.is_killed = True
        if record := self.cluster.objects["ConfigMap"].get("test-state"):
            lists_taints = "taints" in record["data"].get("borrowed", "")
            if not lists_taints:
                self.cluster.remove_object("ConfigMap", "test-state")
