"""Valid API objects that together set every field in `cluster.api`."""

from rebalancer.sandbox.objects import build_manifest

NAMESPACE = "wires"
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"
STORAGE_API_VERSION = "storage.k8s.io/v1"

_IN_REQUIREMENT = {"key": "tier", "operator": "In", "values": ["a", "b"]}
_SELECTOR = {"matchLabels": {"app": "x"}, "matchExpressions": [{"key": "old", "operator": "DoesNotExist"}]}
_NODE_SELECTOR_TERM = {
    "matchExpressions": [_IN_REQUIREMENT],
    "matchFields": [{"key": "metadata.name", "operator": "In", "values": ["n1"]}],
}
_POD_TERM = {"labelSelector": _SELECTOR, "namespaces": ["a"], "topologyKey": "zone", "namespaceSelector": {}}
_POD_AFFINITY = {REQUIRED: [_POD_TERM], PREFERRED: [{"weight": 7, "podAffinityTerm": _POD_TERM}]}
_RESOURCES = {"requests": {"cpu": "100m", "memory": "64Mi"}, "limits": {"cpu": "1", "memory": "1Gi"}}
_CONTAINER = {"name": "app", "image": "sandbox.invalid/app:1", "resources": _RESOURCES}
_PROBE = {"tcpSocket": {"port": 80}, "initialDelaySeconds": 4, "timeoutSeconds": 5, "periodSeconds": 6}
_PROBES = {"readinessProbe": _PROBE | {"successThreshold": 2}, "startupProbe": _PROBE | {"failureThreshold": 7}}
_TEMPLATE = {
    "metadata": {"labels": {"app": "x"}, "annotations": {"cni.projectcalico.org/ipAddrs": '["10.0.0.1"]'}},
    "spec": {
        "containers": [_CONTAINER],
        "initContainers": [_CONTAINER | {"name": "first"}],
        "nodeName": "absent",
        "nodeSelector": {"tier": "a"},
        "affinity": {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": [_NODE_SELECTOR_TERM]}}},
        "tolerations": [{"operator": "Exists"}],
        "priorityClassName": "low",
    },
}
_SECURITY_CONTEXT = {
    "seLinuxOptions": {"user": "u", "role": "r", "type": "t"},
    "runAsUser": 0,
    "runAsNonRoot": False,
    "seccompProfile": {"type": "Localhost", "localhostProfile": "own.json"},
    "appArmorProfile": {"type": "Unconfined"},
}
_DISKS = {
    "gcePersistentDisk": {"pdName": "pd", "readOnly": True},
    "awsElasticBlockStore": {"volumeID": "vol-1"},
}
_CLAIM = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}


def format_timestamp(second):
    return f"2026-01-01T00:00:{second:02}Z"


def _build_container_status(name, **state):
    return {"name": name, "image": "i", "imageID": "", "ready": False, "restartCount": 3, "state": state}


def _build_pod(name, spec=None, metadata=None, **status):
    """Returns a pod that neither the sandbox's kubelet nor its scheduler modifies."""
    spec = {"containers": [_CONTAINER], "schedulerName": "other", **(spec or {})}
    return build_manifest("v1", "Pod", name, NAMESPACE, metadata=metadata or {}, spec=spec, status=status)


