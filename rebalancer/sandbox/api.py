"""A plain JSON client for the sandbox's own servers.

It connects only to loopback and reads nothing from the environment, so it can never reach the user's cluster.
"""

import json
import time
from collections.abc import Callable, Iterator
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any, TypeVar

import urllib3

from rebalancer.errors import RebalancerError

Json = dict[str, Any]
T = TypeVar("T")

LOOPBACK = "127.0.0.1"


class SandboxError(RebalancerError):
    """The sandbox could not be installed, started or brought to the desired state."""


class ApiError(SandboxError):
    """A request to the sandbox's API server failed. `status` is the HTTP status code, or 0 if there was no response."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


def wait_until(description: str, probe: Callable[[], T | None], timeout_seconds: float = 60) -> T:
    """Polls `probe` until it returns a truthy value, and returns that value. An `ApiError` counts as a falsy result.

    Raises `SandboxError`, naming `description`, after `timeout_seconds`.
    """
    start, error_suffix = time.monotonic(), ""
    while (elapsed_seconds := time.monotonic() - start) < timeout_seconds:
        try:
            if result := probe():
                return result
            error_suffix = ""
        except ApiError as error:
            error_suffix = f" Last error: {error}"
        time.sleep(min(0.005 + elapsed_seconds / 20, 0.25))
    raise SandboxError(f"The sandbox waited {timeout_seconds:g} s for {description}.{error_suffix}")


def format_timestamp(seconds_ago: float = 0) -> str:
    return (datetime.now(UTC) - timedelta(seconds=seconds_ago)).strftime("%Y-%m-%dT%H:%M:%SZ")


def get_pod_path(pod: Json) -> str:
    return f"/api/v1/namespaces/{pod['metadata']['namespace']}/pods/{pod['metadata']['name']}"


class Api:
    """A connection to the sandbox's API server or etcd, which several threads may share."""

    def __init__(self, port: int, cert: Path, *, token: str | None = None, key: Path | None = None) -> None:
        self._headers = {"Authorization": f"Bearer {token}"} if token else {}
        self._resources: dict[tuple[str, str], Json] = {}
        self._pool = urllib3.HTTPSConnectionPool(
            LOOPBACK,
            port,
            ca_certs=str(cert),
            cert_file=str(cert) if key else None,
            key_file=str(key) if key else None,
            maxsize=32,
            retries=False,
            timeout=60,
        )

    def send_request(
        self, method: str, path: str, body: Json | None = None, content_type: str = "application/json"
    ) -> Json:
        headers = {**self._headers, "Content-Type": content_type}
        try:
            response = self._pool.urlopen(method, path, None if body is None else json.dumps(body), headers)
        except urllib3.exceptions.HTTPError as error:
            raise ApiError(0, f"{method} {path}: {error}") from error
        is_json = "json" in response.headers.get("Content-Type", "")
        response_body: Json = response.json() if is_json else {"message": response.data.decode()}
        if response.status >= 400:
            raise ApiError(response.status, f"{method} {path}: {response.status} {response_body.get('message', '')}")
        return response_body

    def get(self, path: str) -> Json:
        return self.send_request("GET", path)

    def list_items(self, path: str) -> list[Json]:
        return list(self.get(path).get("items") or [])

    def post(self, path: str, body: Json) -> Json:
        return self.send_request("POST", path, body)

    def patch(self, path: str, changes: Json) -> Json:
        """Applies `changes` to `path` as a JSON merge patch: lists are replaced whole, and None removes a key."""
        return self.send_request("PATCH", path, changes, "application/merge-patch+json")

    def delete(self, path: str, options: Json | None = None) -> Json:
        return self.send_request("DELETE", path, options)

    def get_object_path(self, manifest: Json) -> str:
        return f"{self._get_collection_path(manifest)}/{manifest['metadata']['name']}"

    def create_object(self, manifest: Json) -> Json:
        """Creates the object in `manifest`, and its namespace if that is missing.

        Also writes the status, if `manifest` has one.
        """
        collection, namespace = self._get_collection_path(manifest), manifest["metadata"].get("namespace", "default")
        if namespace != "default":
            self._ensure_namespace(namespace)
        created = self.post(collection, manifest)
        # The server keeps a new node's status, and drops that of every other kind.
        if manifest.get("status") and manifest["kind"] != "Node":
            return self.patch(f"{self.get_object_path(created)}/status", {"status": manifest["status"]})
        return created

    def watch_events(self, path: str, resource_version: str) -> Iterator[Json]:
        """Yields the events for `path` after `resource_version`, until the server ends the watch."""
        url = f"{path}?watch=true&resourceVersion={resource_version}"
        try:
            response = self._pool.urlopen("GET", url, headers=self._headers, preload_content=False, timeout=None)
            if response.status != 200:
                raise ApiError(response.status, f"GET {url}: {response.status} {response.data.decode()}")
            yield from map(json.loads, response)
        except urllib3.exceptions.HTTPError as error:
            raise ApiError(0, f"GET {url}: {error}") from error

    def close(self) -> None:
        self._pool.close()

    def _ensure_namespace(self, name: str) -> None:
        try:
            self.post("/api/v1/namespaces", {"metadata": {"name": name}})
        except ApiError as error:
            if error.status != 409:
                raise

    def _get_collection_path(self, manifest: Json) -> str:
        version, kind = manifest["apiVersion"], manifest["kind"]
        root = "/api/v1" if version == "v1" else f"/apis/{version}"
        if (version, kind) not in self._resources:
            served_resources = self.get(root)["resources"]
            self._resources |= {
                (version, entry["kind"]): entry for entry in served_resources if "/" not in entry["name"]
            }
        resource = self._resources.get((version, kind))
        if resource is None:
            raise ApiError(404, f"The sandbox serves no {kind} in {version}.")
        namespace_path = (
            f"/namespaces/{manifest['metadata'].get('namespace', 'default')}" if resource["namespaced"] else ""
        )
        return f"{root}{namespace_path}/{resource['name']}"
