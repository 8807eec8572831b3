"""The harness for tests of live passes: the app `web` is on n1, and some of its pods should move to n2."""

import json

from rebalancer.sandbox import wait_until
from rebalancer.sandbox.objects import build_manifest
from rebalancer.sandbox.pods import get_node_name, is_awaiting_start
from tests.support.objects import App, Node

LEASE_PATH = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/rebalancer"
STATE_PATH = "/api/v1/namespaces/kube-system/configmaps/rebalancer-state"
DEPLOYMENT_PATH = "/apis/apps/v1/namespaces/default/deployments/web"
N1_PATH, N2_PATH = "/api/v1/nodes/n1", "/api/v1/nodes/n2"
# With this option a surge waits, with both pods ready, for whatever the test does next.
LONG_MIN_READY = "--min-ready=1h"


def get_pod_name(pod):
    return pod["metadata"]["name"]


class PassHarness:
    """Runs commands with JSON output, through a fault-injecting proxy."""

    def __init__(self, cluster, proxy):
        self.cluster, self.api, self.proxy = cluster, cluster.api, proxy
        self.policy = {"strategies": {"RemoveDuplicates": {}}}
        self.expected_outages = {}
        self.old_pods = set()
        self.command = None
        self.start_seconds = cluster.kubelet.start_seconds
        """The time that pods created after `populate` take to become ready."""

    def populate(self, apps, nodes=None):
        self.cluster.populate(nodes or [Node("n1"), Node("n2")], apps)
        self.old_pods = self.get_pod_names()
        self.cluster.kubelet.start_seconds = self.start_seconds

    def create_duplicates(self, replicas=2, other_apps=(), **fields):
        """Creates `replicas` pods of `web` on n1, half of which RemoveDuplicates should move."""
        self.populate([App("web", ["n1"] * replicas, cpu=100, **fields), *other_apps])

    def create_duplicates_needing_steering(self, other_apps=()):
        """Creates two replicas on n1.

        Only n1 has their large image, so without a taint the scheduler would select n1 again.
        """
        web = App("web", ["n1", "n1"])
        self.populate([web, *other_apps], [Node("n1", images={web.image: 100_000}), Node("n2")])

    def create_overloaded_singleton(self, other_apps=(), **fields):
        arguments = {"thresholds": {"cpu": 20}, "targetThresholds": {"cpu": 50}}
        self.policy["strategies"] = {"LowNodeUtilization": arguments}
        self.populate([App("web", ["n1"], cpu=1200, **fields), App("fixed", ["n1"], cpu=1800, kind="Pod"), *other_apps])

    def prepare_rollback(self):
        """Delays pod startup, since a rollback must reattach a pod while its replacement's successor is Pending."""
        self.start_seconds = self.cluster.kubelet.start_seconds = 0.4

    def disable_surge(self):
        """Disables surges, so that a pod is evicted before its replacement starts."""
        self.policy["moves"] = {"surge": False}

    def start_command(self, *args, policy=None, kubeconfig=None, lease_seconds=30):
        options = {"policy": policy or self.policy, "kubeconfig": kubeconfig or self.proxy.kubeconfig}
        env = {"REBALANCER_OUTPUT": "json", "REBALANCER_LEASE_DURATION": f"{lease_seconds}s"}
        self.command = self.cluster.start_command(*args, env=env, **options)
        return self.command

    def wait_for_command(self, command=None):
        result = self.cluster.wait_for_command(command or self.command, timeout=40)
        assert self.cluster.get_outage_counts() == self.expected_outages
        return result

    def run_command(self, *args, **options):
        return self.wait_for_command(self.start_command(*args, **options))

    def count_web_pods(self):
        """Returns the pod counts of `web` on n1 and on n2."""
        pod_counts = self.cluster.count_pods_by_node("web")
        return pod_counts.get("n1", 0), pod_counts.get("n2", 0)

    def get_pod_names(self):
        return set(map(get_pod_name, self.cluster.list_pods("web")))

    def wait_for_replacement(self):
        """Waits until the kubelet has reported a status for a new pod of `web`, and returns that pod."""

        def find_started_pod():
            new_pods = (pod for pod in self.cluster.list_pods("web") if get_pod_name(pod) not in self.old_pods)
            return next((pod for pod in new_pods if get_node_name(pod) and not is_awaiting_start(pod)), None)

        return wait_until("the replacement to start", find_started_pod, 30)

    def wait_for_log(self, text):
        wait_until(f"the log to say '{text}'", lambda: text in self.command.stderr.read_text(), 30)

    def write_state(self, **data):
        """Creates the state ConfigMap with `data`, as if a previous pass had written it."""
        self.api.create_object(build_manifest("v1", "ConfigMap", "rebalancer-state", "kube-system", data=data))

    def read_state(self, key):
        """Returns the decoded value of `key` in the state ConfigMap, or an empty dict if it is absent."""
        config_maps = self.api.list_items("/api/v1/configmaps?fieldSelector=metadata.name=rebalancer-state")
        return json.loads(config_maps[0]["data"].get(key, "{}")) if config_maps else {}

    def scale_deployment(self, replicas, manager="kubectl"):
        self.api.patch(f"{DEPLOYMENT_PATH}/scale?fieldManager={manager}", {"spec": {"replicas": replicas}})

    def start_rollout(self):
        containers = [{"name": "app", "image": "sandbox.invalid/web:2"}]
        self.api.patch(DEPLOYMENT_PATH, {"spec": {"template": {"spec": {"containers": containers}}}})

    def list_events(self):
        """Returns the Events that the rebalancer created."""
        all_events = self.api.list_items("/apis/events.k8s.io/v1/events")
        return [event for event in all_events if event.get("reportingController") == "kube-rebalancer"]

    def list_evicted_old_pods(self):
        """Returns the evicted names in `old_pods`, which excludes replacements that a rollback evicted."""
        return [name for name in self.cluster.list_evictions() if name in self.old_pods]

    def assert_no_temporary_changes(self):
        """Asserts that every temporary change is reverted, and that the state ConfigMap lists none."""
        assert (self.cluster.list_unreverted_changes(), self.read_state("borrowed")) == ([], {})

    def assert_rolled_back(self):
        """Asserts that no original pod was evicted, and that the app has exactly its original pods."""
        self.assert_no_temporary_changes()
        wait_until("the spare pod to go", lambda: len(self.get_pod_names()) <= len(self.old_pods), 30)
        assert (self.get_pod_names(), self.list_evicted_old_pods()) == (self.old_pods, [])
