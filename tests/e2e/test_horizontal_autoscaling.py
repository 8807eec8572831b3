"""Moves beside the real HorizontalPodAutoscaler controller."""

import pytest

from rebalancer.sandbox import wait_until
from rebalancer.sandbox.control_plane import CONTROLLERS
from tests.support.autoscalers import build_autoscaler
from tests.support.e2e.pass_harness import DEPLOYMENT_PATH
from tests.support.objects import App, Node

# The extra pod of a surge exists for at least ten sync periods.
SYNC_PERIOD, MIN_READY = "100ms", "--min-ready=1s"


@pytest.fixture(scope="module", autouse=True)
def autoscaler_controller(sandbox):
    sandbox.control_plane.extra_flags["kube-controller-manager"] = {
        "controllers": ",".join((*CONTROLLERS, "horizontalpodautoscaling")),
        "horizontal-pod-autoscaler-sync-period": SYNC_PERIOD,
    }
    sandbox.control_plane.restart_controllers()
    yield
    del sandbox.control_plane.extra_flags["kube-controller-manager"]
    sandbox.control_plane.restart_controllers()


def create_autoscaled_app(cluster, node_names, percent):
    """Creates `web` on `node_names`, with an autoscaler. Each pod, old or new, uses `percent` of the memory target."""

    def has_current_metric():
        return any("resource" in metric for metric in cluster.api.get(path)["status"].get("currentMetrics") or ())

    app = App("web", node_names, 100, 100, usage=(1, percent))
    cluster.populate([Node(f"n{number}") for number in range(1, 5)], [app], metrics=True)
    autoscaler = build_autoscaler("memory", minReplicas=len(node_names))
    cluster.api.create_object(autoscaler)
    path = cluster.api.get_object_path(autoscaler)
    wait_until("the autoscaler's status", has_current_metric)


@pytest.mark.parametrize(("percent", "expected_method"), [(75, "surge"), (76, "evict")])
def test_a_drain_surges_only_if_the_replica_count_would_not_change(cluster, percent, expected_method):
    create_autoscaled_app(cluster, ["n1", "n2", "n3"], percent)
    generation = cluster.api.get(DEPLOYMENT_PATH)["metadata"]["generation"]
    completed = cluster.run_command("drain", "n1", MIN_READY, "-o", "json")
    assert [(move["method"], move["outcome"]) for move in completed.json["moves"]] == [(expected_method, "landed")]
    assert (cluster.api.get(DEPLOYMENT_PATH)["metadata"]["generation"], cluster.get_outage_counts()) == (generation, {})


def test_the_controller_scales_up_at_the_predicted_threshold(cluster):
    create_autoscaled_app(cluster, ["n1", "n2", "n3"], 76)
    template = cluster.api.get(DEPLOYMENT_PATH)["spec"]["template"]
    extra_pod = {"metadata": template["metadata"] | {"name": "extra"}, "spec": template["spec"]}
    cluster.api.post("/api/v1/namespaces/default/pods", extra_pod)
    wait_until("the scale-up", lambda: cluster.api.get(DEPLOYMENT_PATH)["spec"]["replicas"] > 3)
