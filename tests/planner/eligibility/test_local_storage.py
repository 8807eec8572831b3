"""Which volumes are scratch, and which hold data."""

import re

import msgspec
import pytest
from pydantic import ValidationError

from rebalancer.cluster.api.pods import PodSpec
from rebalancer.cluster.well_known import SAFE_LOCAL_VOLUMES, SAFE_TO_EVICT
from rebalancer.errors import InputError
from rebalancer.planner.eligibility.local_storage import WorkloadId, find_data_volumes, get_storage_hold
from rebalancer.policy.loading import load_policy
from rebalancer.policy.schema import PodRules
from tests.support.objects import App
from tests.support.planner.clusters import Cluster, build_nodes, build_policy
from tests.support.planner.eligibility import MOVED, build_volume_fields, get_outcome

SOURCES = {"emptyDir": {}, "hostPath": {"path": "/srv"}, "ephemeral": {}}
WORKLOAD = WorkloadId("shop", "Deployment", "web")


def build_container(*paths, name="v"):
    """Returns a container that mounts the volume `name` at `paths`. A path that ends in `:ro` is mounted read-only."""
    volume_mounts = [
        {"name": name, "mountPath": path.removesuffix(":ro"), "readOnly": path.endswith(":ro")} for path in paths
    ]
    return {"volumeMounts": volume_mounts}


def is_held(app=(), init=(), sidecar=(), source="emptyDir", scratch=(), annotations=None):
    spec = {
        "volumes": [{"name": "v", source: SOURCES[source]}],
        "containers": [build_container(*app)],
        "initContainers": [build_container(*init), build_container(*sidecar) | {"restartPolicy": "Always"}],
    }
    volumes = find_data_volumes(msgspec.convert(spec, PodSpec), WORKLOAD, scratch)
    return bool(get_storage_hold(volumes, WORKLOAD, annotations or {}))


def load_entries(text, directory):
    path = directory / "policy.yaml"
    path.write_text(f"extends: default\npods:\n  scratchVolumes: [{text}]\n")
    return load_policy(path).policy.pods.scratch_volumes


def test_every_writable_mount_must_be_scratch():
    assert is_held(["/tmp", "/data"])
    assert is_held(["/tmp"], sidecar=["/data"])
    assert not is_held(["/tmp", "/data:ro"])


def test_a_volume_is_scratch_if_only_init_containers_other_than_sidecars_write_it():
    assert not is_held(["/data:ro"], init=["/data"])
    assert is_held(["/data"], init=["/data"])
    assert is_held(["/data:ro"], sidecar=["/data"])


@pytest.mark.parametrize("source", SOURCES)
def test_without_mounts_the_annotation_applies_but_a_path_entry_does_not(source):
    assert is_held(source=source, scratch=("/",))
    assert not is_held(source=source, annotations={SAFE_LOCAL_VOLUMES: "u, v"})


def test_a_host_path_holds_only_if_it_is_writable_and_only_its_name_on_the_pod_releases_it():
    assert not is_held(["/data:ro"], source="hostPath")
    assert is_held(["/data:ro"], init=["/data"], source="hostPath")
    assert is_held(["/tmp"], source="hostPath", scratch=("v", "/tmp"), annotations={SAFE_TO_EVICT: "true"})


@pytest.mark.parametrize("source", ["emptyDir", "ephemeral"])
def test_the_policy_or_an_annotation_can_mark_a_volume_as_scratch(source):
    for entry in ("v", "/var/app/out", "/var/app/"):
        assert not is_held(["/var/app/out", "/tmp"], init=["/mnt"], source=source, scratch=(entry,))
    assert not is_held(["/data"], source=source, annotations={SAFE_TO_EVICT: "true"})
    assert is_held(["/var/apps"], source=source, scratch=("other", "/var/app"))
    assert is_held(["/var/log", "/data"], source=source, scratch=("/var/log",))


