from pathlib import Path

import pytest

from rebalancer.errors import InputError
from rebalancer.policy.export import to_yaml
from rebalancer.policy.loading import load_policy
from rebalancer.policy.presets import PRESETS

PUBLISHED_POLICY_PATHS = sorted(Path(__file__).parents[2].glob("policies/*.yaml"))
EXTENDS_DEFAULT = "extends: default\n"


def get_strategy_names(policy):
    return [type(arguments).__name__ for arguments, _ in policy.list_enabled_strategies()]


def test_the_presets_are_the_published_policies():
    assert set(PRESETS) == {path.stem for path in PUBLISHED_POLICY_PATHS}


@pytest.mark.parametrize("path", PUBLISHED_POLICY_PATHS, ids=lambda path: path.stem)
def test_preset_loads_identically_by_path_name_and_extends(load_content, path):
    assert (
        load_policy(path).policy == load_policy(Path(path.stem)).policy == load_content(f"extends: {path.stem}").policy
    )


def test_file_shadows_a_preset_of_the_same_name_but_a_directory_does_not(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("default").write_text("strategies: {RemoveFailedPods: }")
    Path("housekeeping").mkdir()
    assert get_strategy_names(load_policy(Path("default")).policy) == ["RemoveFailedPods"]
    assert load_policy(Path("housekeeping")).origin == "preset housekeeping"


def test_unknown_policy_name_error_lists_the_presets():
    with pytest.raises(InputError, match=r"No such file or preset.*bin-packing"):
        load_policy(Path("binpacking"))


def test_overridden_setting_applies_to_every_strategy_of_the_preset(load_content):
    loaded = load_content(EXTENDS_DEFAULT + "pods: {allow: [localStorage]}")
    assert [(arguments, pods.allow) for arguments, pods in loaded.policy.list_enabled_strategies()] == [
        (arguments, ("localStorage",)) for arguments, _ in load_policy(None).policy.list_enabled_strategies()
    ]
    assert loaded.notes == []


def test_mappings_merge_and_lists_replace(load_content):
    policy = load_content(
        "extends: conservative\nstrategies: {LowNodeUtilization: {targetThresholds: {cpu: 70}}}\n"
        "pods: {protect: [withClaims]}\nbrakes: {windows: []}"
    ).policy
    assert policy.strategies.low_node_utilization.target_thresholds == {"cpu": 70, "memory": 85}
    assert (policy.pods.protect, policy.pods.min_age, policy.brakes.windows) == (("withClaims",), 3600, ())
    assert load_content(to_yaml(policy)).policy == policy


def test_null_value_keeps_the_preset_value(load_content):
    policy = load_content(
        "extends: conservative\nstrategies:\n  LowNodeUtilization:\npods:\n  protect:\nlimits:"
    ).policy
    assert policy == load_policy(Path("conservative")).policy


def test_false_also_disables_a_strategy_in_inherited_profiles(load_content):
    loaded = load_content(EXTENDS_DEFAULT + "strategies: {LowNodeUtilization: false, RemoveFailedPods: }")
    expected_names = ["RemoveDuplicates", "RemovePodsViolatingTopologySpreadConstraint", "RemoveFailedPods"]
    assert (get_strategy_names(loaded.policy), loaded.notes) == (expected_names, [])


def test_false_does_not_disable_a_strategy_in_an_explicit_profile(load_content):
    profile = "profiles: [{name: a, strategies: {RemoveDuplicates: , PodLifeTime: false}}]"
    policy = load_content(EXTENDS_DEFAULT + "strategies: {RemoveDuplicates: false}\n" + profile).policy
    assert get_strategy_names(policy) == [
        "LowNodeUtilization",
        "RemovePodsViolatingTopologySpreadConstraint",
        "RemoveDuplicates",
    ]


def test_absolute_thresholds_drop_the_inherited_floor(load_content):
    changes = "{useDeviationThresholds: false, targetThresholds: {cpu: 70, memory: 70}}"
    assert (
        load_content(EXTENDS_DEFAULT + f"strategies: {{LowNodeUtilization: {changes}}}")
        .policy.list_enabled_strategies()[0][0]
        .floor
        == 0
    )


def test_overridden_strategy_adds_notes_on_inherited_arguments_and_unaffected_profiles(load_content):
    profile_note, pod_limit_note, deviation_note = load_content(
        EXTENDS_DEFAULT + "strategies: {LowNodeUtilization: {targetThresholds: {cpu: 70}}}"
    ).notes
    assert "the profile `measured`" in profile_note
    assert "the profile `pod-limit`" in pod_limit_note
    assert "points from the pool's mean" in deviation_note


def test_a_policy_that_only_extends_is_found_in_a_config_map(load_content):
    data = {"policy.yaml": "extends: housekeeping", "tsconfig.json": '{"extends": "base", "files": []}'}
    assert load_content({"kind": "ConfigMap", "data": data}).policy == load_policy(Path("housekeeping")).policy


def test_the_conservative_preset_only_evicts():
    moves = load_policy(Path("conservative")).policy.moves
    assert (moves.steering, moves.surge) == (False, False)


INVALID_POLICIES_BY_MESSAGE = {
    "did you mean bin-packing?": "extends: binpacking\nstrategies: {LowNodeUtilization: {floor: 1}}",
    "extends: should be 'default'": "extends: [default]",
    "strategies.RemoveDuplicate: unknown key": EXTENDS_DEFAULT + "strategies: {RemoveDuplicate: false}",
    "off when its value is false": EXTENDS_DEFAULT + "strategies: {RemoveDuplicates: {enabled: false}}",
    "no strategy is on; name one": "extends: bin-packing\nstrategies: {HighNodeUtilization: false}",
    "profiles[0].name: is required": EXTENDS_DEFAULT + "profiles: [{strategies: {}}]",
    "strategies: should be a mapping": EXTENDS_DEFAULT + "strategies: [RemoveDuplicates]",
    "limit: unknown key; did you mean limits?": EXTENDS_DEFAULT + "limit:",
}


@pytest.mark.parametrize("expected_message", INVALID_POLICIES_BY_MESSAGE)
def test_invalid_override_is_rejected_with_its_key_path(get_load_error, expected_message):
    _, only_error = get_load_error(INVALID_POLICIES_BY_MESSAGE[expected_message]).splitlines()
    assert expected_message in only_error
