"""Edits the sandbox's etcd directly, for changes that the Kubernetes API rejects or applies slowly.

The API server watches etcd, so its clients receive these edits as ordinary events.
"""

import json
from base64 import b64decode, b64encode
from collections.abc import Callable, Iterable, Iterator
from itertools import islice

from rebalancer.cluster.kinds import KINDS
from rebalancer.sandbox.api import Api, Json, wait_until

_MAX_OPERATIONS = 128  # This is etcd's limit for one transaction.
# The API server stores most kinds under their plural. These are the exceptions.
_KEY_PREFIXES = {"nodes": "minions", "replicationcontrollers": "controllers", "services": "services/specs"}
_RESOURCE_PATHS = {"ConfigMap": "configmaps"} | {
    kind.__name__: f"{kind_info.group}/{kind_info.plural}" if kind_info.is_custom else kind_info.plural
    for kind, kind_info in KINDS.items()
}


def encode_base64(text: str) -> str:
    return b64encode(text.encode()).decode()


def get_etcd_key(item: Json) -> str:
    metadata, path = item["metadata"], _RESOURCE_PATHS[item["kind"]]
    return "/".join(
        filter(None, ("/registry", _KEY_PREFIXES.get(path, path), metadata.get("namespace"), metadata["name"]))
    )


def _build_put_operation(item: Json) -> Json:
    return {"request_put": {"key": encode_base64(get_etcd_key(item)), "value": encode_base64(json.dumps(item))}}


class EtcdStore:
    """Reads and writes Kubernetes objects through etcd's JSON gateway."""

    def __init__(self, etcd: Api) -> None:
        self.etcd = etcd

    def get_revision(self) -> int:
        return int(self.etcd.post("/v3/kv/range", {"key": encode_base64("/")})["header"]["revision"])

    def put_objects(self, objects: Iterable[Json]) -> None:
        """Stores `objects` without validation or admission."""
        self.apply_operations(map(_build_put_operation, objects))

    def apply_operations(self, operations: Iterator[Json]) -> None:
        while batch := list(islice(operations, _MAX_OPERATIONS)):
            self.etcd.post("/v3/kv/txn", {"success": batch})

    def edit_pod(self, pod: Json, mutate: Callable[[Json], None]) -> None:
        """Applies `mutate` to the stored copy of `pod`, which may change fields that are immutable in the API. Does
        nothing if the pod no longer exists.
        """
        key = encode_base64(get_etcd_key(pod | {"kind": "Pod"}))

        def try_update() -> bool:
            for entry in self.etcd.post("/v3/kv/range", {"key": key}).get("kvs", []):
                stored_pod = json.loads(b64decode(entry["value"]))
                mutate(stored_pod)
                precondition = {"key": key, "target": "MOD", "mod_revision": entry["mod_revision"]}
                return "succeeded" in self.etcd.post(
                    "/v3/kv/txn", {"compare": [precondition], "success": [_build_put_operation(stored_pod)]}
                )
            return True

        wait_until(f"the pod {pod['metadata']['name']} to be edited", try_update)
