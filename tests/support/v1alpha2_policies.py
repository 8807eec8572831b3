"""Builds descheduler/v1alpha2 policies."""

HEADER = {"apiVersion": "descheduler/v1alpha2", "kind": "DeschedulerPolicy"}
BALANCE_PLUGINS = (
    "LowNodeUtilization",
    "HighNodeUtilization",
    "RemoveDuplicates",
    "RemovePodsViolatingTopologySpreadConstraint",
)
LOW_UTILIZATION_ARGUMENTS = {"thresholds": {"cpu": 20}, "targetThresholds": {"cpu": 50}}
PROMETHEUS_ARGUMENTS = {
    "thresholds": {"MetricResource": 20},
    "targetThresholds": {"MetricResource": 50},
    "metricsUtilization": {"source": "Prometheus", "prometheus": {"query": 'label_replace(a,"b","${1}","c","(.*)")'}},
}
POD_FILTER_ARGUMENTS = {"namespaces": {"exclude": ["a"]}, "labelSelector": {"matchLabels": {"app": "web"}}}
EVERY_ARGUMENT = {
    "LowNodeUtilization": LOW_UTILIZATION_ARGUMENTS
    | {"useDeviationThresholds": True, "numberOfNodes": 1, "evictionLimits": {"node": 2}}
    | {"evictableNamespaces": {"exclude": ["a"]}},
    "HighNodeUtilization": {"thresholds": {"nvidia.com/gpu": 5}, "numberOfNodes": 1}
    | {"evictionModes": ["OnlyThresholdingResources"], "evictableNamespaces": {"exclude": ["a"]}},
    "RemoveDuplicates": {"namespaces": {"include": ["a"]}, "excludeOwnerKinds": ["Deployment"]},
    "RemovePodsViolatingNodeAffinity": POD_FILTER_ARGUMENTS
    | {"nodeAffinityType": ["preferredDuringSchedulingIgnoredDuringExecution"]},
    "RemovePodsViolatingNodeTaints": POD_FILTER_ARGUMENTS
    | {"includePreferNoSchedule": True, "includedTaints": ["a=b", "c"]},
    "RemovePodsViolatingInterPodAntiAffinity": POD_FILTER_ARGUMENTS,
    "RemovePodsViolatingTopologySpreadConstraint": POD_FILTER_ARGUMENTS | {"constraints": ["ScheduleAnyway"]},
    "RemovePodsHavingTooManyRestarts": POD_FILTER_ARGUMENTS
    | {"podRestartThreshold": 5, "includingInitContainers": True, "states": ["CrashLoopBackOff"]},
    "PodLifeTime": POD_FILTER_ARGUMENTS
    | {"maxPodLifeTimeSeconds": 0, "states": ["Pending"], "exitCodes": [1], "ownerKinds": {"include": ["Job"]}}
    | {"conditions": [{"type": "Ready", "status": "True", "reason": "R", "minTimeSinceLastTransitionSeconds": 5}]}
    | {"includingInitContainers": True, "includingEphemeralContainers": True},
    "RemoveFailedPods": POD_FILTER_ARGUMENTS
    | {"excludeOwnerKinds": ["Job"], "minPodLifetimeSeconds": 0, "reasons": ["OutOfcpu"], "exitCodes": [137]}
    | {"includingInitContainers": True},
}


def build_profile(**plugins):
    names = [name for name in plugins if name != "DefaultEvictor"]
    return {
        "name": "test",
        "pluginConfig": [{"name": name, "args": args} for name, args in plugins.items()],
        "plugins": {
            "balance": {"enabled": [name for name in names if name in BALANCE_PLUGINS]},
            "deschedule": {
                "enabled": [name for name in names if name not in BALANCE_PLUGINS] or None,
                "disabled": None,
            },
        },
    }


def build_upstream_policy(**plugins):
    return HEADER | {"profiles": [build_profile(**plugins)]}


def build_prometheus_policy(**server):
    return build_upstream_policy(LowNodeUtilization=PROMETHEUS_ARGUMENTS) | {
        "metricsProviders": [{"source": "Prometheus", "prometheus": server}]
    }
