"""An in-memory cluster whose scheduler is the scheduler model itself, so that predictions are always correct."""

from rebalancer.scheduler.model import Scheduler
from rebalancer.scheduler.placement import Placement
from tests.support.mover.memory_cluster import MemoryCluster, get_app_name, get_name, is_tainted
from tests.support.scheduler.scheduler_fixture import build_snapshot


class StatefulCluster(MemoryCluster):
    def __init__(self, manifests, delays, random, stop_seconds):
        """`stop_seconds` gives, for each StatefulSet, how long its pods take to stop."""
        super().__init__(manifests, delays, random)
        self._stop_seconds = stop_seconds
        self.evicted_at, self.unschedulable = {}, []

    def build_snapshot(self):
        return build_snapshot([item for items in self.objects.values() for item in items.values()])

    def delete_pod(self, name):
        self.evicted_at[name] = self.now
        super().delete_pod(name)

    def get_stop_seconds(self, pod):
        return self._stop_seconds.get(get_app_name(pod), self.delays.stop)

    def _schedule_pod(self, pod):
        snapshot, uid = self.build_snapshot(), pod["metadata"]["uid"]
        placement = Placement(snapshot)
        tainted_nodes = placement.nodes.mask_names(
            [name for name, node in self.objects["Node"].items() if is_tainted(node)]
        )
        best_nodes = (
            Scheduler(placement)
            .simulate_scheduling(snapshot.pods[uid].pod_class, uid)
            .score_nodes(tainted_nodes)
            .get_best_nodes()
            .tolist()
        )
        if not best_nodes:
            self.unschedulable.append(get_name(pod))
            return
        node = placement.nodes.names[self._random.choice(best_nodes)]
        self.patch_object("Pod", get_name(pod), {"spec": {"nodeName": node}})
        self.call_later(self.delays.start * self._random.uniform(0.5, 2), self._start_pod, get_name(pod))
