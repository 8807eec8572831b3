"""Replays a plan with simple arithmetic on the apps, sharing no code with the planner."""

from collections import Counter

from rebalancer.cluster.well_known import HOSTNAME
from tests.support.planner.clusters import UNREADY, ZONE
from tests.support.planner.random_clusters import PREFERRED, REQUIRED


class Replay:
    """Tracks each pod's node as the moves are applied, and provides queries on that state."""

    def __init__(self, cluster):
        self.nodes = {node.name: node for node in cluster.nodes}
        self.apps = {f"{app.name}-{replica}": app for app in cluster.apps for replica in range(len(app.replica_nodes))}
        self.assignments = {
            f"{app.name}-{replica}": node for app in cluster.apps for replica, node in enumerate(app.replica_nodes)
        }
        self.unready = {name for name, edit in cluster.edits.items() if edit["status"] is UNREADY}

    def iter_moves(self, moves):
        """Yields each of `moves` and its app, while the pod is on no node."""
        for move in moves:
            assert self.assignments.pop(move.pod) == move.source
            yield move, self.apps[move.pod]
            self.assignments[move.pod] = move.to
            self.unready.discard(move.pod)

    def list_apps_on_node(self, node):
        return [self.apps[pod] for pod, assigned_node in self.assignments.items() if assigned_node == node]

    def get_utilization_with_pod(self, app, node):
        """Returns the requested percentage of each resource of `node`, with one more pod of `app`."""
        apps = [*self.list_apps_on_node(node), app]
        return {
            name: 100 * sum(getattr(placed_app, name) for placed_app in apps) / getattr(self.nodes[node], name)
            for name in ("cpu", "memory")
        }

    def get_max_utilization(self, node):
        return max(
            100 * sum(getattr(app, name) for app in self.list_apps_on_node(node)) / getattr(self.nodes[node], name)
            for name in ("cpu", "memory")
        )

    def get_eligible_nodes(self, app):
        schedulable_nodes = (name for name, node in self.nodes.items() if not node.cordoned)
        return {name for name in schedulable_nodes if self.tolerates_node(app, name) and self.selects_node(app, name)}

    def tolerates_node(self, app, node):
        return not self.nodes[node].taints or "tolerations" in app.pod_spec

    def selects_node(self, app, node):
        return app.pod_spec.get("nodeSelector", {}).items() <= self.nodes[node].labels.items()

    def prefers_node(self, app, node):
        return PREFERRED in app.pod_spec.get("affinity", {}).get("nodeAffinity", {}) and self.is_ssd(node)

    def is_ssd(self, node):
        return self.nodes[node].labels["disk"] == "ssd"

    def has_anti_affinity_conflict(self, app, node):
        """Returns whether a required anti-affinity, in either direction, excludes `app` from `node`."""
        zone_nodes = [name for name in self.nodes if self.nodes[name].zone == self.nodes[node].zone]
        return any(
            _has_anti_affinity(app, other, key) or _has_anti_affinity(other, app, key)
            for key, domain_nodes in ((HOSTNAME, [node]), (ZONE, zone_nodes))
            for name in domain_nodes
            for other in self.list_apps_on_node(name)
        )

    def get_domain(self, app, node):
        key = app.pod_spec["topologySpreadConstraints"][0]["topologyKey"]
        return {HOSTNAME: node, ZONE: self.nodes[node].zone}[key]

    def count_pods_by_domain(self, app):
        counts = Counter()
        for node in self.nodes:
            counts[self.get_domain(app, node)] += self.list_apps_on_node(node).count(app)
        return counts

    def satisfies_spread(self, app, node):
        if not any(
            constraint["whenUnsatisfiable"] == "DoNotSchedule"
            for constraint in app.pod_spec.get("topologySpreadConstraints", ())
        ):
            return True
        counts = self.count_pods_by_domain(app)
        return counts[self.get_domain(app, node)] == min(counts.values())


def _has_anti_affinity(app, other, topology_key):
    terms = app.pod_spec.get("affinity", {}).get("podAntiAffinity", {}).get(REQUIRED, ())
    return app.namespace == other.namespace and any(
        term["labelSelector"]["matchLabels"]["app"] == other.name and term["topologyKey"] == topology_key
        for term in terms
    )
