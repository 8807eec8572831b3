import contextlib
import copy
import json

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from rebalancer.errors import InputError
from rebalancer.policy.export import to_yaml
from tests.support.v1alpha1_policies import HEADER, NATIVE_POLICY, V1ALPHA1_BODY
from tests.support.v1alpha2_policies import (
    EVERY_ARGUMENT,
    LOW_UTILIZATION_ARGUMENTS,
    build_prometheus_policy,
    build_upstream_policy,
)

UNWRAPPED_POLICY = build_upstream_policy(LowNodeUtilization=LOW_UTILIZATION_ARGUMENTS)
HELM_VALUES = {"kind": "Deployment", "deschedulerPolicy": {"profiles": UNWRAPPED_POLICY["profiles"]}}


def build_config_map(text, **extra_fields):
    return {"apiVersion": "v1", "kind": "ConfigMap", "data": {"policy.yaml": text}, **extra_fields}


def build_argo_application(**helm):
    source = {"source": {"helm": helm}}
    return {"kind": "Application", "spec": source, "status": {"history": [source]}}


POLICY_CONFIG_MAP = build_config_map(yaml.dump(UNWRAPPED_POLICY))
LAST_APPLIED_METADATA = {
    "annotations": {"kubectl.kubernetes.io/last-applied-configuration": json.dumps(POLICY_CONFIG_MAP)}
}
WRAPPED_POLICIES = {
    "a ConfigMap": POLICY_CONFIG_MAP,
    "a ConfigMap of JSON": build_config_map(json.dumps(UNWRAPPED_POLICY)),
    "kubectl's list": {"kind": "List", "items": [POLICY_CONFIG_MAP | {"metadata": LAST_APPLIED_METADATA}]},
    "several documents": yaml.dump_all(
        [{"kind": "Namespace"}, None, POLICY_CONFIG_MAP, build_config_map("profiles: [{{ dev }}]")]
    ),
    "Helm values": HELM_VALUES,
    "a subchart's values": {"descheduler": HELM_VALUES},
    "a HelmRelease": {"kind": "HelmRelease", "spec": {"values": HELM_VALUES}},
    "an Application's text": build_argo_application(values=yaml.dump(HELM_VALUES)),
    "an Application's object": build_argo_application(valuesObject=HELM_VALUES),
    "values in a ConfigMap": build_config_map(yaml.dump(HELM_VALUES)),
}


@pytest.mark.parametrize("wrapper", WRAPPED_POLICIES)
def test_policy_loads_identically_from_every_wrapper(load_content, wrapper):
    loaded = load_content(WRAPPED_POLICIES[wrapper])
    assert loaded.policy == load_content(UNWRAPPED_POLICY).policy
    assert loaded.notes[0].startswith("Only the policy at ")


def test_a_native_policy_is_found_in_a_config_map(load_content):
    native = "profiles:\n- name: a\n  strategies:\n    RemoveDuplicates:\n"
    assert load_content(build_config_map(native)).policy == load_content(native).policy


def test_file_with_two_policies_is_rejected_with_both_locations(get_load_error):
    message = get_load_error(yaml.dump_all([UNWRAPPED_POLICY, {"sub": HELM_VALUES}]))
    assert "2 policies (document 1; document 2 at sub.deschedulerPolicy)" in message


def test_malformed_policy_is_not_skipped_in_favor_of_a_valid_one(get_load_error):
    message = get_load_error(
        yaml.dump_all([UNWRAPPED_POLICY, build_config_map(yaml.dump(UNWRAPPED_POLICY) + "kind: again")])
    )
    assert "in the text of data['policy.yaml']" in message
    assert "duplicate key 'kind'" in message


def test_error_path_includes_the_wrapper_path(get_load_error):
    release = {"spec": {"values": {"deschedulerPolicy": {"nodeSelector": "{{ .Values.pool }}"}}}}
    assert "spec.values.deschedulerPolicy.nodeSelector: an unrendered template ({{ .Values.pool" in get_load_error(
        release
    )


def test_helm_values_that_depend_on_chart_default_profiles_are_rejected(get_load_error):
    assert "chart's default profiles" in get_load_error({"deschedulerPolicy": {"maxNoOfPodsToEvictPerNode": 1}})


def test_dry_run_in_helm_values_adds_a_note(load_content):
    assert "unless you pass --dry-run" in load_content(HELM_VALUES | {"cmdOptions": {"dry-run": None}}).notes[0]


