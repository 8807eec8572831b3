"""Reads the API server's audit log, so that tests and benchmarks can see which requests a command made.

The control plane's own components are in `system:masters`, and their requests are not logged.
"""

import json
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from rebalancer.sandbox.api import Json

WRITE_VERBS = ("create", "update", "patch", "delete", "deletecollection")
AUDIT_POLICY = {
    "apiVersion": "audit.k8s.io/v1",
    "kind": "Policy",
    "omitStages": ["RequestReceived", "ResponseStarted"],
    "rules": [{"level": "None", "userGroups": ["system:masters"]}, {"level": "Request"}],
}


@dataclass(frozen=True)
class AuditedRequest:
    """One request recorded in the audit log."""

    user: str
    verb: str
    resource: str  # in RBAC notation, such as "pods/eviction"
    namespace: str
    name: str
    uri: str
    code: int
    time: str
    body: Json | list[Json] | None

    @property
    def is_write(self) -> bool:
        """Whether the request attempted a modification. A SelfSubjectAccessReview or a dry run modifies nothing."""
        return self.verb in WRITE_VERBS and not self.resource.startswith("selfsubject") and "dryRun=" not in self.uri

    @property
    def is_granted_eviction(self) -> bool:
        options = self.body.get("deleteOptions", {}) if isinstance(self.body, dict) else {}
        is_dry_run = "dryRun=" in self.uri or options.get("dryRun")
        return self.resource == "pods/eviction" and self.code < 300 and not is_dry_run


class AuditLog:
    """Reads the requests that the API server has logged."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._start_offset, self._start_time = 0, datetime.now(UTC)

    def skip_existing_entries(self) -> None:
        """Makes `read_requests` return only the requests that are received after this call."""
        self._start_offset += sum(map(len, self._read_lines()))
        self._start_time = datetime.now(UTC)

    def read_requests(self) -> list[AuditedRequest]:
        # A request is logged when it ends, which for a watch can be long after it was made.
        logged_requests = (_parse_audit_event(json.loads(line)) for line in self._read_lines())
        return [request for request in logged_requests if datetime.fromisoformat(request.time) >= self._start_time]

    def _read_lines(self) -> list[bytes]:
        with self.path.open("rb") as log:
            log.seek(self._start_offset)
            return [line for line in log if line.endswith(b"\n")]


def _parse_audit_event(event: Json) -> AuditedRequest:
    target = event.get("objectRef", {})
    return AuditedRequest(
        user=event["user"].get("username", ""),
        verb=event["verb"],
        resource="/".join(target[part] for part in ("resource", "subresource") if part in target),
        namespace=target.get("namespace", ""),
        name=target.get("name", ""),
        uri=event["requestURI"],
        code=event.get("responseStatus", {}).get("code", 0),
        time=event["requestReceivedTimestamp"],
        body=event.get("requestObject"),
    )
