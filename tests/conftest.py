"""Isolates tests from the user's credentials and environment variables, and groups them for xdist workers."""

import gc
import os
import site
import tempfile

import pytest
from hypothesis import HealthCheck, settings

from rebalancer.sandbox.binaries import DEFAULT_VERSION, SandboxSettings

pytest_plugins = ["tests.support.cli"]

AMBIENT_VARIABLE_PREFIXES = ("KUBECONFIG", "KUBERNETES_SERVICE_", "REBALANCER_")

settings.register_profile(
    "repeatable", derandomize=True, deadline=None, database=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("repeatable")


def pytest_addoption(parser):
    parser.addoption("--kubernetes-version", default=DEFAULT_VERSION, help="conda-forge's kubernetes-server to test on")
    parser.addoption(
        "--max-trials", type=int, help="the most pods that the differential test schedules in each cluster"
    )


def pytest_configure(config):
    # The default threshold of 700 allocations makes the garbage collector traverse the imported modules repeatedly.
    gc.set_threshold(100_000)
    # This is done before collection, since the kubernetes package reads KUBECONFIG when it is imported.
    patch, home_directory = pytest.MonkeyPatch(), tempfile.TemporaryDirectory(prefix="rebalancer-home-")
    config.add_cleanup(home_directory.cleanup)
    config.add_cleanup(patch.undo)
    for name in list(os.environ):
        is_ambient = name.upper().startswith(AMBIENT_VARIABLE_PREFIXES) and not name.upper().startswith(
            "REBALANCER_SANDBOX_"
        )
        if is_ambient:
            patch.delenv(name)
    # These two paths are resolved against the real HOME.
    patch.setenv("REBALANCER_SANDBOX_CACHE", str(SandboxSettings().cache.expanduser()))
    patch.setenv("PYTHONUSERBASE", site.getuserbase())
    patch.setenv("HOME", home_directory.name)
    # The CLI also sets this variable, but tests import numpy first, which would start one thread per core.
    patch.setenv("OPENBLAS_NUM_THREADS", "1")
    # Installing the sandbox may require a proxy, but connections to it must be direct.
    no_proxy_hosts = ",".join(
        filter(None, ["127.0.0.1,localhost", os.environ.get("no_proxy") or os.environ.get("NO_PROXY")])
    )
    patch.setenv("no_proxy", no_proxy_hosts)
    patch.setenv("NO_PROXY", no_proxy_hosts)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if "sandbox" in item.fixturenames:
            item.add_marker(pytest.mark.control_plane)
        # One worker runs all control plane tests. Other tests are grouped by file, since a file may share an expensive
        # fixture.
        group = "control-plane" if item.get_closest_marker("control_plane") else item.path.stem
        item.add_marker(pytest.mark.xdist_group(group))
    # The control plane group takes longest, so it is scheduled first.
    items.sort(key=lambda item: not item.get_closest_marker("control_plane"))


def pytest_collection_finish():
    # Modules and test items live for the whole session, so they are excluded from garbage collection.
    gc.freeze()


@pytest.fixture(autouse=True)
def empty_home(monkeypatch):
    """Gives each test an empty HOME, so that ~/.kube/config is not shared between tests."""
    with tempfile.TemporaryDirectory(prefix="rebalancer-home-") as home_directory:
        monkeypatch.setenv("HOME", home_directory)
        yield
