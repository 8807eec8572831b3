"""Lists the names of nodes and namespaces for shell completion, from a snapshot file or from the cluster."""

import msgspec

from rebalancer.cluster.api.core import Node
from rebalancer.cluster.api.meta import Metadata
from rebalancer.cluster.files.snapshot_file import read_snapshot_file
from rebalancer.cluster.snapshot import Snapshot
from rebalancer.errors import InputError, RebalancerError
from rebalancer.runner.connection import connect_to_cluster
from rebalancer.runner.inputs.scope import get_namespace_names
from rebalancer.runner.settings import Settings

_METADATA_CONTENT_TYPE = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json"


class _Item(msgspec.Struct):
    metadata: Metadata


class _ItemList(msgspec.Struct):
    items: list[_Item]


def list_node_names(settings: Settings) -> list[str]:
    if snapshot := _read_snapshot(settings):
        return [node.metadata.name for node in snapshot.list_objects(Node)]
    return _fetch_names(settings, "nodes")


def list_namespace_names(settings: Settings) -> list[str]:
    if snapshot := _read_snapshot(settings):
        return list(get_namespace_names(snapshot))
    return _fetch_names(settings, "namespaces")


def _read_snapshot(settings: Settings) -> Snapshot | None:
    if not settings.snapshot:
        return None
    if not settings.snapshot.is_file():  # Reading stdin or a pipe would block the shell.
        raise InputError(f"{settings.snapshot} is not a regular file")
    return read_snapshot_file(settings.snapshot)


def _fetch_names(settings: Settings, resource: str) -> list[str]:
    with (
        connect_to_cluster(settings) as api,
        api.open_request("GET", f"/api/v1/{resource}", accept=_METADATA_CONTENT_TYPE) as response,
    ):
        try:
            return [item.metadata.name for item in msgspec.json.decode(response.data, type=_ItemList).items]
        except msgspec.DecodeError as error:
            raise RebalancerError(f"{api.origin} returned an invalid list of {resource}: {error}") from None
