"""Opt-out annotations on a pod, its workload or its namespace, in every spelling."""

import pytest

from rebalancer.cluster.well_known import DO_NOT_DISRUPT, EVICT, KARPENTER_OPT_OUTS, PREFER_NO_EVICTION, SAFE_TO_EVICT
from rebalancer.sandbox.objects import build_manifest
from tests.support.planner.eligibility import MOVED, OPT_IN, build_volume_fields, get_outcome

FALSY_VALUES = ["false", "False", "no", "NO", "n", "0", "off", "never", "disabled", " false\n", '"false"']
OPT_OUTS = [
    {PREFER_NO_EVICTION: ""},
    *({SAFE_TO_EVICT: value} for value in ("false", "No", "on-completion")),
    *({key: value} for key in KARPENTER_OPT_OUTS for value in ("true", "1")),
]


def annotate_workload(annotations, name="web"):
    return {"edits": {name: {"metadata": {"annotations": annotations}}}}


def annotate_namespace(annotations):
    return {"objects": [build_manifest("v1", "Namespace", "default", metadata={"annotations": annotations})]}


@pytest.mark.parametrize("value", FALSY_VALUES)
def test_any_falsy_evict_annotation_opts_out(value):
    assert get_outcome(annotations={EVICT: value}) == "annotation"


@pytest.mark.parametrize("value", ["", "true", "yes", "please"])
def test_any_other_evict_annotation_opts_in(value):
    assert get_outcome(annotations={EVICT: value}, **build_volume_fields(emptyDir={})) == MOVED


@pytest.mark.parametrize("annotate", [annotate_workload, annotate_namespace])
@pytest.mark.parametrize("kind", ["Deployment", "ReplicaSet", "ReplicationController", "StatefulSet"])
def test_an_inherited_opt_out_overrides_the_pods_opt_in(annotate, kind):
    assert get_outcome(kind=kind, annotations=OPT_IN, **annotate({EVICT: "no"})) == "annotation"


@pytest.mark.parametrize("annotate", [annotate_workload, annotate_namespace])
def test_only_a_pod_can_opt_in(annotate):
    assert get_outcome(**annotate(OPT_IN), **build_volume_fields(emptyDir={})) == "local-storage"


@pytest.mark.parametrize("annotations", OPT_OUTS)
def test_other_opt_outs_apply_at_any_level_unless_the_pod_opts_in(annotations):
    for fields in ({"annotations": annotations}, annotate_workload(annotations), annotate_namespace(annotations)):
        assert get_outcome(**fields) == "annotation"
    assert get_outcome(annotations=annotations | OPT_IN) == MOVED


def test_a_disabled_opt_out_holds_no_pod():
    assert get_outcome(annotations={DO_NOT_DISRUPT: "false", SAFE_TO_EVICT: "true"}) == MOVED


def test_a_stale_annotation_on_a_replica_set_holds_no_pod():
    assert get_outcome(**annotate_workload({EVICT: "false"}, "web-set")) == MOVED
