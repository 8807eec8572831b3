from datetime import datetime

import pytest

from rebalancer.cluster.selectors import parse_selector
from rebalancer.policy.arguments import RemoveDuplicates
from rebalancer.policy.loading import load_policy
from rebalancer.policy.schema import Brakes

MINIMAL_POLICY = "strategies: {RemoveDuplicates: }\n"


def format_low_utilization_policy(arguments):
    return f"strategies: {{LowNodeUtilization: {{{arguments}}}}}\n"


def test_default_policy_enables_duplicates_and_requested_and_measured_utilization():
    loaded = load_policy(None)
    requested, duplicates, spread, measured, pod_limit = [
        arguments for arguments, _ in loaded.policy.list_enabled_strategies()
    ]
    assert (loaded.origin, loaded.is_upstream, loaded.differences, loaded.notes) == ("built-in", False, [], [])
    assert duplicates == RemoveDuplicates()
    assert (requested.usage, requested.target_thresholds) == ("requested", {"cpu": 10, "memory": 10})
    assert (measured.usage, measured.target_thresholds) == ("measured", {"cpu": 15, "memory": 15})
    assert (measured.hot_thresholds, pod_limit.hot_thresholds) == ({"cpu": 85, "memory": 85}, {"pods": 90})
    assert spread.constraints == ("DoNotSchedule", "ScheduleAnyway")
    for strategy_arguments in (requested, measured):
        assert (
            strategy_arguments.use_deviation_thresholds,
            strategy_arguments.thresholds,
            strategy_arguments.floor,
            strategy_arguments.autoscaled_target,
        ) == (
            True,
            {},
            50,
            90,
        )


@pytest.mark.parametrize("threshold_text", ["20", '"20"', "20%", "'20 %'", "20.0", "020"])
def test_equivalent_threshold_notations_parse_to_the_same_value(load_content, threshold_text):
    policy = load_content(format_low_utilization_policy(f"targetThresholds: {{cpu: {threshold_text}}}")).policy
    assert policy.strategies.low_node_utilization.target_thresholds == {"cpu": 20}


def test_null_value_enables_a_strategy_and_is_ignored_for_other_keys(load_content):
    policy = load_content(MINIMAL_POLICY + "pods:\n  allow:\n  minAge:\nlimits:\nprofiles:").policy
    assert policy == load_content("strategies: {RemoveDuplicates: {}}").policy
    assert policy.strategies.list_enabled_strategies() == [RemoveDuplicates()]


def test_string_and_mapping_selectors_are_equivalent(load_content):
    mapping = "{matchLabels: {spot: true, v: 2}, matchExpressions: [{key: zone, operator: NotIn, values: [a, b]}]}"
    assert load_content(MINIMAL_POLICY + f"nodeSelector: {mapping}").policy.node_selector == parse_selector(
        "spot=true,v=2,zone notin (a,b)"
    )


INVALID_POLICIES_BY_MESSAGE = {
    "stratgies: unknown key; did you mean strategies?": "stratgies: {RemoveDuplicates: }",
    "strategies.removeDuplicate: unknown key; did you mean RemoveDuplicates?": "strategies: {removeDuplicate: }",
    "pods.min_age: unknown key; did you mean minAge?": MINIMAL_POLICY + "pods: {min_age: }",
    "nodeSelector.matchLabel: unknown key; did you mean matchLabels?": MINIMAL_POLICY
    + "nodeSelector: {matchLabel: {a: b}}",
    "needs its apiVersion and kind": "strategies: {RemoveDuplicates: {enabled: true}}",
    "strategies: no strategy is on; add `extends: default`": "pods: {allow: [localStorage]}",
    "version 2 needs a newer kube-rebalancer": "version: 2\nnovelty: 1",
    "off when its value is false": "strategies: {RemoveDuplicates: disabled}",
    "wrong order (cpu 20 is under 50)": format_low_utilization_policy(
        "thresholds: {cpu: 50}, targetThresholds: {cpu: 20}"
    ),
    "only one of them has memory": format_low_utilization_policy(
        "thresholds: {cpu: 5}, targetThresholds: {cpu: 20, memory: 20}"
    ),
    "targetThresholds.memroy: unknown resource; did you mean memory?": format_low_utilization_policy(
        "targetThresholds: {memroy: 20}"
    ),
    "targetThresholds.CPU: unknown resource; did you mean cpu?": format_low_utilization_policy(
        "targetThresholds: {CPU: 20}"
    ),
    "nvidia.com/gpu": format_low_utilization_policy("targetThresholds: {gpu: 20}"),
    "cpu: should be a percentage": format_low_utilization_policy("targetThresholds: {cpu: 500m}"),
    "pods: should be a percentage": format_low_utilization_policy("targetThresholds: {pods: 110}"),
    "at least one resource": format_low_utilization_policy("targetThresholds: {}"),
    "floor has no effect": format_low_utilization_policy("targetThresholds: {cpu: 50}, floor: 10"),
    "does not measure a.io/b": format_low_utilization_policy("usage: measured, targetThresholds: {a.io/b: 50}"),
    "prometheus: is required": format_low_utilization_policy(
        "usage: prometheus, query: up, targetThresholds: {MetricResource: 50}"
    ),
    "is required by usage: history": format_low_utilization_policy("usage: history, targetThresholds: {cpu: 50}"),
    "history does not measure a.io/b": format_low_utilization_policy("usage: history, targetThresholds: {a.io/b: 50}"),
    "percentile: should be from 50": MINIMAL_POLICY + "prometheus: {url: 'http://p', history: {percentile: 5}}",
    "window: should be from 10m": MINIMAL_POLICY + "prometheus: {url: 'http://p', history: {window: 1m}}",
    "history.matchLabels": MINIMAL_POLICY + "prometheus: {url: 'http://p', history: {matchLabels: {'a-b': c}}}",
    "pods.minAge: '5' is not a duration": MINIMAL_POLICY + "pods: {minAge: 5}",
    "did you mean localStorage?": MINIMAL_POLICY + "pods: {allow: [localstorage]}",
    "exclude: should be a list": MINIMAL_POLICY + "pods: {namespaces: {exclude: kube-system}}",
    "exclude[0]: should be one exact name": MINIMAL_POLICY + "pods: {namespaces: {exclude: [kube-*]}}",
    "matchLabels.v: put this label value in quotes": MINIMAL_POLICY + "nodeSelector: {matchLabels: {v: 1.30}}",
    "In on a needs values": MINIMAL_POLICY + "nodeSelector: {matchExpressions: [{key: a, operator: In}]}",
    "limits.total: should be a whole number from 0, auto or unlimited": MINIMAL_POLICY + "limits: {total: -1}",
    "limits.perNode: should be a number": MINIMAL_POLICY + "limits: {perNode: true}",
    "limits.perWave: should be greater than or equal to 1": MINIMAL_POLICY + "limits: {perWave: 0}",
    "start: should be a time": MINIMAL_POLICY + "brakes: {windows: [{start: 1320}]}",
    "unknown time zone": MINIMAL_POLICY + "brakes: {windows: [{timeZone: ../Berlin}]}",
    "start must differ from end": MINIMAL_POLICY + "brakes: {windows: [{start: '9:00', end: '09:00'}]}",
    "only over https": MINIMAL_POLICY + "prometheus: {url: 'http://localhost.example', tokenFile: /token}",
    "needs an https url": MINIMAL_POLICY + "prometheus: {url: 'http://localhost', caFile: /ca.crt}",
    "limits.total: an unrendered template (${LIMIT": MINIMAL_POLICY + "limits:\n  total: ${LIMIT}",
}


