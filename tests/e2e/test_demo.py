import importlib.util
import os
import subprocess
import sys

import pytest
from click.testing import CliRunner

from rebalancer.cli.main import rebalance
from rebalancer.errors import InputError
from tests.support.e2e.cluster import CommandResult


def test_the_demo_steers_and_surges_and_never_reaches_the_users_cluster(cluster):
    user_environment = {
        "KUBECONFIG": str(cluster.kubeconfig),
        "REBALANCER_CONTEXT": "sandbox",
        "REBALANCER_MAX_EVICTIONS": "0",
    }
    # Other tests fork a process that has done its imports. This one starts as a user's does.
    completed_process = subprocess.run(
        [sys.executable, "-m", "rebalancer", "demo", "-o", "json"],
        env=os.environ | user_environment,
        capture_output=True,
        text=True,
    )
    result = CommandResult(completed_process.returncode, completed_process.stdout, completed_process.stderr)
    moves = result.json["moves"]
    assert result.code == 0
    assert all(move["outcome"] == "landed" and move["asPredicted"] for move in moves)
    assert any(move["steered"] for move in moves)
    assert any(move["method"] == "surge" for move in moves)
    assert not any(node["hotAfter"] for node in result.json["nodes"])
    assert "no workload lost its last ready pod" in result.json["notes"][-1]
    assert cluster.list_requests() == []


def test_demo_reports_the_missing_sandbox_extra(monkeypatch):
    find_spec = importlib.util.find_spec
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None if name == "cryptography" else find_spec(name))
    monkeypatch.setattr("rebalancer.cli.logs.configure_logging", lambda *_: None)
    with pytest.raises(InputError, match="needs the `sandbox` extra"):
        CliRunner().invoke(rebalance, ["demo"], catch_exceptions=False)
