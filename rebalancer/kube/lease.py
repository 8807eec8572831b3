"""The Lease that lets one pass run at a time.

Every pass acquires it, so its requests avoid the generated client, which is slow to import.
"""

import logging
import os
import re
import secrets
import socket
import threading
import time
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any, Self

from rebalancer.cluster.well_known import FIELD_MANAGER
from rebalancer.errors import LeaseHeldError
from rebalancer.kube.transport.api import LEASE_API_PATH, Api, Json
from rebalancer.kube.transport.errors import ApiStatusError, KubeError

MAX_EXPIRY_SECONDS = 30
"""A Lease that is not renewed for this many seconds has expired, regardless of its stated duration."""
_POLL_SECONDS = 0.5
_MAX_FIELD_MANAGER_LENGTH = 128
_FIELD_MANAGER_WITH_LEASE = re.compile(rf"{FIELD_MANAGER}/([a-z0-9-]+/[a-z0-9][a-z0-9.-]*)")

log = logging.getLogger(__name__)


class Lease:
    """A context manager that acquires the Lease, renews it on a background thread, and releases it on exit."""

    def __init__(self, api: Api, name: str, duration: int, stop: threading.Event, wait: bool = False) -> None:
        """Takes `name` as `namespace/name`. If `wait` is true, entry waits for another holder instead of raising."""
        self._api, self._qualified_name, self._duration, self._stop_event, self._should_wait = (
            api,
            name,
            duration,
            stop,
            wait,
        )
        self._path = _build_path(name)
        self._identity = f"{socket.gethostname()}_{os.getpid()}_{secrets.token_hex(3)}"
        self._renewal_interval = duration / 7.5
        self._renewed_at = 0.0
        self._released = threading.Event()
        self._renewal_thread = threading.Thread(target=self._run_renewal_loop, name="lease", daemon=True)
        self.new_holder: str | None = None
        """The current holder's identity, if another pass has acquired the Lease from this one."""

    @property
    def is_held(self) -> bool:
        """Whether writes are safe. If renewals fail, this becomes false well before another pass could acquire it."""
        return self.new_holder is None and time.monotonic() - self._renewed_at < self._duration * 2 / 3

    @property
    def has_renewal_timed_out(self) -> bool:
        """Whether renewals have failed for longer than a restart of the API server should take."""
        return time.monotonic() - self._renewed_at > self._duration + 2 * self._api.timeout

    def __enter__(self) -> Self:
        observed_spec: Json | None = None
        observed_at = 0.0
        while not self._stop_event.is_set():
            lease = self._api.find_object(self._path)
            spec = (lease or {}).get("spec", {})
            holder = spec.get("holderIdentity")
            if holder and holder != self._identity and spec != observed_spec:
                if observed_spec is not None and not self._should_wait:
                    raise LeaseHeldError(
                        f"another pass is running: {holder} holds the Lease {self._qualified_name}; --wait waits for it"
                    )
                if observed_spec is None:
                    log.info(
                        "%s holds the Lease %s; waiting to see whether it is still running",
                        holder,
                        self._qualified_name,
                    )
                observed_spec, observed_at = spec, time.monotonic()
            has_expired = _has_expired(spec.get("leaseDurationSeconds"), observed_at)
            if (not holder or holder == self._identity or has_expired) and self._try_acquire(lease):
                self._renewal_thread.start()
                return self
            time.sleep(min(_POLL_SECONDS, self._renewal_interval))
        raise LeaseHeldError(f"stopped before acquiring the Lease {self._qualified_name}; nothing was changed")

    def _try_acquire(self, lease: Json | None) -> bool:
        """Acquires `lease`, or creates the Lease if `lease` is None. Returns False if another pass wrote it first."""
        started_at, now = time.monotonic(), _format_current_time()
        spec = {
            "holderIdentity": self._identity,
            "leaseDurationSeconds": self._duration,
            "acquireTime": now,
            "renewTime": now,
            "leaseTransitions": lease.get("spec", {}).get("leaseTransitions", 0) + 1 if lease else 0,
        }
        try:
            if lease:
                self._api.request_json("PUT", self._path, lease | {"spec": spec})
            else:
                collection_path, _, name = self._path.rpartition("/")
                self._api.request_json("POST", collection_path, {"metadata": {"name": name}, "spec": spec})
        except ApiStatusError as error:
            if error.code != 409:
                raise
            return False
        self._renewed_at = started_at
        return True

    def _update_spec(self, **changes: Any) -> bool:
        """Applies `changes` to the Lease's spec. Returns False, writing nothing, if the holder has changed."""
        timeout = self._duration / 3
        lease = self._api.request_json_once("GET", self._path, timeout=timeout)
        spec = lease.get("spec", {})
        if spec.get("holderIdentity") != self._identity:
            self.new_holder = spec.get("holderIdentity") or "another pass"
            return False
        self._api.request_json_once("PUT", self._path, lease | {"spec": spec | changes}, timeout)
        return True

    def _run_renewal_loop(self) -> None:
        while self.new_holder is None and not self._released.wait(self._renewal_interval):
            try:
                self._renew_lease()
            except KubeError as error:
                log.warning("failed to renew Lease %s: %s", self._qualified_name, error)

    def _renew_lease(self) -> None:
        started_at = time.monotonic()
        try:
            if self._update_spec(renewTime=_format_current_time()):
                self._renewed_at = started_at
        except ApiStatusError as error:
            if error.code != 404:
                raise
            self._try_acquire(None)  # It was deleted. If another pass had acquired it since, it would exist.

    def __exit__(self, *_: object) -> None:
        self._released.set()
        self._renewal_thread.join()
        with suppress(KubeError):  # A Lease that could not be released expires.
            self._update_spec(holderIdentity="", leaseDurationSeconds=1)


