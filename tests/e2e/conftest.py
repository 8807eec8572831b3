import pytest

from tests.support.e2e.cluster import Cluster
from tests.support.e2e.fault_proxy import FaultProxy
from tests.support.e2e.pass_harness import PassHarness
from tests.support.e2e.reusable_sandbox import ReusableSandbox


@pytest.fixture(scope="session")
def sandbox(pytestconfig):
    """Yields the session's control plane, which is started by the first test that needs it."""
    with ReusableSandbox(pytestconfig.getoption("kubernetes_version")) as shared_sandbox:
        yield shared_sandbox


@pytest.fixture
def cluster(sandbox, tmp_path):
    """Yields an empty cluster."""
    sandbox.reset()
    empty_cluster = Cluster(sandbox, tmp_path)
    yield empty_cluster
    empty_cluster.stop_commands()


@pytest.fixture
def proxy_has_tls():
    """Disables TLS, since the handshakes of a pass's roughly 25 connections would take a third of a short test's time.

    Tests of connection failures override this fixture, since TLS changes the errors.
    """
    return False


@pytest.fixture
def harness(cluster, proxy_has_tls):
    with FaultProxy(cluster.control_plane, proxy_has_tls) as proxy:
        yield PassHarness(cluster, proxy)
        cluster.stop_commands()


@pytest.hookimpl(wrapper=True)
def pytest_pyfunc_call(pyfuncitem):
    """Fails a test if a fault that it set up was never injected, since the test has then checked nothing."""
    result = yield
    if harness := pyfuncitem.funcargs.get("harness"):
        assert not [rule.pattern for rule in harness.proxy.rules if not rule.hit_count], "no request met these rules"
    return result
