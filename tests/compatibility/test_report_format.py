"""The JSON output keeps its version 1 field names, types and enumerated values. Message text may change."""

import json

import pytest

from rebalancer.holds import HoldReason, Setting
from rebalancer.report.schema.explanation import Explanation
from rebalancer.report.schema.result import Result
from rebalancer.report.schema.status import Status
from tests.support.documents import (
    assert_contains,
    assert_has_fields,
    decode_and_encode,
    load_json_fixture,
    read_fixture,
)

ENUMERATIONS = load_json_fixture("enumerations.json")
PASS_COMMANDS = {
    "dry-run": "--dry-run",
    "all-strategies": "--dry-run --policy policies/all-strategies.yaml",
    "make-room": "--dry-run --policy policies/make-room.yaml",
    "bin-packing": "--dry-run --policy bin-packing",
    "remedies": "--dry-run --policy conservative",
    "drain": "drain n1 --dry-run",
    "what-if": "--dry-run --without-node n1 --without-node n2 --without-node n4",
}
REPORT_TYPES = dict.fromkeys([*PASS_COMMANDS, "live"], Result) | {"explain": Explanation, "status": Status}


def load_report(name):
    """Returns the report fixture `name` without `verdict`, which is computed on output and is not a struct field."""
    return {key: value for key, value in load_json_fixture(f"reports/{name}.json").items() if key != "verdict"}


def get_strategy_names(report):
    return {row["strategy"] for row in report["moves"] + report["held"]}


def set_field(document, path, value):
    """Sets the field at the dotted `path`, in the first item of each list on that path."""
    *parent_keys, last_key = path.split(".")
    for key in parent_keys:
        document = document[key][0] if isinstance(document[key], list) else document[key]
    document[last_key] = value


@pytest.mark.parametrize("name", PASS_COMMANDS)
def test_pass_prints_every_field_and_strategy_name(run_cli, name):
    report = run_cli(*PASS_COMMANDS[name].split(), "--snapshot", "cluster.json", "-o", "json").json
    expected = load_json_fixture(f"reports/{name}.json")
    assert_has_fields(report, expected)
    assert_contains(report, {key: expected[key] for key in ("version", "cluster", "job", "dryRun", "startedAt")})
    assert get_strategy_names(report) >= get_strategy_names(expected)


def test_explain_prints_every_field_and_plugin_name(run_cli):
    explanation = run_cli("explain", "web-0", "frozen-0", "--snapshot", "cluster.json", "-o", "json").json
    assert_has_fields(explanation, load_report("explain"))


def test_json_log_has_every_field(run_cli):
    last_line = run_cli("--dry-run", "--snapshot", "cluster.json", "--log-format", "json").stderr.splitlines()[-1]
    assert_has_fields(json.loads(last_line), json.loads(read_fixture("log.jsonl")))


@pytest.mark.parametrize("name", REPORT_TYPES)
def test_round_trip_preserves_every_field(name):
    report = load_report(name)
    assert_contains(decode_and_encode(report, REPORT_TYPES[name]), report)


@pytest.mark.parametrize(("name", "section"), [("dry-run", "report"), ("explain", "explain")])
def test_round_trip_preserves_every_enumerated_value(name, section):
    for path, values in ENUMERATIONS[section].items():
        for value in values:
            report = load_report(name)
            set_field(report, path, value)
            assert_contains(decode_and_encode(report, REPORT_TYPES[name]), report)


def test_hold_code_values_are_unchanged():
    assert set(ENUMERATIONS["holdCodes"]) <= {member.value for member in HoldReason}


def test_hold_setting_values_are_unchanged():
    # This is still a valid policy setting, but holds now suggest a `pods.scratchVolumes` entry instead.
    unreported_settings = {"pods.allow=localStorage"}
    assert set(ENUMERATIONS["holdSettings"]) - unreported_settings <= {member.value for member in Setting}
