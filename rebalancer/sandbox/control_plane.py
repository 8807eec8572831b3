"""Configures and starts the control plane's four real servers, and writes the kubeconfigs for reaching them."""

import base64
import json
import secrets
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from rebalancer.sandbox.api import LOOPBACK, Api, Json
from rebalancer.sandbox.audit import AUDIT_POLICY, AuditLog
from rebalancer.sandbox.certificate import write_certificate
from rebalancer.sandbox.etcd import EtcdStore
from rebalancer.sandbox.processes import ProcessGroup, find_free_ports

Scoring = Literal["LeastAllocated", "MostAllocated"]

USER = "rebalancer"
CLIENT_QPS = 2000
CONTROLLERS = (
    "clusterrole-aggregation",
    "daemonset",
    "deployment",
    "disruption",
    "garbagecollector",
    "job",
    "replicaset",
    "replicationcontroller",
    "resourcequota",
    "statefulset",
)
# Each of these leaves an object waiting for a controller that does not run here.
DISABLED_ADMISSION = ("ServiceAccount", "StorageObjectInUseProtection", "TaintNodesByCondition")


@dataclass(frozen=True)
class ControlPlaneConfig:
    """Overrides for the default control plane configuration."""

    initial_objects: Iterable[Json] = ()
    """The objects that the cluster starts with."""
    before_controllers: Callable[["ControlPlane"], None] | None = None
    """Called before kube-controller-manager starts, which would take up to 30 seconds to discover a later CRD."""
    controllers: Sequence[str] = CONTROLLERS
    disabled_admission: Sequence[str] = DISABLED_ADMISSION
    scheduler_names: Sequence[str] = ("default-scheduler",)
    percentage_to_score: int = 0


