"""Assembles the sandbox: a real control plane, a fake kubelet and a fake metrics-server."""

import contextlib
import time
from collections.abc import Iterator
from typing import Self

from rebalancer.sandbox.api import Json, format_timestamp, wait_until
from rebalancer.sandbox.binaries import DEFAULT_VERSION, get_binary_directory, require_extra
from rebalancer.sandbox.control_plane import ControlPlane, ControlPlaneConfig, Scoring
from rebalancer.sandbox.kubelet import Kubelet
from rebalancer.sandbox.metrics import MetricsServer
from rebalancer.sandbox.pods import is_awaiting_scheduler, is_awaiting_start, is_terminating
from rebalancer.sandbox.processes import ProcessGroup


class Sandbox:
    """A context manager that runs a whole cluster. No process or file outlives it, even if this process is killed."""

    # The tests' subclass replaces these with classes that support fault injection.
    control_plane_class, kubelet_class, metrics_class = ControlPlane, Kubelet, MetricsServer

    def __init__(
        self,
        version: str = DEFAULT_VERSION,
        scoring: Scoring = "LeastAllocated",
        config: ControlPlaneConfig | None = None,
    ) -> None:
        self._version, self._scoring, self._config = version, scoring, config

    def __enter__(self) -> Self:
        require_extra("cryptography")
        with contextlib.ExitStack() as cleanup:
            processes = ProcessGroup(get_binary_directory(self._version))
            cleanup.callback(processes.close)
            self.control_plane = self.control_plane_class(processes, self._config)
            self.api = self.control_plane.api
            cleanup.callback(self.api.close)
            cleanup.callback(self.control_plane.store.etcd.close)
            self.control_plane.scoring = self._scoring
            self.control_plane.start()
            self.control_plane.start_scheduler()
            self.kubelet = self.kubelet_class(self.api)
            cleanup.callback(self.kubelet.close)
            self.kubelet.start()
            self.metrics = self.metrics_class(self.control_plane, self.kubelet)
            cleanup.callback(self.metrics.close)
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    @contextlib.contextmanager
    def pause_scheduling(self) -> Iterator[None]:
        """Stops the scheduler for the duration of the block, and then starts a new one with `control_plane.scoring`."""
        self.control_plane.stop_scheduler()
        yield
        self.control_plane.start_scheduler()

    def bind_pod(self, pod: Json, node: str | None, age_seconds: float = 0) -> None:
        """Binds the new `pod` to `node`, and backdates its creation and readiness by `age_seconds`.

        If `node` is None, only backdates it.
        """
        since = format_timestamp(age_seconds)
        self.kubelet.set_running_since(pod, since)
        self.control_plane.store.edit_pod(pod, lambda stored: self._bind_stored_pod(stored, node, since))

    def _bind_stored_pod(self, pod: Json, node: str | None, since: str) -> None:
        pod["metadata"]["creationTimestamp"] = since
        if node:
            pod["spec"].setdefault("nodeName", node)

    def wait_until_stable(self, quiet_seconds: float = 0.3, timeout: float = 60) -> None:
        """Waits up to `timeout` seconds until no pod is about to be scheduled, started or stopped, and none has changed
        for `quiet_seconds`.
        """
        is_scheduling, called_at = self.control_plane.is_running("kube-scheduler"), time.monotonic()

        def is_transitioning(pod: Json) -> bool:
            is_stopping = is_terminating(pod) and pod["metadata"].get("deletionGracePeriodSeconds")
            return bool(is_stopping) or is_awaiting_start(pod) or (is_scheduling and is_awaiting_scheduler(pod))

        def is_stable() -> bool:
            is_quiet = time.monotonic() - max(called_at, self.kubelet.changed_at) >= quiet_seconds
            return is_quiet and not any(map(is_transitioning, self.kubelet.list_pods()))

        wait_until("pods to settle", is_stable, timeout)