@pytest.mark.parametrize("text", ["hunter2", "hunter2: x", "- hunter2", "kind: Config\nusers: [{token: hunter2}]"])
def test_non_policy_file_is_rejected_without_leaking_content(get_load_error, text):
    message = get_load_error(text)
    assert "contains no policy" in message
    assert "hunter2" not in message


KOORDINATOR = {"apiVersion": "descheduler/v1alpha2", "kind": "DeschedulerConfiguration", "profiles": [{"name": "a"}]}
OPENSHIFT = {"apiVersion": "operator.openshift.io/v1", "kind": "KubeDescheduler", "spec": {"profiles": ["A"]}}
UNSUPPORTED_FILES_BY_MESSAGE = {
    "an OpenShift KubeDescheduler": {"kind": "List", "items": [OPENSHIFT]},
    "Koordinator's": KOORDINATOR,
    "koord-descheduler": build_config_map(yaml.dump(KOORDINATOR)),
    "kube-scheduler's configuration": {"kind": "KubeSchedulerConfiguration", "profiles": []},
    "It is Terraform code": 'resource "helm_release" "it" {\n  name = "descheduler"\n}\n',
    "Terraform code: give": "locals {\n  values = <<-EOT\n    deschedulerPolicy:\n      profiles: []\n  EOT\n}\n",
    "such as Terraform or Nix": "{\n  deschedulerPolicy.profiles = [];\n}\n",
    "Line 2 contains an unrendered template (%{~ if ...) for Terraform": "deschedulerPolicy:\n%{~ if on ~}\n  a: 1\n",
    "(${limit ...) for Terraform, Flux": "deschedulerPolicy:\n  maxNoOfPodsToEvictTotal: ${limit}",
    "Line 3 contains an unrendered template ({{ .Values.cpu": "# As {{ this }}\na: 1\ncpu: {{ .Values.cpu }}",
    "Line 1 contains an unrendered template ({{- if": "{{- if .Values.on }}\na: 1\n{{- end }}",
    "for Jinja": build_config_map("kind: DeschedulerPolicy\n{% if on %}\nprofiles: []\n{% endif %}"),
}


@pytest.mark.parametrize("expected_message", UNSUPPORTED_FILES_BY_MESSAGE)
def test_error_identifies_templates_and_third_party_file_types(get_load_error, expected_message):
    assert expected_message in get_load_error(UNSUPPORTED_FILES_BY_MESSAGE[expected_message])


def test_policy_is_found_among_third_party_documents(load_content):
    assert (
        load_content(yaml.dump_all([OPENSHIFT, KOORDINATOR, POLICY_CONFIG_MAP])).policy
        == load_content(UNWRAPPED_POLICY).policy
    )


def test_a_file_of_comments_is_empty(get_load_error):
    assert "is empty" in get_load_error("# nothing yet\n---\n")


def test_embedded_file_depth_is_limited(get_load_error):
    content = UNWRAPPED_POLICY
    for _ in range(5):
        content = build_config_map(json.dumps(content))
    assert "4 embedded files" in get_load_error(content)


def iter_parent_key_pairs(value):
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from iter_parent_key_pairs(value[key])


VALID_DOCUMENTS = [
    build_upstream_policy(
        DefaultEvictor={"priorityThreshold": {"value": 1}, "podProtections": {"config": {}}}, **EVERY_ARGUMENT
    ),
    build_prometheus_policy(url="https://p.example", authToken={"secretReference": {"namespace": "a", "name": "b"}}),
    yaml.safe_load(HEADER + V1ALPHA1_BODY),
    yaml.safe_load(NATIVE_POLICY),
    HELM_VALUES,
]
INVALID_VALUES = [
    None,
    True,
    0,
    -1,
    1.5,
    10**29,
    "",
    "x",
    "\x1b",
    [],
    [None],
    [[]],
    ["x"],
    {},
    {"x": None},
    {"": {}},
    [{}],
]


@settings(max_examples=500)
@given(st.sampled_from(VALID_DOCUMENTS).map(copy.deepcopy), st.sampled_from(INVALID_VALUES), st.data())
def test_policy_with_one_corrupted_value_is_rejected_or_round_trips(load_content, content, invalid_value, data):
    parent, key = data.draw(st.sampled_from(list(iter_parent_key_pairs(content))))
    parent[key] = invalid_value
    policy = None
    with contextlib.suppress(InputError):
        policy = load_content(content).policy
    assert policy is None or load_content(to_yaml(policy)).policy == policy
