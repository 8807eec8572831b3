"""The annotations with which a pod, its workload or its namespace opts out of eviction, or selects a method."""

from collections.abc import Iterator
from contextlib import suppress

from rebalancer.cluster import well_known
from rebalancer.cluster.api.core import Namespace
from rebalancer.cluster.api.meta import Labels
from rebalancer.cluster.durations import parse_duration
from rebalancer.cluster.owners import list_owners
from rebalancer.cluster.pod import Pod, PodClass
from rebalancer.cluster.snapshot import Snapshot
from rebalancer.cluster.startup import get_timeout_annotation, parse_timeout_annotation
from rebalancer.cluster.well_known import is_falsy, is_truthy, normalize_annotation_value
from rebalancer.errors import InputError
from rebalancer.holds import Hold, HoldReason, Setting
from rebalancer.moves.move import Method
from rebalancer.policy.schema import PodRules
from rebalancer.strategies.framework.cluster_state import ClusterState

_METHODS_BY_NAME = {method.value: method for method in Method}


def has_evict_annotation(pod: Pod) -> bool:
    """Returns whether the evict annotation of `pod` opts in to eviction.

    As upstream, any value does, except a falsy one.
    """
    return well_known.EVICT in pod.annotations and not is_falsy(pod.annotations[well_known.EVICT])


def iter_opt_out_holds(snapshot: Snapshot, pod: Pod, rules: PodRules) -> Iterator[Hold]:
    """Yields the holds that annotations put on `pod`.

    The pod's own evict annotation overrides all of them, except a falsy evict annotation and an invalid value.
    """
    if (value := _get_method_annotation(snapshot, pod)) is not None and not _parse_method(value):
        detail = f'the annotation {well_known.METHOD} of the pod or its workload has the invalid value "{value[:40]}"'
        yield Hold(HoldReason.ANNOTATION, f"{detail}; set it to {' or '.join(Method)}, or remove it")
    if (value := get_timeout_annotation(snapshot, pod)) is not None and not parse_timeout_annotation(value):
        detail = f"the annotation {well_known.REPLACEMENT_TIMEOUT} of the pod or its workload has the invalid value"
        yield Hold(HoldReason.ANNOTATION, f'{detail} "{value[:40]}"; set it to a duration such as 10m, or remove it')
    for subject, annotations in [("it", pod.annotations), *_iter_inherited_annotations(snapshot, pod.pod_class)]:
        if not annotations:
            continue
        if is_falsy(annotations.get(well_known.EVICT)):
            yield _build_annotation_hold(subject, well_known.EVICT, annotations)
        if has_evict_annotation(pod):
            continue
        if well_known.PREFER_NO_EVICTION in annotations and "preferNoEviction" not in rules.allow:
            hold = _build_annotation_hold(
                subject, well_known.PREFER_NO_EVICTION, annotations, ", or add preferNoEviction to pods.allow,"
            )
            yield hold._replace(settings=(Setting.PREFER_NO_EVICTION,))
        if pod.is_live:
            for key in _iter_autoscaler_opt_out_keys(annotations, snapshot.now - pod.started_at):
                yield _build_annotation_hold(
                    subject, key, annotations, f', or give the pod {well_known.EVICT}: "true",'
                )


def get_requested_method(cluster: ClusterState, pod: Pod) -> Method | None:
    """Returns the method that the annotation of `pod`, or else of its workload, names."""
    value = _get_method_annotation(cluster.snapshot, pod)
    return None if value is None else _parse_method(value)


def build_surge_only_hold(surge_hold: Hold | None) -> Hold:
    """Returns the hold of a pod that requests `surge`. `surge_hold` is the reason that it can't surge, if known."""
    detail = f"the annotation {well_known.METHOD}: surge forbids evicting it first"
    if surge_hold is None:
        return Hold(HoldReason.ANNOTATION, detail)
    if surge_hold.code is HoldReason.DISRUPTION_BUDGET:  # Removing the annotation would not remove this hold.
        return surge_hold
    detail += f", and it can't surge because {surge_hold.detail}; change that, or remove the annotation"
    return Hold(HoldReason.ANNOTATION, detail, surge_hold.settings)


def _get_method_annotation(snapshot: Snapshot, pod: Pod) -> str | None:
    if well_known.METHOD in pod.annotations:
        return pod.annotations[well_known.METHOD]
    owners = list_owners(snapshot, pod.pod_class)
    return owners[-1].metadata.annotations.get(well_known.METHOD) if owners else None


def _parse_method(value: str) -> Method | None:
    return _METHODS_BY_NAME.get(normalize_annotation_value(value))


def has_inherited_annotations(cluster: ClusterState, pod_class: PodClass) -> bool:
    """Returns whether the workload or the namespace of `pod_class` has any annotation that this tool reads."""
    return any(annotations for _, annotations in _iter_inherited_annotations(cluster.snapshot, pod_class))


def _iter_inherited_annotations(snapshot: Snapshot, pod_class: PodClass) -> Iterator[tuple[str, Labels]]:
    # Only the topmost owner, since a ReplicaSet keeps its copy of an annotation that was removed from its Deployment.
    for workload in list_owners(snapshot, pod_class)[-1:]:
        yield f"its {type(workload).__name__}", workload.metadata.annotations
    if namespace := snapshot.get_object(Namespace, pod_class.namespace):
        yield "its namespace", namespace.metadata.annotations


def _iter_autoscaler_opt_out_keys(annotations: Labels, age_seconds: float) -> Iterator[str]:
    safe_to_evict = annotations.get(well_known.SAFE_TO_EVICT, "")
    if is_falsy(safe_to_evict) or safe_to_evict.strip().lower() == "on-completion":
        yield well_known.SAFE_TO_EVICT
    for key in well_known.KARPENTER_OPT_OUTS:
        if key in annotations and _forbids_disruption(annotations[key], age_seconds):
            yield key


def _forbids_disruption(value: str, age_seconds: float) -> bool:
    """Returns whether `value` of Karpenter's annotation protects a pod that started `age_seconds` ago.

    `value` may be a duration, measured from the pod's start.
    """
    if not is_truthy(value):
        with suppress(InputError):
            return age_seconds < parse_duration(value)
    return not is_falsy(value)


def _build_annotation_hold(subject: str, key: str, annotations: Labels, alternative: str = "") -> Hold:
    return Hold(
        HoldReason.ANNOTATION,
        f'{subject} has the annotation {key}: "{annotations[key][:40]}"; remove that{alternative} to let it move',
    )
