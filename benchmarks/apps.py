"""Pod specs like those of published Helm charts and manifests, which have far more fields to decode than a minimal
container.
"""

import random
from datetime import UTC, datetime

from rebalancer.cluster.well_known import HOSTNAME, SAFE_TO_EVICT
from rebalancer.sandbox.api import Json
from rebalancer.sandbox.objects import App

REPLICA_COUNTS = [1, 1, 1, 2, 2, 2, 3, 3, 5, 12, 24]
_MESH_LABELS = {"security.mesh.example/tlsMode": "mutual", "service.mesh.example/revision": "stable"}
_RESTRICTED_SECURITY_CONTEXT = {
    "allowPrivilegeEscalation": False,
    "readOnlyRootFilesystem": True,
    "capabilities": {"drop": ["ALL"]},
}
_MOUNT_PATHS = {"config": "/etc/app", "tls": "/etc/tls", "tmp": "/tmp", "data": "/var/lib/app", "mesh": "/run/mesh"}
_YEAR_SECONDS, _BASE_TIMESTAMP = 365 * 86400, 1_735_689_600


def add_realistic_spec(rng: random.Random, app: App) -> None:
    """Adds volumes, probes, labels and annotations to `app`.

    At random, also adds a sidecar, an init container, or local data.
    """
    name, spec = app.name, app.pod_spec
    volume_sources = {"config": {"configMap": {"name": name}}, "tls": {"secret": {"secretName": f"{name}-tls"}}}
    volume_sources |= {
        volume_name: {"emptyDir": {}}
        for volume_name, probability in (("tmp", 0.5), ("data", 0.1))
        if rng.random() < probability
    }
    main_container = _build_container(rng, "app", app.image, app.cpu, app.memory, list(volume_sources))
    spec |= {"containers": [main_container], "initContainers": [], "serviceAccountName": name}
    if rng.random() < 0.15:
        spec["initContainers"].append(_build_container(rng, "migrate", app.image, 50, 64, ["config"], is_server=False))
    if rng.random() < 0.15:
        spec["containers"].append(_build_container(rng, "exporter", "sandbox.invalid/exporter:2", 10, 32, []))
    if rng.random() < 0.3:
        volume_sources["istio-envoy"] = {"emptyDir": {"medium": "Memory"}}
        proxy = _build_container(rng, "proxy", "sandbox.invalid/proxy:3", 20, 64, ["istio-envoy"])
        spec["initContainers"].append(proxy | {"restartPolicy": "Always"})
        app.labels |= _MESH_LABELS
    if "affinity" not in spec and rng.random() < 0.2:
        term = {"labelSelector": {"matchLabels": {"app": name}}, "topologyKey": HOSTNAME}
        preferred = [{"weight": 100, "podAffinityTerm": term}]
        spec["affinity"] = {"podAntiAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": preferred}}
    spec["volumes"] = [{"name": volume_name, **source} for volume_name, source in volume_sources.items()]
    spec["securityContext"] = {"runAsNonRoot": True, "fsGroup": 1000, "seccompProfile": {"type": "RuntimeDefault"}}
    spec["nodeSelector"]["kubernetes.io/os"] = "linux"
    spec["tolerations"].append({"key": "node.kubernetes.io/not-ready", "operator": "Exists", "effect": "NoExecute"})
    recommended_labels = {"name": name, "instance": name, "version": f"1.{rng.randrange(30)}.0", "managed-by": "Helm"}
    app.labels |= {f"app.kubernetes.io/{key}": value for key, value in recommended_labels.items()}
    app.annotations = {"checksum/config": rng.randbytes(32).hex(), "prometheus.io/scrape": "true"}
    app.annotations |= {SAFE_TO_EVICT: "true"} if rng.random() < 0.1 else {}


def _build_container(
    rng: random.Random, name: str, image: str, cpu: int, memory: int, volumes: list[str], is_server: bool = True
) -> Json:
    port = rng.randrange(8000, 9999)
    setting_indexes = range(rng.randrange(20))
    env: list[Json] = [{"name": f"SETTING_{index}", "value": rng.randbytes(8).hex()} for index in setting_indexes]
    env.append({"name": "POD_NAME", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}})
    probe = {"httpGet": {"path": "/healthz", "port": "http"}, "initialDelaySeconds": 5}
    server_fields = {
        "ports": [{"name": "http", "containerPort": port}],
        "readinessProbe": probe,
        "livenessProbe": probe,
    }
    return {
        "name": name,
        "image": image,
        "args": [f"--listen=:{port}", "--config=/etc/app/config.yaml"],
        "env": env,
        "resources": {"requests": {"cpu": f"{cpu}m", "memory": f"{memory}Mi"}, "limits": {"memory": f"{2 * memory}Mi"}},
        "securityContext": _RESTRICTED_SECURITY_CONTEXT,
        "volumeMounts": [{"name": volume_name, "mountPath": _MOUNT_PATHS[volume_name]} for volume_name in volumes],
    } | (server_fields if is_server else {})


def add_instance_fields(rng: random.Random, pod: Json) -> None:
    """Adds to `pod` the fields that differ between running replicas: timestamps, IP addresses, container IDs, and the
    token's volume mounts.
    """
    metadata, spec, status = pod["metadata"], pod["spec"], pod["status"]
    created_at, address = _BASE_TIMESTAMP + rng.randrange(_YEAR_SECONDS), ".".join(map(str, (10, *rng.randbytes(3))))

    def format_offset_time(seconds: int) -> str:
        return datetime.fromtimestamp(created_at + seconds, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")

    metadata["creationTimestamp"] = status["startTime"] = format_offset_time(0)
    metadata["annotations"] = metadata["annotations"] | {"cni.example/podIP": f"{address}/32"}
    status["podIP"] = address
    for index, condition in enumerate(status["conditions"]):
        condition["lastTransitionTime"] = format_offset_time(3 * index)
    token_mount = {
        "name": spec["volumes"][-1]["name"],
        "readOnly": True,
        "mountPath": "/var/run/secrets/serviceaccount",
    }
    running, terminated = (
        {"running": {"startedAt": format_offset_time(5)}},
        {"terminated": {"exitCode": 0, "reason": "Completed"}},
    )
    for key, status_key in (("containers", "containerStatuses"), ("initContainers", "initContainerStatuses")):
        spec[key] = [container | {"volumeMounts": [*container["volumeMounts"], token_mount]} for container in spec[key]]
        status[status_key] = [
            {field: container[field] for field in ("name", "image", "resources", "volumeMounts")}
            | {"containerID": f"containerd://{rng.randbytes(32).hex()}", "restartCount": int(rng.random() < 0.05)}
            | {
                "allocatedResources": container["resources"]["requests"],
                "state": running if "ports" in container else terminated,
            }
            for container in spec[key]
        ]
