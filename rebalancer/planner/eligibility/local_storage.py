"""Finds the volumes whose data a move would lose or leave behind, and builds the hold for them."""

import json
import posixpath
import re
from collections.abc import Iterable
from typing import NamedTuple

from rebalancer.cluster import well_known
from rebalancer.cluster.api.meta import Labels
from rebalancer.cluster.api.pods import Container, PodSpec, Volume
from rebalancer.cluster.requests import is_sidecar
from rebalancer.holds import Hold, HoldReason, Setting
from rebalancer.planner.eligibility.volume_classification import (
    EmptyDirUsage,
    is_data_name,
    is_scratch,
    is_scratch_mount,
    is_under_any,
    split_words,
)
from rebalancer.policy.scratch_volumes import ScratchVolume

_MESH_VOLUMES = ("workload-socket", "workload-certs", "credential-socket")
_MESH_PREFIXES = ("istio-", "linkerd-", "consul-connect-", "kuma-sidecar-")
_YAML_KEYWORDS = ("true", "false", "null", "yes", "no", "on", "off", "y", "n")


class WorkloadId(NamedTuple):
    namespace: str
    kind: str
    name: str


class DataVolume(NamedTuple):
    """A volume whose contents would be lost, or left behind, if the pod moved."""

    name: str
    kind: str
    paths: list[str]
    """The paths of its writable mounts."""

    def __str__(self) -> str:
        return f"{self.name} ({self.kind}{' at ' if self.paths else ''}{' and '.join(self.paths)})"


class SuggestedEntry(NamedTuple):
    """An entry for `pods.scratchVolumes` that releases one volume of one workload."""

    namespace: str
    workload: str
    volume: str

    def __str__(self) -> str:
        """Returns the entry as a YAML flow mapping, which can be pasted into a policy."""
        return "{" + ", ".join(f"{key}: {_quote_yaml(value)}" for key, value in self._asdict().items()) + "}"


def find_data_volumes(spec: PodSpec, workload: WorkloadId, entries: Iterable[ScratchVolume]) -> list[DataVolume]:
    """Returns the volumes of `spec` that hold data, except those that `entries` release for `workload`."""
    allowed = [
        entry if isinstance(entry, str) else entry.volume
        for entry in entries
        if isinstance(entry, str) or entry.matches_workload(*workload)
    ]
    containers = spec.containers + spec.init_containers
    # Snapshots of release 0.1 have no mounts, so there an unmounted volume proves nothing.
    has_mounts = any(container.volume_mounts for container in containers)
    result = []
    for volume in spec.volumes:
        if not (volume.host_path or volume.ephemeral or volume.empty_dir is not None):
            continue
        paths = _get_writable_paths(volume, containers)
        if volume.host_path:
            kind, is_data = "hostPath", bool(paths) or not has_mounts
        elif volume.ephemeral:
            kind, is_data = "ephemeral volume", not _is_allowed(_get_usage(volume, spec), allowed)
        else:
            usage = _get_usage(volume, spec)
            kind, is_data = "emptyDir", not (_is_scratch_empty_dir(usage, has_mounts) or _is_allowed(usage, allowed))
        if is_data:
            result.append(DataVolume(volume.name, kind, paths))
    return result


def exclude_annotated(volumes: list[DataVolume], annotations: Labels) -> list[DataVolume]:
    """Returns the `volumes` that the pod's `annotations` do not mark as safe to lose."""
    safe_names = {name.strip() for name in annotations.get(well_known.SAFE_LOCAL_VOLUMES, "").split(",")}
    volumes = [volume for volume in volumes if volume.name not in safe_names]
    if well_known.is_truthy(annotations.get(well_known.SAFE_TO_EVICT)):
        # safe-to-evict accepts losing the volumes that any eviction loses. A hostPath survives an eviction and is lost
        # only on another node, so it still holds the pod.
        return [volume for volume in volumes if volume.kind == "hostPath"]
    return volumes


def suggest_entries(volumes: list[DataVolume], workload: WorkloadId) -> tuple[SuggestedEntry, ...]:
    """Returns the entries that release all `volumes`, or none if one is a hostPath, which no entry releases."""
    if any(volume.kind == "hostPath" for volume in volumes):
        return ()
    reference = f"{workload.kind}/{workload.name}"
    return tuple(SuggestedEntry(workload.namespace, reference, volume.name) for volume in volumes)


def get_storage_hold(volumes: list[DataVolume], workload: WorkloadId, annotations: Labels) -> Hold | None:
    """Returns the hold for those `volumes` that the pod's `annotations` do not mark as safe to lose."""
    if not (volumes := exclude_annotated(volumes, annotations)):
        return None
    advice = f"name {'it' if len(volumes) == 1 else 'them'} in the pod's annotation {well_known.SAFE_LOCAL_VOLUMES}"
    if entries := suggest_entries(volumes, workload):
        advice = f"add {', '.join(map(str, entries))} to pods.scratchVolumes, or {advice}"
    return Hold(
        HoldReason.LOCAL_STORAGE,
        f"it would lose the data in {', '.join(map(str, volumes))}; if that is safe, {advice}",
        (Setting.SCRATCH_VOLUMES,) if entries else (),
    )


def _get_usage(volume: Volume, spec: PodSpec) -> EmptyDirUsage:
    running = spec.containers + tuple(filter(is_sidecar, spec.init_containers))
    init_containers = [container for container in spec.init_containers if not is_sidecar(container)]
    names = " ".join(f"{container.name} {_get_repository(container.image)}" for container in running)
    return EmptyDirUsage(
        volume.name,
        _get_writable_paths(volume, running),
        _get_writable_paths(volume, init_containers),
        volume.empty_dir is not None and volume.empty_dir.medium.startswith(("Memory", "HugePages")),
        frozenset(split_words(names)),
    )


def _get_repository(image: str) -> str:
    """Returns `image` without its tag, digest and registry host."""
    return re.sub(r"^[^/]*[.:][^/]*/|[:@].*", "", image)


def _is_scratch_empty_dir(usage: EmptyDirUsage, has_mounts: bool) -> bool:
    if usage.name in _MESH_VOLUMES or usage.name.startswith(_MESH_PREFIXES):
        return True
    if not has_mounts:
        return usage.is_memory_backed and not is_data_name(usage.name)
    return not usage.running_paths or is_scratch(usage)


def _is_allowed(usage: EmptyDirUsage, allowed: list[str]) -> bool:
    """Returns whether `allowed` has the volume's name, or has one of its paths while its other mounts are scratch."""
    directories = [_normalize_path(entry) for entry in allowed if entry.startswith("/")]
    other_paths = [path for path in usage.running_paths if not is_under_any(path, directories)]
    has_allowed_path = len(other_paths) < len(usage.running_paths)
    return usage.name in allowed or (has_allowed_path and all(is_scratch_mount(path, usage) for path in other_paths))


def _get_writable_paths(volume: Volume, containers: Iterable[Container]) -> list[str]:
    mounts = [mount for container in containers for mount in container.volume_mounts if mount.name == volume.name]
    return list(dict.fromkeys(_normalize_path(mount.mount_path) for mount in mounts if not mount.read_only))


def _normalize_path(path: str) -> str:
    """Returns `path` as a normalized absolute path. The kubelet resolves a relative mount path against the root."""
    return posixpath.normpath(f"/{path.lstrip('/')}")


def _quote_yaml(text: str) -> str:
    is_plain = re.fullmatch(r"[A-Za-z][\w./-]*", text, re.A) and text not in _YAML_KEYWORDS
    return text if is_plain else json.dumps(text)
