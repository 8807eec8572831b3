"""`--help` and a dry run from a file must not import the modules that only other commands need."""

import re
import subprocess
import sys
from pathlib import Path

SNAPSHOT_PATH = Path(__file__).parents[1] / "fixtures/v1/cluster.json"


def list_imported_modules(*arguments):
    command = [sys.executable, "-v", "-m", "rebalancer", *arguments]
    return set(
        re.findall(
            r"^import '([\w.]+)'", subprocess.run(command, capture_output=True, text=True, check=True).stderr, re.M
        )
    )


def test_help_imports_no_handler_and_no_large_library():
    modules = list_imported_modules("--help")
    assert "click" in modules
    assert not modules & {"rebalancer.cli.handlers", "rebalancer.runner", "numpy", "pydantic", "msgspec"}


def test_a_dry_run_from_a_file_imports_nothing_for_a_live_cluster():
    modules = list_imported_modules("--snapshot", SNAPSHOT_PATH)
    assert "rebalancer.planner" in modules
    assert not modules & {"rebalancer.kube", "rebalancer.mover", "rebalancer.service", "urllib3", "kubernetes", "rich"}