def _format_current_time() -> str:
    """Returns the current time with exactly six decimals, as the API server requires in a Lease."""
    return datetime.now(UTC).isoformat(timespec="microseconds")


def _build_path(name: str) -> str:
    namespace, _, lease = name.partition("/")
    return f"{LEASE_API_PATH}/namespaces/{namespace}/leases/{lease}"


def _read_spec(api: Api, name: str) -> Json:
    """Returns the spec of the Lease `name`, or an empty dict."""
    spec: Json = (api.find_object(_build_path(name)) or {}).get("spec", {})
    return spec


def read_holder(api: Api, name: str) -> tuple[str | None, str | None]:
    """Returns the holder identity and the renew time of the Lease `name` (`namespace/name`), or two Nones."""
    spec = _read_spec(api, name)
    return (spec["holderIdentity"], spec.get("renewTime")) if spec.get("holderIdentity") else (None, None)


def is_being_renewed(api: Api, name: str, stop: threading.Event) -> bool:
    """Polls the Lease `name`.

    Returns True once it is renewed or `stop` is set, and False if it is released or expires.
    """
    initial_spec = spec = _read_spec(api, name)
    started_at = time.monotonic()
    while spec.get("holderIdentity") and not _has_expired(spec.get("leaseDurationSeconds"), started_at):
        if spec != initial_spec or stop.is_set():
            return True
        time.sleep(_POLL_SECONDS)
        spec = _read_spec(api, name)
    return False


def _has_expired(duration: int | None, unchanged_since: float) -> bool:
    """Returns whether `duration`, capped at `MAX_EXPIRY_SECONDS`, has elapsed since `unchanged_since`.

    It uses the local monotonic clock, since the holder's clock may differ.
    """
    return time.monotonic() - unchanged_since >= min(duration or 0, MAX_EXPIRY_SECONDS)


def build_field_manager(lease_name: str) -> str:
    """Returns the field manager under which the holder of `lease_name` patches pods and taints nodes."""
    return f"{FIELD_MANAGER}/{lease_name}"[:_MAX_FIELD_MANAGER_LENGTH]


def parse_lease_name(field_manager: str) -> str:
    """Returns the Lease name that `build_field_manager` encoded in `field_manager`, or "" if there is none."""
    match = _FIELD_MANAGER_WITH_LEASE.fullmatch(field_manager)
    return match[1] if match else ""