@pytest.mark.parametrize("expected_message", INVALID_POLICIES_BY_MESSAGE)
def test_invalid_policy_is_rejected_with_exactly_one_error(get_load_error, expected_message):
    _, only_error = get_load_error(INVALID_POLICIES_BY_MESSAGE[expected_message]).splitlines()
    assert expected_message in only_error


def test_all_errors_are_reported_in_one_message(get_load_error):
    message = get_load_error(
        format_low_utilization_policy("thresholds: {cpu: 9}, targetThresholds: {cpu: 1}, pool: x")
        + "moves: {rest: soon}"
    )
    assert [line.split(":")[0].strip() for line in message.splitlines()[1:]] == [
        "strategies.LowNodeUtilization.targetThresholds",
        "strategies.LowNodeUtilization.pool",
        "moves.rest",
    ]


def test_long_error_list_is_truncated(get_load_error):
    assert get_load_error(MINIMAL_POLICY + "".join(f"key{index}: 1\n" for index in range(1000))).endswith(
        "and 950 more"
    )


def test_error_contains_no_password_or_control_character(get_load_error):
    message = get_load_error(MINIMAL_POLICY + 'prometheus: {url: "https://me:hunter2@host"}\n"\\e[2J": 1')
    assert "no user, password" in message
    assert "hunter2" not in message
    assert "\x1b" not in message


@pytest.mark.parametrize("url", ["https://prometheus.example", "http://127.0.0.1:9090", "http://[::1]:9090/prefix"])
def test_token_is_allowed_with_https_or_loopback_url(load_content, url):
    assert (
        load_content(MINIMAL_POLICY + f"prometheus: {{url: '{url}', tokenFile: /token}}").policy.prometheus.url == url
    )


@pytest.mark.parametrize(
    ("text", "expected_note"),
    [
        (MINIMAL_POLICY + "limits: {total: 0}", "nothing will be evicted"),
        (format_low_utilization_policy("targetThresholds: {cpu: 0.8}"), "0.5 is 0.5%"),
        ("pods: {minAge: 1h}\nprofiles: [{name: a, pods: {}, " + MINIMAL_POLICY + "}]", "do not apply to it: minAge"),
    ],
)
def test_likely_misconfiguration_adds_a_note(load_content, text, expected_note):
    (actual_note,) = load_content(text).notes
    assert expected_note in actual_note


@pytest.mark.parametrize(
    ("timestamp", "is_open"),
    [
        ("2027-01-03T21:59+01:00", False),
        ("2027-01-03T22:00+01:00", True),
        ("2027-01-04T05:59+01:00", True),
        ("2027-01-04T06:00+01:00", False),
        ("2027-01-03T05:00+01:00", False),
        ("2027-01-04T23:00+01:00", False),
        ("2027-07-04T22:00+02:00", True),
    ],
)
def test_overnight_window_uses_its_start_day_in_local_time(load_content, timestamp, is_open):
    window = "  - days: [Sunday]\n    start: 22:00\n    end: 6:00\n    timeZone: Europe/Berlin"
    brakes = load_content(MINIMAL_POLICY + "brakes:\n  windows:\n" + window).policy.brakes
    assert brakes.is_within_window(datetime.fromisoformat(timestamp).timestamp()) is is_open


def test_passes_are_allowed_inside_any_window_or_if_none_is_configured():
    brakes = Brakes.model_validate({"windows": [{"end": "01:00"}, {"start": "23:00"}]})
    assert [hour for hour in range(24) if brakes.is_within_window(hour * 3600)] == [0, 23]
    assert Brakes().is_within_window(0)
