"""Submits the same pods, one at a time, to the model and to the real kube-scheduler, and records both results."""

import random
import re
import time
from collections import defaultdict
from dataclasses import dataclass

import msgspec

from rebalancer.cluster.api.pods import Pod
from rebalancer.cluster.kinds import BUILT_IN_KINDS
from rebalancer.cluster.snapshot import Snapshot, parse_minor_version
from rebalancer.sandbox import wait_until
from rebalancer.sandbox.api import get_pod_path
from rebalancer.sandbox.pods import get_node_name, is_awaiting_scheduler
from rebalancer.scheduler.model import Scheduler
from rebalancer.scheduler.placement import Placement
from tests.support.scheduler.random_clusters import CONTROLLERS, generate_cluster_manifests
from tests.support.scheduler.random_pods import PodGenerator

SCHEDULER = "kube-scheduler"
SCORE_LINE = re.compile(r'"Plugin scored node for pod".* pod="(\S+)" plugin="(\w+)" node="(\S+)" score=(\d+)')


@dataclass
class Trial:
    """What the model predicted for one pod, and what the scheduler did with it."""

    pod: str
    bound_node: str | None
    feasible: set[str]
    best: set[str]
    possible: set[str]
    sample_size: int
    rejecting_filters: set[str]
    """The filters that rejected at least one node."""
    real_scores: dict[str, dict[str, int]]
    """From the scheduler's log, by node and plugin, without zeros. It scores nothing unless two nodes are feasible."""
    scores: dict[str, dict[str, int]]
    """The model's scores for the nodes in `real_scores`."""

    @property
    def is_sampled(self):
        return len(self.feasible) > self.sample_size


