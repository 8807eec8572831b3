"""The well-known labels, annotations and taints that this tool and others set on pods and nodes."""

from rebalancer.cluster.api.meta import Labels
from rebalancer.cluster.fixed_addresses import FIXED_ADDRESS_ANNOTATIONS, extract_fixed_addresses

STEERING_TAINT = "kube-rebalancer/steering"
FIELD_MANAGER = "kube-rebalancer"
REBALANCER_LABEL = ("app.kubernetes.io/name", "rebalancer")

HOSTNAME = "kubernetes.io/hostname"
ZONE, REGION = "topology.kubernetes.io/zone", "topology.kubernetes.io/region"
BETA_ZONE, BETA_REGION = "failure-domain.beta.kubernetes.io/zone", "failure-domain.beta.kubernetes.io/region"
CORDON_TAINT = "node.kubernetes.io/unschedulable"

AUTOSCALER_TAINTS = ("ToBeDeletedByClusterAutoscaler", "DeletionCandidateOfClusterAutoscaler")
KARPENTER_TAINT = "karpenter.sh/disrupted"
DEPARTURE_TAINTS = (*AUTOSCALER_TAINTS, KARPENTER_TAINT, "cloud.google.com/impending-node-termination")
TRANSIENT_TAINTS = ("node.kubernetes.io/", "node.cloudprovider.kubernetes.io/", STEERING_TAINT, *DEPARTURE_TAINTS)
"""The key prefixes of taints that describe a node's temporary state, and not what kind of node it is."""
VIRTUAL_NODE_LABELS = {"type": "virtual-kubelet", "eks.amazonaws.com/compute-type": "fargate"}
KARPENTER_LABELS = ("karpenter.sh/nodepool", "karpenter.sh/provisioner-name")

TEMPLATE_HASH, REVISION = "pod-template-hash", "controller-revision-hash"
ROLLOUT_HASH = "rollouts-pod-template-hash"
STATEFUL_POD_LABELS = (REVISION, "statefulset.kubernetes.io/pod-name", "apps.kubernetes.io/pod-index")
"""The labels that a StatefulSet adds to those of its template."""

EVICT = "descheduler.alpha.kubernetes.io/evict"
PREFER_NO_EVICTION = "descheduler.alpha.kubernetes.io/prefer-no-eviction"
SAFE_TO_EVICT = "cluster-autoscaler.kubernetes.io/safe-to-evict"
SAFE_LOCAL_VOLUMES = "cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes"
DO_NOT_DISRUPT = "karpenter.sh/do-not-disrupt"
KARPENTER_OPT_OUTS = (DO_NOT_DISRUPT, "karpenter.sh/do-not-evict", "karpenter.sh/do-not-consolidate")
LIMIT_RANGER = "kubernetes.io/limit-ranger"
"""The annotation of a pod that got requests or limits from a LimitRange."""
GANG_KEYS = (
    "scheduling.x-k8s.io/pod-group",
    "pod-group.scheduling.sigs.k8s.io",
    "pod-group.scheduling.sigs.k8s.io/name",
    "kueue.x-k8s.io/pod-group-name",
    "leaderworkerset.sigs.k8s.io/group-key",
    "gang.scheduling.koordinator.sh/name",
    "yunikorn.apache.org/task-group-name",
)
"""Labels or annotations of pods that are scheduled or restarted together."""
DELETION_COST = "controller.kubernetes.io/pod-deletion-cost"
MIRROR = "kubernetes.io/config.mirror"
ALLOW_DOWNTIME = "kube-rebalancer/allow-downtime"
"""With this annotation, an app's owner lets a drain evict its last replica if that can't surge."""
METHOD = "kube-rebalancer/method"
"""With this annotation, an app's owner chooses how its pods move: `surge` or `evict`."""
REPLACEMENT_TIMEOUT = "kube-rebalancer/replacement-timeout"
"""With this annotation, an app's owner sets how long a new pod may take to be available."""
DETACHED = "kube-rebalancer/detached-from"
"""The annotation of a surge's old pod. It records the ReplicaSet and the label to restore."""
PREVIOUS_DELETION_COST = "kube-rebalancer/deletion-cost-was"
"""The previous deletion cost of a pod whose cost was lowered to roll back a surge. Empty if it had none."""
POD_ANNOTATIONS = (
    EVICT,
    PREFER_NO_EVICTION,
    SAFE_TO_EVICT,
    SAFE_LOCAL_VOLUMES,
    *KARPENTER_OPT_OUTS,
    LIMIT_RANGER,
    *GANG_KEYS,
    DELETION_COST,
    MIRROR,
    ALLOW_DOWNTIME,
    METHOD,
    REPLACEMENT_TIMEOUT,
    *sorted(FIXED_ADDRESS_ANNOTATIONS),
    DETACHED,
    PREVIOUS_DELETION_COST,
)

BUILT_IN_PRIORITIES = {"system-cluster-critical": 2_000_000_000, "system-node-critical": 2_000_001_000}

SELECTED_NODE = "volume.kubernetes.io/selected-node"
BIND_COMPLETED = "pv.kubernetes.io/bind-completed"
SCALE_DOWN_DISABLED = "cluster-autoscaler.kubernetes.io/scale-down-disabled"
NODE_OPT_OUTS = (SCALE_DOWN_DISABLED, *KARPENTER_OPT_OUTS)
"""The annotations of a node that its autoscaler must not remove."""
CONTROL_PLANE_LABELS = ("node-role.kubernetes.io/control-plane", "node-role.kubernetes.io/master")

_RETAINED_ANNOTATIONS = (
    frozenset((*POD_ANNOTATIONS, SELECTED_NODE, BIND_COMPLETED, SCALE_DOWN_DISABLED)) - FIXED_ADDRESS_ANNOTATIONS
)
_EMPTY_ANNOTATIONS: Labels = {}


def filter_annotations(annotations: Labels) -> Labels:
    """Returns the entries of `annotations` that the rebalancer reads.

    Others, such as kubectl's last-applied-configuration, can contain secrets.
    """
    if not annotations:
        return _EMPTY_ANNOTATIONS
    retained = {key: value for key, value in annotations.items() if key in _RETAINED_ANNOTATIONS}
    if address_keys := FIXED_ADDRESS_ANNOTATIONS.intersection(annotations):
        retained |= extract_fixed_addresses({key: annotations[key] for key in sorted(address_keys)})
    return retained or _EMPTY_ANNOTATIONS


_FALSY_VALUES = frozenset(
    ("false", "f", "no", "n", "0", "off", "never", "none", "deny", "denied", "disable", "disabled")
)
_TRUTHY_VALUES = frozenset(("true", "t", "yes", "y", "1", "on"))


def is_falsy(value: str | None) -> bool:
    return normalize_annotation_value(value) in _FALSY_VALUES


def is_truthy(value: str | None) -> bool:
    return normalize_annotation_value(value) in _TRUTHY_VALUES


def normalize_annotation_value(value: str | None) -> str:
    """Returns `value` in lower case, without the spaces and extra quotes that templates leave in it."""
    return (value or "").strip().strip("\"' ").lower()
