import random

import msgspec
import pytest

from rebalancer.cluster.api.pods import PodSpec, PodStatus
from rebalancer.cluster.pod import get_pod_resources
from rebalancer.cluster.quantities import MIB
from rebalancer.cluster.requests import compute_effective_requests


def build_container(name="app", **requests):
    return {"name": name, "resources": {"requests": requests}}


def build_sidecar(**requests):
    return build_container("sidecar", **requests) | {"restartPolicy": "Always"}


def compute_requests(status=None, **spec):
    return compute_effective_requests(msgspec.convert(spec, PodSpec), status and msgspec.convert(status, PodStatus))


def test_containers_are_summed_exactly_and_then_rounded_up():
    containers = [build_container(cpu="0.1", memory="0.1Gi"), build_container(cpu="250m", memory="0.1Gi")]
    assert compute_requests(containers=containers) == {"cpu": 350, "memory": 214748365}


def test_request_is_the_per_resource_maximum_of_init_and_regular_containers():
    init_containers = [build_container(cpu="3", memory="1"), build_container(cpu="2", memory="5")]
    assert compute_requests(containers=[build_container(cpu="1", memory="9")], initContainers=init_containers) == {
        "cpu": 3000,
        "memory": 9,
    }


@pytest.mark.parametrize(
    ("init_containers", "cpu"),
    [
        ([build_sidecar(cpu="1")], 2000),
        ([build_sidecar(cpu="1"), build_container(cpu="3")], 4000),
        ([build_container(cpu="3"), build_sidecar(cpu="1")], 3000),
    ],
)
def test_sidecar_request_is_added_to_containers_and_later_init_containers(init_containers, cpu):
    assert compute_requests(containers=[build_container(cpu="1")], initContainers=init_containers) == {"cpu": cpu}


def test_pod_level_requests_override_container_requests_and_overhead_is_added():
    result = compute_requests(
        containers=[build_container(cpu="1", memory="5", gpu="1")],
        resources={"requests": {"cpu": "2", "hugepages-2Mi": "2Mi", "gpu": "4"}},
        overhead={"cpu": "100m", "memory": "1"},
    )
    assert result == {"cpu": 2100, "memory": 6, "gpu": 1, "hugepages-2Mi": 2 * MIB}


def test_missing_request_defaults_to_the_limit():
    resources = {"requests": {"cpu": "1"}, "limits": {"cpu": "2", "memory": "7"}}
    assert compute_requests(containers=[{"resources": resources}]) == {"cpu": 1000, "memory": 7}


@pytest.mark.parametrize(
    ("desired", "actual", "allocated", "reason", "cpu"),
    [
        ("3", "1", "2", "Deferred", 3000),
        ("1", "3", "2", "", 3000),
        ("1", "2", "3", "", 3000),
        ("9", "1", "2", "Infeasible", 2000),
    ],
)
def test_resize_reserves_the_maximum_of_desired_actual_and_allocated(desired, actual, allocated, reason, cpu):
    resource_status = {"resources": {"requests": {"cpu": actual}}, "allocatedResources": {"cpu": allocated}}
    pending_status = {"conditions": [{"type": "PodResizePending", "reason": reason}]}
    container_status = pending_status | {"containerStatuses": [{"name": "app", **resource_status}]}
    sidecar_status = pending_status | {"initContainerStatuses": [{"name": "sidecar", **resource_status}]}
    assert compute_requests(container_status, containers=[build_container(cpu=desired)]) == {"cpu": cpu}
    assert compute_requests(sidecar_status, initContainers=[build_sidecar(cpu=desired)]) == {"cpu": cpu}
    assert compute_requests(pending_status | resource_status, resources={"requests": {"cpu": desired}}) == {"cpu": cpu}


def test_non_sidecar_init_container_is_never_resized():
    status = {"initContainerStatuses": [build_container("setup", cpu="5")]}
    assert compute_requests(status, initContainers=[build_container("setup", cpu="1")]) == {"cpu": 1000}


def test_each_container_without_a_request_is_scored_with_the_defaults():
    pod_resources = get_pod_resources(
        msgspec.convert(
            {"containers": [build_container(), build_container(cpu="0"), build_container(cpu="5m")]}, PodSpec
        )
    )
    assert pod_resources == ({"cpu": 5, "pods": 1}, 105, 600 * MIB)


def test_bound_pod_with_pod_level_requests_gets_defaults_only_for_unrequested_resources():
    spec = {
        "containers": [build_container(), build_container(cpu="5m")],
        "resources": {"requests": {"hugepages-2Mi": "2Mi"}},
    }
    pod_resources = get_pod_resources(msgspec.convert(spec, PodSpec), PodStatus())
    assert (pod_resources.scored_cpu, pod_resources.scored_memory) == (5, 400 * MIB)


def test_cached_pod_resources_match_effective_requests():
    rng = random.Random(1)

    def choose_quantities():
        return rng.choice([{}, {"cpu": "1"}, {"cpu": "2"}])

    def generate_container(name):
        return {"name": name, "resources": {rng.choice(["requests", "limits"]): choose_quantities()}}

    for _ in range(3000):
        init_containers = [generate_container("b") | rng.choice([{}, {"restartPolicy": "Always"}])]
        raw_spec = {"containers": [generate_container("a")], rng.choice(["initContainers", "other"]): init_containers}
        raw_spec |= rng.choice(
            [{}, {"overhead": choose_quantities()}, {"resources": {"requests": choose_quantities()}}]
        )
        resource_status = rng.choice(
            [{}, {"resources": {"requests": choose_quantities()}, "allocatedResources": choose_quantities()}]
        )
        raw_status = rng.choice(
            [resource_status, {"containerStatuses": [{"name": rng.choice("ab"), **resource_status}]}]
        )
        pending_status = {
            "conditions": [{"type": "PodResizePending", "reason": rng.choice(["Infeasible", "Deferred"])}]
        }
        spec, status = (
            msgspec.convert(raw_spec, PodSpec),
            rng.choice([None, msgspec.convert(raw_status | pending_status, PodStatus)]),
        )
        assert get_pod_resources(spec, status).requests.get("cpu", 0) == compute_effective_requests(spec, status).get(
            "cpu", 0
        )