class ControlPlane:
    """Starts and stops etcd, kube-apiserver, kube-controller-manager and kube-scheduler."""

    def __init__(self, processes: ProcessGroup, config: ControlPlaneConfig | None = None) -> None:
        self._config = config or ControlPlaneConfig()
        self.processes, self.directory = processes, processes.directory
        self.cert, self.key = self.directory / "tls.crt", self.directory / "tls.key"
        write_certificate(self.cert, self.key)
        self.port, self._etcd_port, self._peer_port = find_free_ports(3)
        self.url = f"https://{LOOPBACK}:{self.port}"
        self.admin_token, self.user_token = secrets.token_hex(), secrets.token_hex()
        self.api = Api(self.port, self.cert, token=self.admin_token)
        self.store = EtcdStore(Api(self._etcd_port, self.cert, key=self.key))
        self.audit = AuditLog(self.directory / "audit.log")
        self.admin_kubeconfig = self.write_kubeconfig(self.admin_token)
        self.scoring: Scoring = "LeastAllocated"

    def start(self) -> None:
        """Starts etcd, kube-apiserver and kube-controller-manager, but not kube-scheduler."""
        self._start_etcd()
        self.store.put_objects(self._config.initial_objects)
        self._start_apiserver()
        self.api.post(
            "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings",
            {
                "metadata": {"name": "sandbox-user"},
                "subjects": [{"kind": "User", "name": USER}],
                "roleRef": {"kind": "ClusterRole", "name": "cluster-admin"},
            },
        )
        if self._config.before_controllers:
            self._config.before_controllers(self)
        self._start_controllers()

    def write_kubeconfig(self, token: str | None = None, server: str | None = None) -> Path:
        """Writes a kubeconfig for `token` and `server`, and returns its path.

        The default user has every RBAC permission, and is audited.
        """
        ca_data = base64.b64encode(self.cert.read_bytes()).decode()
        cluster = {"server": server or self.url, "certificate-authority-data": ca_data}
        return self._write_json_file(
            f"kubeconfig-{secrets.token_hex(4)}",
            {
                "apiVersion": "v1",
                "kind": "Config",
                "clusters": [{"name": "sandbox", "cluster": cluster}],
                "users": [{"name": "sandbox", "user": {"token": token or self.user_token}}],
                "contexts": [{"name": "sandbox", "context": {"cluster": "sandbox", "user": "sandbox"}}],
                "current-context": "sandbox",
            },
        )

    def is_running(self, server: str) -> bool:
        return server in self.processes.running

    def start_scheduler(self) -> None:
        fit_plugin = {"name": "NodeResourcesFit", "args": {"scoringStrategy": {"type": self.scoring}}}
        config = {
            "apiVersion": "kubescheduler.config.k8s.io/v1",
            "kind": "KubeSchedulerConfiguration",
            "clientConnection": {"kubeconfig": str(self.admin_kubeconfig), "qps": CLIENT_QPS, "burst": CLIENT_QPS},
            "leaderElection": {"leaderElect": False},
            "percentageOfNodesToScore": self._config.percentage_to_score,
            "profiles": [
                {"schedulerName": name, "pluginConfig": [fit_plugin]} for name in self._config.scheduler_names
            ],
        }
        self.stop_scheduler()
        self._start_server(
            "kube-scheduler", {"config": self._write_json_file("scheduler", config), "secure-port": 0, "v": 3}
        )
        # The scheduler logs this line once its informers have synced. Before 1.31, no health endpoint reports that.
        self.processes.wait_until_ready(
            "kube-scheduler", lambda: "Handlers synced" in self.processes.read_log("kube-scheduler")
        )

    def stop_scheduler(self) -> None:
        self.processes.stop_process("kube-scheduler")

    def _start_server(self, server: str, flags: dict[str, object]) -> None:
        self.processes.start_process(server, flags)

    def _write_json_file(self, name: str, content: Json) -> Path:
        path = self.directory / f"{name}.json"
        path.write_text(json.dumps(content))
        return path

    def _start_etcd(self) -> None:
        client_url, peer_url = (f"https://{LOOPBACK}:{port}" for port in (self._etcd_port, self._peer_port))
        # Client certificates deny access to the machine's other users.
        tls = {"cert-file": self.cert, "key-file": self.key, "trusted-ca-file": self.cert, "client-cert-auth": "true"}
        flags = {
            "data-dir": self.directory / "etcd",
            "listen-client-urls": client_url,
            "advertise-client-urls": client_url,
            "listen-peer-urls": peer_url,
            "initial-advertise-peer-urls": peer_url,
            "initial-cluster": f"default={peer_url}",
            "heartbeat-interval": 20,
            "election-timeout": 100,
            "unsafe-no-fsync": "true",
            "max-request-bytes": 64 << 20,
            "quota-backend-bytes": 8 << 30,
            "log-level": "warn",
            **tls,
            **{f"peer-{flag}": value for flag, value in tls.items()},
        }
        self._start_server("etcd", flags)
        self.processes.wait_until_ready("etcd", self.store.get_revision)

    def _start_apiserver(self) -> None:
        token_file = self.directory / "tokens.csv"
        token_file.write_text(f"{self.admin_token},admin,admin,system:masters\n{self.user_token},{USER},{USER}\n")
        flags = {
            "bind-address": LOOPBACK,
            "advertise-address": LOOPBACK,
            "secure-port": self.port,
            "endpoint-reconciler-type": "none",
            "service-cluster-ip-range": "10.96.0.0/16",
            "tls-cert-file": self.cert,
            "tls-private-key-file": self.key,
            "etcd-servers": f"https://{LOOPBACK}:{self._etcd_port}",
            "etcd-cafile": self.cert,
            "etcd-certfile": self.cert,
            "etcd-keyfile": self.key,
            "storage-media-type": "application/json",  # `EtcdStore` requires JSON.
            "token-auth-file": token_file,
            "authorization-mode": "RBAC",
            "service-account-issuer": self.url,
            "service-account-key-file": self.key,
            "service-account-signing-key-file": self.key,
            "allow-privileged": "true",
            "disable-admission-plugins": ",".join(self._config.disabled_admission),
            "audit-policy-file": self._write_json_file("audit-policy", AUDIT_POLICY),
            "audit-log-path": self.audit.path,
            "audit-log-maxsize": 100_000,  # In MiB. The log must never be rotated.
            "profiling": "false",
        }
        self._start_server("kube-apiserver", flags)
        self.processes.wait_until_ready("kube-apiserver", lambda: self.api.get("/readyz"))

    def _start_controllers(self) -> None:
        flags = {
            "kubeconfig": self.admin_kubeconfig,
            "controllers": ",".join(self._config.controllers),
            "secure-port": 0,
            "leader-elect": "false",
            "kube-api-qps": CLIENT_QPS,
            "kube-api-burst": CLIENT_QPS,
        }
        self._start_server("kube-controller-manager", flags)
        # The `view` role gets its rules from a controller, so they show that the controllers are running.
        view_role_path = "/apis/rbac.authorization.k8s.io/v1/clusterroles/view"
        self.processes.wait_until_ready("kube-controller-manager", lambda: self.api.get(view_role_path).get("rules"))
