"""Runs a kubeconfig's exec credential plugin by client-go's rules.

The `kubernetes` client would run it again on every request in the last five minutes of a token.
"""

import base64
import json
import os
import shutil
import subprocess
import time
from datetime import datetime
from pathlib import Path
from typing import Any, Literal

import msgspec

from rebalancer.errors import RebalancerError

_CLUSTER_KEYS = ("server", "tls-server-name", "insecure-skip-tls-verify", "proxy-url", "disable-compression")
_CLUSTER_EXTENSION = "client.authentication.k8s.io/exec"


class ExecStatus(msgspec.Struct, rename="camel"):
    """The credentials that a plugin returns: a token, a client certificate and its key, or both."""

    token: str | None = None
    client_certificate_data: str | None = None
    client_key_data: str | None = None
    expiration_timestamp: datetime | None = None

    def get_key_pair(self) -> str:
        """Returns the PEM of the client certificate and its key, or "" if there is none."""
        return f"{self.client_certificate_data}\n{self.client_key_data}" if self.client_key_data else ""

    def get_expiry_time(self) -> float | None:
        """Returns the Unix time after which the plugin must run again, or None if only a 401 requires that.

        A time that has passed already indicates clock skew, and would otherwise cause one run for each request.
        """
        expiry_time = self.expiration_timestamp.timestamp() if self.expiration_timestamp else 0
        return expiry_time if expiry_time > time.time() else None


class _ExecCredential(msgspec.Struct, rename="camel"):
    api_version: str
    kind: Literal["ExecCredential"]
    status: ExecStatus


class ExecPlugin:
    """The `exec` section of the user of `context`. `cluster` is its kubeconfig entry, and `ca_file` its CA bundle."""

    def __init__(self, config: dict[str, Any], context: str, cluster: dict[str, Any], ca_file: str | None) -> None:
        self._command, self._api_version = config["command"], config["apiVersion"]
        self._arguments = [str(argument) for argument in config.get("args") or ()]
        self._environment = {variable["name"]: str(variable["value"]) for variable in config.get("env") or ()}
        self._interactive_mode, self._install_hint = config.get("interactiveMode"), config.get("installHint") or ""
        self._spec = {"cluster": _build_cluster_info(cluster, ca_file)} if config.get("provideClusterInfo") else {}
        self._subject = f"{self._command}, the credential plugin of the context {context},"

    def fetch_status(self) -> ExecStatus:
        """Runs the plugin and returns its credentials. No error quotes its stdout, which may contain a token."""
        try:
            credential = msgspec.json.decode(self._run_command(), type=_ExecCredential)
        except msgspec.DecodeError:
            raise RebalancerError(f"{self._subject} failed; log in again (it printed no ExecCredential)") from None
        status = credential.status
        if credential.api_version != self._api_version:
            raise RebalancerError(f"{self._subject} did not return the kubeconfig's apiVersion {self._api_version}")
        if bool(status.client_certificate_data) != bool(status.client_key_data):
            raise RebalancerError(f"{self._subject} returned only one of clientCertificateData and clientKeyData")
        token = (status.token or "").strip()
        if not (token or status.client_key_data) or not (token.isascii() and token.isprintable()):
            raise RebalancerError(f"{self._subject} returned no valid token or client certificate; log in again")
        return status

    def _run_command(self) -> bytes:
        if not (executable := shutil.which(self._command)):
            raise RebalancerError(f"{self._subject} is not installed. {self._install_hint}".strip())
        is_interactive = self._interactive_mode != "Never" and os.isatty(0)
        if self._interactive_mode == "Always" and not is_interactive:
            raise RebalancerError(f"{self._subject} has interactiveMode: Always, but stdin is not a terminal")
        spec = {"interactive": is_interactive, **self._spec}
        exec_info = json.dumps({"apiVersion": self._api_version, "kind": "ExecCredential", "spec": spec}, default=str)
        try:
            return subprocess.run(
                [executable, *self._arguments],
                stdin=None if is_interactive else subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                env={**os.environ, **self._environment, "KUBERNETES_EXEC_INFO": exec_info},
                check=True,
            ).stdout
        except subprocess.CalledProcessError as error:
            raise RebalancerError(f"{self._subject} failed; log in again (exit code {error.returncode})") from None
        except OSError as error:
            raise RebalancerError(f"{self._subject} could not be started: {error.strerror}") from None


def _build_cluster_info(cluster: dict[str, Any], ca_file: str | None) -> dict[str, Any]:
    cluster_info = {key: cluster[key] for key in _CLUSTER_KEYS if cluster.get(key)}
    if ca_file:
        cluster_info["certificate-authority-data"] = base64.b64encode(Path(ca_file).read_bytes()).decode()
    for extension in cluster.get("extensions") or ():
        if extension["name"] == _CLUSTER_EXTENSION:
            cluster_info["config"] = extension["extension"]
    return cluster_info
