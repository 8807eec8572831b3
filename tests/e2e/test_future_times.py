"""Clock skew or a manual edit can leave far-future timestamps in the state ConfigMap."""

import json
import time

WORKLOAD_KEY = "default/Deployment/web"
FUTURE_TIMESTAMP = 1e18


def test_future_timestamps_are_clamped_to_the_current_time(harness):
    harness.create_duplicates()
    usage_adjustment = {"at": FUTURE_TIMESTAMP, "pod": "default/gone", "source": "n1", "destination": "n2", "usage": {}}
    history = {
        "moved": {WORKLOAD_KEY: FUTURE_TIMESTAMP},
        "backoffs": {WORKLOAD_KEY: {"at": FUTURE_TIMESTAMP, "count": 1, "why": "?"}},
        "carried": [usage_adjustment],
    }
    harness.write_state(version="1", history=json.dumps(history), pausedUntil=str(FUTURE_TIMESTAMP))
    status = harness.run_command("status").json
    assert (status["pausedUntil"][:4], status["backoffs"][0]["until"] < "3000") == ("9999", True)

    assert harness.run_command("--once", "--ignore-pause").hold_reasons == {"backing-off"}
    saved = harness.read_state("history")
    assert (
        max(saved["moved"][WORKLOAD_KEY], saved["backoffs"][WORKLOAD_KEY]["at"], saved["carried"][0]["at"])
        < time.time() + 60
    )
    harness.policy["moves"] = {"rest": 0, "backoff": 0}
    assert harness.run_command("--once", "--ignore-pause").outcomes == ["landed"]