def _build_fully_populated_pod():
    sources = _DISKS | {
        "hostPath": {"path": "/data"},
        "emptyDir": {"medium": "Memory"},
        "iscsi": {"targetPortal": "127.0.0.1", "iqn": "iqn.2001-04.com.example:disk", "lun": 0, "readOnly": True},
        "persistentVolumeClaim": {"claimName": "data", "readOnly": True},
        "rbd": {"monitors": ["127.0.0.1"], "image": "disk", "pool": "fast", "readOnly": True},
        "ephemeral": {"volumeClaimTemplate": {"spec": _CLAIM}},
        "configMap": {"name": "unread"},
        "flexVolume": {"driver": "example.com/flex"},
        "cinder": {"volumeID": "v"},
        "flocker": {"datasetName": "d"},
        "fc": {"wwids": ["w"]},
        "vsphereVolume": {"volumePath": "p"},
        "azureDisk": {"diskName": "d", "diskURI": "https://d"},
        "photonPersistentDisk": {"pdID": "p"},
        "portworxVolume": {"volumeID": "v"},
        "scaleIO": {"gateway": "g", "system": "s", "volumeName": "v", "secretRef": {"name": "s"}},
        "storageos": {"volumeName": "v"},
        "gitRepo": {"repository": "r"},
        "nfs": {"server": "127.0.0.1", "path": "/", "readOnly": True},
        "csi": {"driver": "example.com"},
        "glusterfs": {"endpoints": "e", "path": "p"},
        "cephfs": {"monitors": ["127.0.0.1"]},
        "azureFile": {"secretName": "s", "shareName": "s"},
        "quobyte": {"registry": "127.0.0.1:1", "volume": "v"},
    }
    port = {"hostPort": 53, "containerPort": 53, "protocol": "UDP", "hostIP": "127.0.0.1"}
    mount = {"name": "hostpath", "mountPath": "/host", "readOnly": True}
    privileged = _SECURITY_CONTEXT | {"privileged": True, "capabilities": {"add": ["NET_ADMIN"], "drop": ["ALL"]}}
    spread_constraint = {
        "maxSkew": 2,
        "topologyKey": "zone",
        "whenUnsatisfiable": "DoNotSchedule",
        "labelSelector": _SELECTOR,
    }
    spread_constraint |= {
        "minDomains": 3,
        "nodeAffinityPolicy": "Ignore",
        "nodeTaintsPolicy": "Honor",
        "matchLabelKeys": ["v"],
    }
    spec = {
        "volumes": [{"name": kind.lower(), kind: source} for kind, source in sources.items()],
        "containers": [_CONTAINER | {"ports": [port], "volumeMounts": [mount], "securityContext": privileged}],
        "securityContext": _SECURITY_CONTEXT | {"sysctls": [{"name": "vm.swappiness", "value": "1"}]},
        "hostPID": True,
        "hostIPC": True,
        "os": {"name": "linux"},
        "initContainers": [_CONTAINER | {"name": "sidecar", "restartPolicy": "Always"} | _PROBES],
        "restartPolicy": "OnFailure",
        "terminationGracePeriodSeconds": 0,
        "nodeSelector": {"tier": "a", "empty": ""},
        "hostNetwork": True,
        "affinity": {
            "nodeAffinity": {
                REQUIRED: {"nodeSelectorTerms": [_NODE_SELECTOR_TERM]},
                PREFERRED: [{"weight": 5, "preference": _NODE_SELECTOR_TERM}],
            },
            "podAffinity": _POD_AFFINITY,
            "podAntiAffinity": _POD_AFFINITY,
        },
        "tolerations": [{"key": "k", "operator": "Equal", "value": "v", "effect": "NoSchedule"}],
        "priorityClassName": "low",
        "runtimeClassName": "heavy",
        "topologySpreadConstraints": [spread_constraint],
        "resourceClaims": [{"name": "gpu", "resourceClaimName": "gpu"}],
        "resources": {"requests": {"cpu": "500m"}, "limits": {"cpu": "4"}},
    }
    resize_status = {"allocatedResources": _RESOURCES["requests"], "resources": _RESOURCES}
    return _build_pod(
        "elaborate",
        spec,
        phase="Running",
        reason="Why",
        nominatedNodeName="n1",
        startTime=format_timestamp(1),
        conditions=[
            {"type": "Ready", "status": "False", "reason": "Starting", "lastTransitionTime": format_timestamp(2)}
        ],
        containerStatuses=[_build_container_status("app", waiting={"reason": "CrashLoopBackOff"}) | resize_status],
        initContainerStatuses=[_build_container_status("sidecar", terminated={"exitCode": -1, "reason": "Error"})],
        ephemeralContainerStatuses=[_build_container_status("debug", running={})],
    )


def _iter_replica_pods():
    """Yields pods that differ only in per-replica fields, and one that also differs in an annotation."""
    owner = {"apiVersion": "example.com/v1", "kind": "Keeper", "name": "keeper", "uid": "u1", "controller": True}
    for index in range(5):
        annotations = {"unread": str(index), "karpenter.sh/do-not-disrupt": str(index == 3).lower()}
        metadata = {"labels": {"app": "twin"}, "annotations": annotations, "ownerReferences": [owner]}
        conditions = [
            {"type": kind, "status": "True", "lastTransitionTime": format_timestamp(start_second + index)}
            for kind, start_second in (("Initialized", 10), ("Ready", 20))
        ]
        token_volume_name = f"kube-api-access-abcd{index}"
        mounts = [
            {"name": "work", "mountPath": "/tmp"},
            {"name": token_volume_name, "mountPath": "/token", "readOnly": True},
        ]
        spec = {
            "volumes": [{"name": "work", "emptyDir": {}}, {"name": token_volume_name, "configMap": {"name": "unread"}}],
            "containers": [_CONTAINER | {"volumeMounts": mounts}],
        }
        yield _build_pod(
            f"twin-{index}", spec, metadata, phase="Running", startTime=format_timestamp(index), conditions=conditions
        )


