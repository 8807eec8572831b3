"""An exec credential plugin runs when client-go would run it, and receives what client-go would send."""

import base64
import json
import os
import ssl
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from pathlib import Path

import pytest

from rebalancer.errors import RebalancerError
from tests.support.kube.kubeconfigs import TOKEN, write_file
from tests.support.kube.servers import Certificate, StubHandler

EXEC_VERSION = "client.authentication.k8s.io/v1"
SCRIPT = """#!/bin/sh
printf '%s\\n' "$KUBERNETES_EXEC_INFO" >> "$1/runs"
pwd > "$1/working-directory"
echo "$PROMPT" >&2
cat "$1/output"
"""

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="the plugin is a shell script")


class Plugin:
    """A plugin that prints the status given to `set_status`, and records each run."""

    def __init__(self, directory):
        self.directory = directory
        write_file(directory / "login", SCRIPT).chmod(0o755)

    def build_user(self, **fields):
        return {"exec": {"command": "./login", "args": [str(self.directory)], "apiVersion": EXEC_VERSION, **fields}}

    def set_status(self, lifetime_seconds=None, **status):
        if lifetime_seconds:
            status["expirationTimestamp"] = datetime.fromtimestamp(time.time() + lifetime_seconds, UTC).isoformat()
        output = {"apiVersion": EXEC_VERSION, "kind": "ExecCredential", "status": status}
        write_file(self.directory / "output", json.dumps(output))

    def list_runs(self):
        return list(map(json.loads, (self.directory / "runs").read_text().splitlines()))


@pytest.fixture
def plugin(tmp_path):
    return Plugin(tmp_path)


def send_requests(api, count):
    with ThreadPoolExecutor(4) as executor:
        list(executor.map(lambda _: api.request_json("GET", "/version"), range(count)))


def list_tokens(server):
    return [headers["Authorization"].removeprefix("Bearer ") for headers in server.received_requests]


@pytest.mark.parametrize("lifetime_seconds", [290, None, -60])
def test_plugin_runs_once_until_its_token_expires(network, plugin, lifetime_seconds):
    plugin.set_status(lifetime_seconds, token="first")
    send_requests(network.create_api(plugin.build_user()), 8)
    assert (len(plugin.list_runs()), list_tokens(network.server)) == (1, ["first"] * 8)


def test_expiry_runs_the_plugin_once_for_all_threads_without_the_kubeconfig(network, plugin, monkeypatch):
    plugin.set_status(290, token="first")
    api, later_time = network.create_api(plugin.build_user()), time.time() + 300
    (network.directory / "config").unlink()
    monkeypatch.setattr(time, "time", lambda: later_time)
    plugin.set_status(290, token="second")
    send_requests(api, 8)
    assert (len(plugin.list_runs()), list_tokens(network.server)) == (2, ["second"] * 8)


def test_401_runs_the_plugin_again(network, plugin):
    class RevokingHandler(StubHandler):
        def do_GET(self):
            return self.send_error(401) if "first" in self.headers["Authorization"] else super().do_GET()

    server = network.start_server(RevokingHandler, network.certificate)
    plugin.set_status(3600, token="first")
    api = network.create_api(plugin.build_user(), server=f"https://{server.address}")
    plugin.set_status(3600, token="second")
    send_requests(api, 1)
    assert list_tokens(server) == ["second"]


def test_token_and_client_certificate_are_both_sent(network, plugin):
    network.server.socket.context.load_verify_locations(network.ca.pem_path)
    network.server.socket.context.verify_mode = ssl.CERT_REQUIRED
    certificate = Certificate(network.directory, "client", network.ca)
    certificate_pem = certificate.pem_path.read_text()
    key_pem = certificate.key_pair_path.read_text().removeprefix(certificate_pem)
    plugin.set_status(token="first", clientCertificateData=certificate_pem, clientKeyData=key_pem)
    send_requests(network.create_api(plugin.build_user()), 1)
    assert list_tokens(network.server) == ["first"]


def test_plugin_gets_cluster_info_environment_working_directory_and_stderr(network, plugin, capfd):
    plugin.set_status(token="first")
    user = plugin.build_user(provideClusterInfo=True, env=[{"name": "PROMPT", "value": "Open your browser"}])
    extension = {"name": "client.authentication.k8s.io/exec", "extension": {"audience": "a"}}
    network.create_api(user, extensions=[extension])
    assert plugin.list_runs()[0]["spec"]["cluster"] == {
        "server": f"https://{network.server.address}",
        "certificate-authority-data": base64.b64encode(network.ca.pem_path.read_bytes()).decode(),
        "config": {"audience": "a"},
    }
    assert Path.cwd().samefile((plugin.directory / "working-directory").read_text().strip())
    assert "Open your browser" in capfd.readouterr().err


@pytest.mark.parametrize(
    ("mode", "is_terminal", "is_interactive"),
    [(None, True, True), ("IfAvailable", False, False), ("Never", True, False)],
)
def test_interactive_mode_depends_on_stdin(network, plugin, monkeypatch, mode, is_terminal, is_interactive):
    monkeypatch.setattr(os, "isatty", lambda descriptor: is_terminal and descriptor == 0)
    plugin.set_status(token="first")
    network.create_api(plugin.build_user(interactiveMode=mode))
    assert plugin.list_runs()[0]["spec"] == {"interactive": is_interactive}


@pytest.mark.parametrize(
    ("fields", "status", "expected_message"),
    [
        ({"interactiveMode": "Always"}, {"token": TOKEN}, "stdin is not a terminal"),
        ({"apiVersion": f"{EXEC_VERSION}beta1"}, {"token": TOKEN}, "kubeconfig's apiVersion"),
        ({}, {}, "no valid token"),
        ({}, {"token": f"{TOKEN}\n{TOKEN}"}, "no valid token"),
        ({}, {"clientKeyData": TOKEN}, "only one of"),
        ({}, {"clientKeyData": TOKEN, "clientCertificateData": TOKEN}, "matching pair"),
    ],
)
def test_unusable_plugin_is_reported_without_its_output(network, plugin, fields, status, expected_message):
    plugin.set_status(**status)
    with pytest.raises(RebalancerError, match=expected_message) as exc_info:
        network.create_api(plugin.build_user(**fields))
    assert TOKEN not in str(exc_info.value)
