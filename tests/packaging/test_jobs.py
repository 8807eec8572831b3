"""The Jobs' retry policy, and the chart's pre-delete hook."""

import pytest

from rebalancer.cli.commands.cluster import cleanup
from rebalancer.cluster.durations import parse_duration
from rebalancer.cluster.well_known import REBALANCER_LABEL
from rebalancer.errors import InputError, LeaseHeldError, RebalancerError
from tests.support.rendering import (
    MANIFESTS,
    WORKLOAD_KINDS,
    get_container,
    get_workload_spec,
    render_chart,
    render_hooks,
    render_kustomization,
)

HELM_TIMEOUT_SECONDS = 300


def parse_hook_arguments(hooks):
    command, *arguments = get_container(hooks)["args"]
    assert command == cleanup.name
    with cleanup.make_context(command, arguments) as context:
        return context.params


@pytest.mark.parametrize("kind", ["CronJob", "Job"])
def test_job_is_retried_after_a_signal_but_not_after_application_exit_codes(kind):
    for objects in (render_kustomization(MANIFESTS / kind.lower()), render_chart(kind=kind), render_hooks(kind=kind)):
        job = get_workload_spec(objects)
        disruption_rule, exit_code_rule = job["podFailurePolicy"]["rules"]
        assert 0 < job["backoffLimit"] <= 3
        assert (disruption_rule["action"], exit_code_rule["action"]) == ("Count", "FailJob")
        requirement = exit_code_rule["onExitCodes"]
        assert (requirement["containerName"], requirement["operator"]) == (get_container(objects)["name"], "In")
        assert {error.exit_code for error in (RebalancerError, InputError, LeaseHeldError)} <= set(
            requirement["values"]
        )
        assert max(requirement["values"]) < 128


@pytest.mark.parametrize("kind", WORKLOAD_KINDS)
def test_hook_runs_cleanup_with_the_workload_service_account_and_lease(kind):
    values = {
        "kind": kind,
        "serviceAccount": {"name": "mover"},
        "leaseNamespace": "ops",
        "cmdOptions": {"qps": 7, "max-evictions": 3, "dry-run": True},
        "policy": {"strategies": {"RemoveDuplicates": {}}},
        "env": [{"name": "REBALANCER_DRY_RUN", "value": "true"}, {"name": "NO_PROXY", "value": "*"}],
    }
    hooks = render_hooks("tidy", "ops", **values)
    job, container, arguments = get_workload_spec(hooks), get_container(hooks), parse_hook_arguments(hooks)
    assert hooks[0]["metadata"]["annotations"]["helm.sh/hook"] == "pre-delete"
    assert [arguments[name] for name in ("lease", "qps", "wait", "dry_run")] == ["ops/rebalancer", "7", True, False]
    assert job["activeDeadlineSeconds"] < min(HELM_TIMEOUT_SECONDS, parse_duration(arguments["pause_for"]))
    assert [job["template"]["spec"][key] for key in ("serviceAccountName", "restartPolicy")] == ["mover", "Never"]
    assert REBALANCER_LABEL in job["template"]["metadata"]["labels"].items()
    assert container["env"] == values["env"][1:]
    assert not container.keys() & {"livenessProbe", "startupProbe", "volumeMounts"}


def test_hook_keeps_node_constraints_and_drops_inter_pod_constraints():
    affinity = {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": []}}
    values = {"tolerations": [{"operator": "Exists"}], "topologySpreadConstraints": [{"maxSkew": 1}]}
    spec = get_workload_spec(render_hooks(affinity=affinity | {"podAntiAffinity": {}}, **values))["template"]["spec"]
    assert (spec["affinity"], spec["tolerations"]) == (affinity, values["tolerations"])
    assert "topologySpreadConstraints" not in spec


@pytest.mark.parametrize("permission_level", ["evict-only", "dry-run-only"])
def test_hook_is_omitted_without_patch_permission(permission_level):
    assert render_hooks(rights=permission_level) == []
