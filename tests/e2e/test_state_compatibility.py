"""Commands read and write each key of a version 1 state ConfigMap."""

import json
import time

import pytest

from tests.support.documents import assert_contains, assert_has_fields, load_json_fixture
from tests.support.e2e.pass_harness import LONG_MIN_READY, STATE_PATH

STATE = load_json_fixture("state-configmap.json")["data"]
WRITE_TIME = json.loads(STATE["rollingDrain"])["at"]


@pytest.fixture
def stored_state(harness):
    """Creates the ConfigMap with its Unix timestamps shifted to the present, and returns its decoded values."""
    harness.create_duplicates()
    now = int(time.time())
    data = {key: value.replace(str(WRITE_TIME), str(now)) for key, value in STATE.items()}
    data["pausedUntil"] = str(int(STATE["pausedUntil"]) - WRITE_TIME + now)
    harness.write_state(**data)
    return {key: json.loads(value) for key, value in data.items()}


def test_status_reads_every_key(harness, stored_state):
    status, expected = harness.run_command("status").json, load_json_fixture("reports/status.json")
    assert_has_fields(status, expected)
    assert_contains(status, {key: expected[key] for key in ("version", "rollingDrain", "learnedScoring", "passes")})
    assert_contains(status["backoffs"], [{"subject": "shop/Deployment/cart", "why": "it bounced"}])


def test_pass_and_resume_write_the_same_keys(harness, stored_state):
    assert harness.run_command("resume").code == 0
    assert harness.read_state("pausedUntil") == 0
    del stored_state["history"]["moved"]
    harness.api.patch(STATE_PATH, {"data": {"history": json.dumps(stored_state["history"])}})

    assert harness.run_command("--once").outcomes == ["landed"]
    history, passes = harness.read_state("history"), harness.read_state("passes")
    assert_has_fields(history, json.loads(STATE["history"]))
    assert_contains(history, {key: stored_state["history"][key] for key in ("backoffs", "carried")})
    assert_contains(passes, [{"outcomes": {"landed": 1}}, *stored_state["passes"]])
    assert (harness.read_state("version"), harness.read_state("borrowed")) == (1, {})


def test_rolling_drain_resumes_without_repeating_the_command(harness, stored_state):
    assert harness.run_command("drain", "n2", "--run", "false").code == 0
    assert "rollingDrain" not in harness.api.get(STATE_PATH)["data"]


def test_rolling_drain_writes_its_progress_and_its_detached_pod(harness):
    harness.create_duplicates(1)
    harness.start_command("drain", "n1", "--rolling", LONG_MIN_READY)
    harness.wait_for_replacement()
    assert_has_fields(harness.read_state("rollingDrain"), json.loads(STATE["rollingDrain"]))
    assert harness.read_state("borrowed")["detached"] == [f"default/{name}" for name in harness.old_pods]
