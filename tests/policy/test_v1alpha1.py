import pytest

from tests.support.v1alpha1_policies import HEADER, NATIVE_POLICY, V1ALPHA1_BODY


def format_single_strategy_policy(name, params):
    return HEADER + f"strategies: {{{name}: {{enabled: true, params: {{{params}}}}}}}"


def test_v1alpha1_policy_equals_its_native_equivalent(load_content):
    loaded = load_content(HEADER + V1ALPHA1_BODY)
    assert loaded.policy == load_content(NATIVE_POLICY).policy
    assert loaded.notes == []


def test_priority_threshold_applies_per_strategy(load_content):
    strategies = """strategies:
      RemoveDuplicates: {enabled: true, params: {thresholdPriority: 10}}
      RemoveFailedPods: {enabled: true, params: {thresholdPriorityClassName: high}}
      RemovePodsViolatingNodeTaints: {enabled: true}"""
    assert [pods.priority_below for _, pods in load_content(HEADER + strategies).policy.list_enabled_strategies()] == [
        10,
        "high",
        None,
    ]


def test_parameter_of_another_strategy_adds_a_note(load_content):
    (note,) = load_content(format_single_strategy_policy("RemoveDuplicates", "includeSoftConstraints: true")).notes
    assert note.startswith("strategies.RemoveDuplicates.params.includeSoftConstraints: has no effect")


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        (format_single_strategy_policy("Custom", ""), "strategies.Custom: unknown plugin 'Custom'"),
        (
            format_single_strategy_policy("RemoveDuplicates", "nodefit: true"),
            "params.nodefit: unknown key; did you mean nodeFit?",
        ),
        (
            format_single_strategy_policy("RemoveDuplicates", "namespaces: {exclude: a}"),
            "params.namespaces.exclude: should be a list",
        ),
        (
            format_single_strategy_policy("PodLifeTime", "podLifeTime: {podStatusPhases: [Up]}"),
            "params.podLifeTime.podStatusPhases[0]: should",
        ),
        (
            format_single_strategy_policy("HighNodeUtilization", ""),
            "params.nodeResourceUtilizationThresholds.thresholds: is required",
        ),
        (
            format_single_strategy_policy("RemoveDuplicates", "thresholdPriority: 1, thresholdPriorityClassName: a"),
            "by name or by value",
        ),
    ],
)
def test_errors_use_v1alpha1_key_paths(get_load_error, text, expected_message):
    assert expected_message in get_load_error(text)


def test_partial_helm_values_add_a_note_listing_omitted_chart_strategies(load_content):
    strategies = {"RemoveDuplicates": {"enabled": True}, "LowNodeUtilization": {"enabled": False}}
    loaded = load_content({"deschedulerPolicy": {"strategies": strategies}})
    assert len(loaded.policy.list_enabled_strategies()) == 1
    assert "RemovePodsViolatingNodeTaints" in loaded.notes[0]
    assert "LowNodeUtilization" not in loaded.notes[0]


def test_a_null_in_helm_values_removes_a_threshold(load_content):
    params = {"nodeResourceUtilizationThresholds": {"thresholds": {"cpu": 5, "pods": None}}}
    values = {"deschedulerPolicy": {"strategies": {"HighNodeUtilization": {"enabled": True, "params": params}}}}
    assert load_content(values).policy.strategies.high_node_utilization.thresholds == {"cpu": 5}
