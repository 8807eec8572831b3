"""The chart's `policy` value: which preset it extends, and which errors Helm rejects before installation."""

import pytest
import yaml

from rebalancer.errors import InputError
from rebalancer.policy.loading import load_policy
from rebalancer.policy.presets import PRESETS, read_preset
from tests.packaging.chart_schema import VALUES_SCHEMA, render_values_schema
from tests.support.rendering import CHART, IMAGE_FLAG, load_rendered_policy, render_chart, run_program


def load_policy_text(text, directory):
    (directory / "written.yaml").write_text(text)
    return load_policy(directory / "written.yaml").policy


def test_chart_schema_matches_policy_schema():
    assert VALUES_SCHEMA.read_text() == render_values_schema(), "run: python -m tests.packaging.chart_schema"


@pytest.mark.parametrize(
    "text",
    [
        "pods: {allow: [localStorage]}",
        "strategies: {RemoveDuplicates: false}",
        "profiles: []\nbrakes: {windows: [{days: [Monday, TUE], start: '9:00'}]}",
        "version: '1'\nlimits: {total: '5', perNode: }\nmoves: {steering: 'false', rest: 0}\nbrakes:",
        "pods: {namespaces: {exclude: [2024]}, labelSelector: {matchLabels: {canary: true}}, minAge: 1h30m}",
    ],
)
def test_policy_that_enables_no_strategy_extends_the_default_preset(text, tmp_path):
    rendered = load_rendered_policy(render_chart(policy=yaml.safe_load(text)), tmp_path)
    assert rendered.policy == load_policy_text(f"extends: default\n{text}", tmp_path)


@pytest.mark.parametrize(
    "text",
    [
        "strategies: {RemoveDuplicates: }",
        "profiles: [{name: a, strategies: {RemoveDuplicates: {}}}]",
        "extends: conservative",
        "extends: default\nstrategies: {LowNodeUtilization: {floor: 60%}}",
        *(pytest.param(yaml.safe_dump(read_preset(name)), id=name) for name in PRESETS),
    ],
)
def test_policy_with_strategies_or_extends_is_rendered_unchanged(text, tmp_path):
    assert load_rendered_policy(render_chart(policy=yaml.safe_load(text)), tmp_path).policy == load_policy_text(
        text, tmp_path
    )


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("strategies: {RemoveDuplicate: {}}", "RemoveDuplicate"),
        ("strategies: {RemoveDuplicates: {exclude: []}}", "exclude"),
        ("strategies: {LowNodeUtilization: {floor: 60}}", "targetThresholds"),
        ("extends: default\nstrategies: {HighNodeUtilization: {thresholds: {cpu: 120}}}", "cpu"),
        ("extends: default\nprofiles: [{name: a, strategies: {LowNodeUtilization: {}}}]", "targetThresholds"),
        ("extends: default\npods: {allow: [everything]}", "localStorage"),
        ("extends: default\npods: {minAge: 300}", "minAge"),
        ("extends: default\nlimits: {perNode: many}", "perNode"),
        ("strategies: {}", "empty `strategies`"),
        ("extends: careful", "conservative"),
    ],
)
def test_chart_rejects_a_policy_that_the_loader_rejects(text, expected_message, tmp_path):
    with pytest.raises(InputError):
        load_policy_text(text, tmp_path)
    values = yaml.safe_dump({"policy": yaml.safe_load(text)})
    completed_process = run_program("helm", "template", CHART, IMAGE_FLAG, "-f", "-", input=values, check=False)
    assert completed_process.returncode != 0
    assert expected_message in completed_process.stderr
