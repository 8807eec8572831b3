import os
from contextlib import ExitStack, closing
from functools import partial

import pytest

from rebalancer.kube.transport.api import Api
from rebalancer.kube.transport.credentials import load_credentials
from tests.support.kube.kubeconfigs import build_kubeconfig, write_file
from tests.support.kube.servers import Certificate, HttpProxy, Server, SocksProxy, StubHandler


@pytest.fixture
def set_proxy_variables(monkeypatch):
    """Clears the inherited proxy environment variables, and returns a function that sets variables from keyword
    arguments.
    """
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)

    def set_variables(**variables):
        for name, value in variables.items():
            monkeypatch.setenv(name, value)

    return set_variables


class Network:
    """A cluster CA, an API server, and any additional servers that a test starts."""

    def __init__(self, directory, exit_stack):
        self.directory, self._exit_stack = directory, exit_stack
        self.ca = Certificate(directory, "ca", is_ca=True)
        self.certificate = Certificate(directory, "server", self.ca)
        self.server = self.start_server(StubHandler, self.certificate)

    def start_server(self, *arguments, **options):
        return self._exit_stack.enter_context(Server(*arguments, **options))

    def start_proxy(self, scheme, login=None):
        handler = SocksProxy if scheme.startswith("socks") else HttpProxy
        return self.start_server(handler, self.certificate if scheme == "https" else None, self.server, login)

    def create_api(self, user=None, **cluster):
        cluster = {"server": f"https://{self.server.address}", "certificate_authority": str(self.ca.pem_path)} | cluster
        cluster_config = {key.replace("_", "-"): value for key, value in cluster.items() if value}
        path = write_file(self.directory / "config", build_kubeconfig(cluster=cluster_config, **(user or {})))
        return self._exit_stack.enter_context(closing(Api(partial(load_credentials, path, None), 1000, 30)))


@pytest.fixture
def network(tmp_path, set_proxy_variables):
    with ExitStack() as exit_stack:
        yield Network(tmp_path, exit_stack)