def _iter_workloads():
    workload_spec = {"replicas": 0, "selector": _SELECTOR, "template": _TEMPLATE, "minReadySeconds": 9}
    replica_status = {"replicas": 1, "conditions": [{"type": "Example", "status": "True"}]}
    rolling_update = {"type": "RollingUpdate", "rollingUpdate": {"maxSurge": 2}}
    pdb_spec = {"selector": _SELECTOR, "unhealthyPodEvictionPolicy": "AlwaysAllow"}
    pdb_status = {"observedGeneration": 1, "disruptionsAllowed": 2, "currentHealthy": 3, "desiredHealthy": 4}
    pdb_condition = {"type": "Example", "status": "True", "reason": "Set", "message": "by the test"}
    pdb_status["conditions"] = [pdb_condition | {"lastTransitionTime": format_timestamp(0)}]
    deployment_status = {"observedGeneration": 1, "replicas": 3, "updatedReplicas": 2}
    deployment_status["conditions"] = [{"type": "Progressing", "status": "False"}]
    paused_spec = {"strategy": {"type": "Recreate"}, "paused": True, "progressDeadlineSeconds": 90}
    stateful_set_status = {"observedGeneration": 1, "replicas": 0, "updateRevision": "r2"}
    for version, kind, name, spec, status in [
        ("apps/v1", "ReplicaSet", "set", workload_spec, replica_status),
        ("v1", "ReplicationController", "old", workload_spec | {"selector": {"app": "x"}}, replica_status),
        ("apps/v1", "StatefulSet", "db", workload_spec | {"updateStrategy": {"type": "OnDelete"}}, stateful_set_status),
        ("apps/v1", "Deployment", "surges", workload_spec | {"strategy": rolling_update}, deployment_status),
        ("apps/v1", "Deployment", "recreates", workload_spec | paused_spec, {}),
        (
            "apps/v1",
            "StatefulSet",
            "canary",
            workload_spec | {"updateStrategy": {"rollingUpdate": {"partition": 2}}},
            {},
        ),
        (
            "policy/v1",
            "PodDisruptionBudget",
            "floor",
            pdb_spec | {"minAvailable": "50%"},
            pdb_status | {"expectedPods": 5},
        ),
        ("policy/v1", "PodDisruptionBudget", "none", {"selector": {}, "maxUnavailable": 0}, {}),
        ("v1", "Service", "web", {"selector": {"app": "x"}, "clusterIP": "None"}, {}),
    ]:
        yield build_manifest(version, kind, name, NAMESPACE, spec=spec, status=status)


def _iter_storage_objects():
    common_fields = {"storageClassName": "fast", "volumeMode": "Block", "accessModes": ["ReadWriteOnce"]}
    claim = _CLAIM | common_fields | {"volumeName": "csi", "selector": _SELECTOR}
    yield build_manifest("v1", "PersistentVolumeClaim", "data", NAMESPACE, spec=claim, status={"phase": "Bound"})
    volume = common_fields | {
        "capacity": {"storage": "2Gi"},
        "claimRef": {"namespace": NAMESPACE, "name": "data"},
        "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [_IN_REQUIREMENT]}]}},
    }
    other_sources = {
        "csi": {"driver": "example.com", "volumeHandle": "h"},
        "azureDisk": {"diskName": "d", "diskURI": "https://d"},
    }
    for kind, source in (_DISKS | other_sources).items():
        yield build_manifest(
            "v1", "PersistentVolume", kind.lower(), spec=volume | {kind: source}, status={"phase": "Bound"}
        )
    zones = [{"matchLabelExpressions": [{"key": "zone", "values": ["a"]}]}]
    storage_class = {
        "provisioner": "example.com",
        "volumeBindingMode": "WaitForFirstConsumer",
        "allowedTopologies": zones,
    }
    yield build_manifest(STORAGE_API_VERSION, "StorageClass", "fast", **storage_class)
    drivers = [{"name": "example.com", "nodeID": "id", "allocatable": {"count": 0}}]
    yield build_manifest(STORAGE_API_VERSION, "CSINode", "n1", spec={"drivers": drivers})
    yield build_manifest(STORAGE_API_VERSION, "CSINode", "n2", spec={})
    storage_capacity = {
        "nodeTopology": _SELECTOR,
        "storageClassName": "fast",
        "capacity": "9Gi",
        "maximumVolumeSize": "3Gi",
    }
    yield build_manifest(STORAGE_API_VERSION, "CSIStorageCapacity", "room", NAMESPACE, **storage_capacity)
    attachment = {"attacher": "example.com", "source": {"persistentVolumeName": "csi"}, "nodeName": "n1"}
    yield build_manifest(STORAGE_API_VERSION, "VolumeAttachment", "attached", spec=attachment)