class Comparison:
    """One random cluster, which is kept both in the sandbox and in the model."""

    def __init__(self, sandbox, seed, node_count, scoring):
        self.rng, self.sandbox, self.api = random.Random(seed), sandbox, sandbox.api
        sandbox.control_plane.stop_scheduler()
        sandbox.reset()
        # Only this class changes pods.
        sandbox.kubelet.start_seconds = sandbox.kubelet.stop_seconds = 3600
        objects = [self.api.create_object(manifest) for manifest in generate_cluster_manifests(self.rng, node_count)]
        for manifest in objects:
            if manifest["kind"] in CONTROLLERS.values():
                self.api.delete(self.api.get_object_path(manifest))
        self._start_scheduler(scoring)
        self.snapshot = Snapshot("test", time.time(), parse_minor_version(self.api.get("/version")["gitVersion"]))
        for kind, kind_info in BUILT_IN_KINDS.items():
            for item in self.api.list_items(kind_info.path):
                self.snapshot.put_object(msgspec.convert(item, kind))
        self.placement = Placement(self.snapshot)
        self.model = Scheduler(self.placement, most_allocated=scoring == "MostAllocated")
        self.pods = PodGenerator(self.rng, objects, self.snapshot.minor_version)
        self.bound_pods = []

    def _start_scheduler(self, scoring):
        """Starts a scheduler that logs every score, and every change to a placed pod."""
        control_plane = self.sandbox.control_plane
        self.sandbox.set_scoring(scoring)
        control_plane.extra_flags[SCHEDULER] = {"vmodule": "schedule_one=10,eventhandlers=4"}
        control_plane.start_scheduler()
        del control_plane.extra_flags[SCHEDULER]

    def run_trials(self, pod_count):
        trials = []
        with (self.sandbox.control_plane.directory / f"{SCHEDULER}.log").open() as log:
            for index in range(pod_count):
                if self.bound_pods and self.rng.random() < 0.1 + len(self.bound_pods) / (8 * self.placement.nodes.size):
                    self._mutate_pod(self.bound_pods.pop(self.rng.randrange(len(self.bound_pods))), log)
                trials.append(self._schedule_pod(self.pods.generate_pod(f"p{index}"), log))
        self.sandbox.control_plane.stop_scheduler()
        return trials

    def _parse_pod(self, pod):
        return self.snapshot.pod_factory.build_pod(msgspec.convert(pod, Pod))

    def _get_model_scores(self, pod, sampled_nodes):
        simulation, nodes = self.model.simulate_scheduling(pod.pod_class, pod.uid), self.placement.nodes
        simulation.feasible &= nodes.mask_names(sampled_nodes)
        scores = simulation.get_plugin_scores()
        return {
            nodes.names[node]: {
                plugin: int(plugin_scores[index]) for plugin, plugin_scores in scores.items() if plugin_scores[index]
            }
            for index, node in enumerate(simulation.candidates)
        }

    def _schedule_pod(self, manifest, log):
        created = self.api.post(f"/api/v1/namespaces/{manifest['metadata']['namespace']}/pods", manifest)
        pod, names, path = self._parse_pod(created), self.placement.nodes.names, get_pod_path(created)
        simulation = self.model.simulate_scheduling(pod.pod_class, pod.uid)
        node_scores = simulation.score_nodes()
        feasible, best, possible = (
            {names[node] for node in nodes}
            for nodes in (simulation.candidates, node_scores.get_best_nodes(), node_scores.find_possible_winners())
        )
        attempted_pod = wait_until(f"{pod.key} to be tried", lambda: self._find_attempted_pod(pod.uid))
        real_scores = defaultdict(dict)
        for key, plugin, node, score in SCORE_LINE.findall(log.read()):
            if key == pod.key:
                real_scores[node] |= {plugin: int(score)} if int(score) else {}
        trial = Trial(
            pod.key,
            get_node_name(attempted_pod),
            feasible,
            best,
            possible,
            self.model.sample_size,
            rejecting_filters={str(key) for key, mask in simulation.filters.items() if not mask.all()},
            real_scores=dict(real_scores),
            scores=self._get_model_scores(pod, real_scores),
        )
        if trial.bound_node:
            self.bound_pods.append(attempted_pod)
            self.placement.put_pod(self._parse_pod(attempted_pod))
        else:
            self.api.delete(path)
        return trial

    def _find_attempted_pod(self, uid):
        matching_pods = (pod for pod in self.sandbox.kubelet.list_pods() if pod["metadata"]["uid"] == uid)
        return next((pod for pod in matching_pods if not is_awaiting_scheduler(pod)), None)

    def _mutate_pod(self, pod, log):
        """Deletes, completes or resizes the bound `pod`, in the cluster and in the model."""
        # Older kubelets report no resizes.
        mutations = ["gone", "gone", "finished", "terminating"] + ["resized"] * (self.snapshot.minor_version >= 33)
        path, mutation = get_pod_path(pod), self.rng.choice(mutations)
        if mutation == "gone":
            self.api.delete(path, {"gracePeriodSeconds": 0})
            self.placement.discard_pod(pod["metadata"]["uid"])
        elif mutation == "terminating":
            self.placement.put_pod(self._parse_pod(self.api.delete(path)))
        else:
            status = {"phase": "Succeeded"} if mutation == "finished" else self._build_resize_status(pod)
            self.placement.put_pod(self._parse_pod(self.api.patch(f"{path}/status", {"status": status})))
        # The scheduler handles placed pods and new ones in separate goroutines, so the next pod could overtake this.
        event_type = "Delete" if mutation in ("gone", "finished") else "Update"
        key, log_offset = "{namespace}/{name}".format(**pod["metadata"]), log.tell()

        def is_logged():
            log.seek(log_offset)
            return f'{event_type} event for scheduled pod" pod="{key}"' in log.read()

        wait_until(f"the scheduler to see the change to {key}", is_logged)

    def _build_resize_status(self, pod):
        container = pod["spec"]["containers"][0]
        allocated = {"cpu": self.rng.choice(("5m", "400m")), "memory": self.rng.choice(("10Mi", "700Mi"))}
        status = {"name": container["name"], "resources": {"requests": allocated}, "allocatedResources": allocated}
        pending_condition = {
            "type": "PodResizePending",
            "status": "True",
            "reason": self.rng.choice(("Infeasible", "Deferred")),
        }
        return {"containerStatuses": [status], "conditions": [pending_condition]}