def test_a_hold_names_every_data_volume_with_its_paths():
    volumes = [{"name": name, "emptyDir": {}} for name in ("db", "temp", "work")]
    containers = [
        build_container("/db", name="db"),
        build_container("/tmp", name="temp"),
        build_container("/a", "/b", name="work"),
    ]
    spec = msgspec.convert({"volumes": volumes, "containers": containers}, PodSpec)
    detail = get_storage_hold(find_data_volumes(spec, WORKLOAD, ()), WORKLOAD, {}).detail
    assert "in db (emptyDir at /db), work (emptyDir at /a and /b);" in detail
    assert "pods.scratchVolumes" in detail


def test_the_planner_applies_the_policys_scratch_volumes():
    fields = build_volume_fields(emptyDir={}) | {"container": build_container("/work", name="data")}
    assert (get_outcome(**fields), get_outcome({"scratchVolumes": ["/work"]}, **fields)) == ("local-storage", MOVED)


@pytest.mark.parametrize("entry", ["", "var/log", "/var/*", "a, b", "Cache"])
def test_an_entry_that_could_match_no_volume_is_refused(entry):
    with pytest.raises(ValidationError, match="a volume's name, or a mount path"):
        PodRules.model_validate({"scratchVolumes": [entry]})


@pytest.mark.parametrize(
    ("scope", "expected"),
    [
        ({"namespace": "default"}, MOVED),
        ({"workload": "web"}, MOVED),
        ({"namespace": "default", "workload": "Deployment/web"}, MOVED),
        ({"namespace": "other", "workload": "Deployment/web"}, "local-storage"),
        ({"namespace": "default", "workload": "StatefulSet/web"}, "local-storage"),
        ({"workload": "we"}, "local-storage"),
    ],
)
@pytest.mark.parametrize("name_or_path", ["data", "/work"])
def test_a_scoped_entry_releases_only_its_namespace_and_workload(scope, name_or_path, expected):
    fields = build_volume_fields(emptyDir={}) | {"container": build_container("/work", name="data")}
    assert get_outcome({"scratchVolumes": [scope | {"volume": name_or_path}]}, **fields) == expected


def test_a_drain_applies_scoped_and_plain_entries():
    apps = [App(name, ["n1"], 100, **build_volume_fields(emptyDir={})) for name in ("web", "registry")]
    rules = {"scratchVolumes": ["other", {"workload": "web", "volume": "data"}]}
    plan = Cluster(build_nodes(2), apps).plan_pass(
        build_policy("RemoveDuplicates", pods=rules), drain=frozenset(["n1"])
    )
    assert (plan.moved, plan.held) == (["web-0"], {"registry-0": "local-storage"})


@pytest.mark.parametrize("name", ["shop", "null", "no", "010", "1e3"])
def test_the_entry_in_a_hold_can_be_pasted_into_a_policy(name, tmp_path):
    workload = WorkloadId(name, "Deployment", "web")
    spec = msgspec.convert({"volumes": [{"name": name, "emptyDir": {}}]}, PodSpec)
    detail = get_storage_hold(find_data_volumes(spec, workload, ()), workload, {}).detail
    entries = load_entries(re.search(r"add (.*) to pods.scratchVolumes", detail)[1], tmp_path)
    assert find_data_volumes(spec, workload, entries) == []
    assert find_data_volumes(spec, workload._replace(name="registry"), entries)
    assert find_data_volumes(spec, workload._replace(namespace="other"), entries)


@pytest.mark.parametrize(
    ("entry", "expected"),
    [
        ("{volume: data}", "[0]: needs a namespace or a workload"),
        ("{namespace: shop}", "[0].volume: is required"),
        ("{namespace: shop, workload: null, volume: data}", "[0]: workload has no value"),
        ("{namespace: shop, worklaod: web, volume: data}", "[0].worklaod: unknown key; did you mean workload?"),
        ("{namespace: 'shop-*', volume: data}", "[0].namespace: should be one namespace's exact name"),
        ("{workload: deploy/web, volume: data}", "[0].workload: should be one workload's kind and name"),
        ("{workload: web, volume: [a, b]}", "[0].volume: should be a volume's name"),
        ("shop/web/data", "[0]: should be a volume's name"),
    ],
)
def test_an_invalid_entry_is_reported_under_its_path(entry, expected, tmp_path):
    with pytest.raises(InputError, match=re.escape(f"pods.scratchVolumes{expected}")):
        load_entries(entry, tmp_path)
