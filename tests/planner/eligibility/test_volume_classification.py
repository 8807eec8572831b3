"""An emptyDir is classified by the words of its name and mount paths."""

import msgspec
import pytest

from rebalancer.cluster.api.pods import PodSpec
from rebalancer.planner.eligibility.local_storage import WorkloadId, find_data_volumes

IMAGE = "registry.library.example:5000/team/ledger:stable"


def is_data(name, *paths, init_path=None, medium=""):
    def build_container(mount_paths):
        return {"image": IMAGE, "volumeMounts": [{"name": name, "mountPath": path} for path in mount_paths]}

    spec = {
        "volumes": [{"name": name, "emptyDir": {"medium": medium}}],
        "containers": [build_container(paths)],
        "initContainers": [build_container([init_path])] if init_path else [],
    }
    return bool(find_data_volumes(msgspec.convert(spec, PodSpec), WorkloadId("shop", "Deployment", "web"), ()))


@pytest.mark.parametrize(
    "path",
    [
        *("/tmp", "/tmp/", "tmp", "//tmp/./a", "/var/tmp", "/tmp/library", "/app/tmp", "/opt/app/Temp"),
        *("/run/a", "/var/run", "/dev/shm", "/app/sockets"),
        *("/var/cache/ledger", "/cache", "/a/.cache/b", "/app/page_cache", "/var/lib/proxy/cache", "/.library"),
        *("/var/log", "/var/log/access-logs", "/logs", "/opt/exampledb/logs"),
        *("/opt/app/conf", "/opt/exampledb/etc", "/etc/proxy/conf.d", "/hooks.d"),
    ],
)
def test_a_mount_path_indicates_scratch(path):
    assert not is_data("v", path)


@pytest.mark.parametrize(
    "path",
    [
        *("/ledger", "/work", "/var", "/", "/runner", "/template", "/catalog", "/shared", "/etc/ledger", "/conf"),
        *("/home/app", "/home/app/.library", "/app/config", "/certs", "/.ledger", "/tmp/ledger", "/var/tmp/ledger-1"),
    ],
)
def test_any_other_mount_path_is_data_unless_the_name_indicates_scratch(path):
    assert is_data("v", path)
    assert not is_data("scratch", path)


@pytest.mark.parametrize("medium", ["", "Memory"])
@pytest.mark.parametrize(
    "path",
    [
        *("/data", "/tmp/../data", "/tmp/data", "/tmp/pgdata", "/tmp/rocksDB", "/tmp/wal", "/tmp/uploads", "/config"),
        *("/tmp/broker-logs", "/broker_logs", "/var/lib/broker/log", "/var/log/audit", "/data/logs", "/cache/index"),
        *("/var/lib/postgresql/data", "/var/lib/ledger", "/srv/git", "/var/spool/mail", "/dev/shm/db"),
    ],
)
def test_a_data_path_overrides_the_name_the_medium_and_other_mounts(path, medium):
    assert is_data("tmp", "/tmp", path, medium=medium)


@pytest.mark.parametrize("name", ["tmp", "app-tmp-dir", "cache-volume", "logs", "sockets", "temp-data"])
def test_a_name_indicates_scratch(name):
    assert not is_data(name, "/work")


@pytest.mark.parametrize("name", ["temp-sensor", "broker-logs", "cache-data", "empty-dir", "config", "attempt"])
def test_a_volume_with_an_ambiguous_name_is_classified_by_its_mounts(name):
    assert (is_data(name, "/work"), is_data(name, "/tmp")) == (True, False)


@pytest.mark.parametrize("name", ["data", "storage-volume", "db-tmp", "appdata", "wal"])
def test_a_data_name_overrides_the_mounts(name):
    assert is_data(name, "/tmp")


@pytest.mark.parametrize(("name", "path"), [("config", "/etc/app"), ("v", "/app/config"), ("init-output", "/shared")])
def test_configuration_is_generated_if_an_init_container_writes_it(name, path):
    assert (is_data(name, path), is_data(name, path, init_path="/output")) == (True, False)


@pytest.mark.parametrize(
    ("name", "path", "init_path"),
    [("config", "/config", "/config"), ("config", "/home/app/.ledger", "/mnt"), ("config", "/etc/app", "/data")],
)
def test_a_state_directory_that_an_init_container_seeds_is_data(name, path, init_path):
    assert is_data(name, path, init_path=init_path)


@pytest.mark.parametrize(("path", "expected"), [("/agent/secrets", False), ("/home/agent", False), ("/ledger", True)])
def test_a_memory_backed_volume_is_scratch_only_if_its_path_indicates_it(path, expected):
    assert is_data("v", path, medium="Memory") is expected


def test_without_mounts_only_a_memory_backed_volume_without_a_data_name_is_scratch():
    assert (is_data("tmp"), is_data("v", medium="Memory"), is_data("data", medium="Memory")) == (True, False, True)
