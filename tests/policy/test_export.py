import json
import re
from pathlib import Path
from typing import get_args

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rebalancer.cluster.selectors import format_selector
from rebalancer.policy.export import build_json_schema, to_yaml
from rebalancer.policy.loading import load_policy
from rebalancer.policy.schema import HoldExemption, Policy
from tests.support.selectors import selectors
from tests.support.v1alpha2_policies import EVERY_ARGUMENT

ROOT = Path(__file__).parents[2]


def build_optional_dict_strategy(**optional):
    return st.fixed_dictionaries({}, optional=optional)


counts, percents = st.integers(0, 100), st.floats(0, 100).map(abs)
names = st.lists(st.sampled_from(["a", "no", "null", "1e3", "010", "2024", "1.30", "2027-01-02"]), max_size=3)
texts = st.text(st.characters(exclude_characters="{", exclude_categories=["Cs"]))
durations = st.integers(0, 10**9).map("{}ms".format)
pods = build_optional_dict_strategy(
    namespaces=build_optional_dict_strategy(include=names, exclude=names),
    labelSelector=selectors.map(format_selector),
    priorityBelow=st.integers(-10, 10) | st.just("high"),
    minAge=durations,
    allow=st.lists(st.sampled_from(get_args(HoldExemption)), max_size=3),
)
low_utilization_arguments = st.fixed_dictionaries(
    {"targetThresholds": st.dictionaries(st.sampled_from(["cpu", "a.io/b"]), percents, min_size=1)},
    optional={"pools": st.sampled_from(["auto", "none"]) | names, "autoscaledTarget": percents},
)
strategies = st.one_of(
    st.fixed_dictionaries(
        {"LowNodeUtilization": low_utilization_arguments}, optional={"MakeRoomForPendingPods": st.none()}
    ),
    st.fixed_dictionaries(
        {
            "RemoveFailedPods": build_optional_dict_strategy(
                reasons=st.lists(texts), minPodLifetimeSeconds=st.none() | counts
            )
        }
    ),
    st.just(EVERY_ARGUMENT),
)
policies = st.fixed_dictionaries(
    {"strategies": strategies},
    optional={
        "pods": pods,
        "profiles": st.lists(
            st.fixed_dictionaries({"name": texts, "strategies": strategies, "pods": st.none() | pods})
        ),
        "limits": build_optional_dict_strategy(total=counts | st.sampled_from(["auto", "unlimited"]), perNode=counts),
        "moves": build_optional_dict_strategy(steering=st.booleans(), rest=durations, gracePeriodSeconds=counts),
        "scheduler": build_optional_dict_strategy(names=names, percentageOfNodesToScore=counts),
        "prometheus": st.just({"url": "https://p.example", "tokenSecret": {"namespace": "a", "name": "b"}}),
        "brakes": build_optional_dict_strategy(
            windows=st.lists(
                build_optional_dict_strategy(start=st.just("22:00"), end=st.just("6:00"), days=st.just(["mon"]))
            )
        ),
    },
).map(Policy.model_validate)


@given(policies)
def test_exported_yaml_round_trips(load_content, policy):
    assert load_content(to_yaml(policy)).policy == policy


def test_exported_yaml_omits_defaults(load_content):
    policy = load_content("strategies: {RemoveDuplicates: }\npods: {minAge: 300s}\nmoves: {rest: 90m}").policy
    assert to_yaml(policy) == "version: 1\nstrategies:\n  RemoveDuplicates: {}\nmoves:\n  rest: 1h30m\n"


def test_the_published_schema_is_current():
    published = json.loads((ROOT / "policies/schema.json").read_text())
    assert published == build_json_schema(), "run: python -m rebalancer.policy.export > policies/schema.json"


@pytest.mark.parametrize("path", sorted(ROOT.glob("policies/*.yaml")), ids=lambda path: path.name)
def test_each_preset_loads_without_notes(path):
    loaded = load_policy(path)
    assert loaded.policy.list_enabled_strategies()
    assert loaded.notes == []


def test_policy_reference_documents_every_key_and_allow_value():
    schema = build_json_schema()
    keys = {key for section in [schema, *schema["$defs"].values()] for key in section["properties"]}
    documented_tokens = set(re.findall(r"\w+", (ROOT / "docs/policy.md").read_text()))
    assert {*keys, *get_args(HoldExemption)} - documented_tokens == set()


def test_each_example_in_the_reference_loads(load_content):
    examples = re.findall(r"```yaml\n(.*?)```", (ROOT / "docs/policy.md").read_text(), re.S)
    assert examples
    assert all(load_content(example).policy.list_enabled_strategies() for example in examples)