def _build_horizontal_autoscaler():
    metric, service = {"metric": {"name": "queue"}}, {"describedObject": {"kind": "Service", "name": "web"}}
    sources = [
        ("Resource", "resource", {"name": "memory"}, "Utilization", {"averageUtilization": 80}),
        ("ContainerResource", "containerResource", {"name": "cpu", "container": "app"}, "AverageValue", None),
        ("Pods", "pods", metric, "AverageValue", None),
        ("Object", "object", metric | service, "Value", {"value": "5"}),
        ("External", "external", metric, "Value", {"value": "7k"}),
    ]
    specs, statuses = [], []
    for metric_type, field, source, target_type, amount in sources:
        value = amount or {"averageValue": "250m"}
        specs.append({"type": metric_type, field: source | {"target": {"type": target_type, **value}}})
        statuses.append({"type": metric_type, field: source | {"current": value}})
    spec = {
        "scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": "surges"},
        "maxReplicas": 9,
        "metrics": specs,
        "behavior": {"scaleUp": {"selectPolicy": "Disabled"}, "scaleDown": {"selectPolicy": "Min"}},
    }
    conditions = [{"type": "ScalingActive", "status": "True"}]
    status = {"desiredReplicas": 1, "currentMetrics": statuses, "conditions": conditions}
    return build_manifest("autoscaling/v2", "HorizontalPodAutoscaler", "web", NAMESPACE, spec=spec, status=status)


def iter_objects_with_every_field():
    taint = {"key": "k", "value": "v", "effect": "NoExecute", "timeAdded": format_timestamp(0)}
    status = {
        "capacity": {"cpu": "4"},
        "allocatable": {"cpu": "3500m", "example.com/gpu": "2"},
        "conditions": [{"type": "Ready", "status": "True"}],
        "nodeInfo": {"kubeletVersion": "v1.34.3"},
        "images": [{"names": ["big:1"], "sizeBytes": 2**33}, {"sizeBytes": 1}],
    }
    yield build_manifest("v1", "Node", "n1", spec={"unschedulable": True, "taints": [taint]}, status=status)
    yield build_manifest("scheduling.k8s.io/v1", "PriorityClass", "low", value=-5, preemptionPolicy="Never")
    yield build_manifest(
        "node.k8s.io/v1", "RuntimeClass", "heavy", handler="heavy", overhead={"podFixed": {"cpu": "10m"}}
    )
    yield from _iter_workloads()
    yield _build_horizontal_autoscaler()
    yield from _iter_storage_objects()
    yield from _iter_replica_pods()
    unmasked_containers = [
        _CONTAINER | {"securityContext": {"procMount": "Unmasked", "allowPrivilegeEscalation": False}}
    ]
    yield _build_pod(
        "gated",
        {"schedulingGates": [{"name": "example.com/gate"}], "hostUsers": False, "containers": unmasked_containers},
    )
    host_process_fields = {"securityContext": {"windowsOptions": {"hostProcess": True}}}
    yield _build_pod(
        "windows", host_process_fields | {"hostNetwork": True, "containers": [_CONTAINER | host_process_fields]}
    )
    yield _build_pod("leaving", {"nodeName": "absent"}, {"finalizers": ["example.com/hold"]})
    yield _build_fully_populated_pod()
    scope_selector = {"matchExpressions": [{"scopeName": "PriorityClass", "operator": "In", "values": ["high"]}]}
    quota = {"hard": {"pods": "9"}, "scopes": ["NotTerminating"], "scopeSelector": scope_selector}
    quota_status = {"hard": {"pods": "9"}, "used": {"pods": "0"}}
    yield build_manifest("v1", "ResourceQuota", "quota", NAMESPACE, spec=quota, status=quota_status)
    limit = {"type": "Container", "max": {"cpu": "8"}, "min": {"cpu": "1m"}, "default": {"cpu": "2"}}
    yield build_manifest("v1", "LimitRange", "limits", NAMESPACE, spec={"limits": [limit]})
    peers = [{"podSelector": _SELECTOR}, {"namespaceSelector": {}}]
    network_policy_spec = {"podSelector": _SELECTOR, "ingress": [{"from": peers}], "egress": [{"to": peers}]}
    yield build_manifest("networking.k8s.io/v1", "NetworkPolicy", "traffic", NAMESPACE, spec=network_policy_spec)
