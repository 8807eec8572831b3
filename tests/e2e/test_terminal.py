"""The command as it is used from a shell: on a terminal, with impersonation, and with completion."""

import os
import pty
import re
import select
import subprocess
import sys

from tests.support.e2e.cluster import SETTINGS
from tests.support.kubelet_faults import Fault


def read_until(terminal, pattern):
    output = b""
    while not re.search(pattern, text := re.sub(r"\x1b\[[?\d;]*[A-Za-z]", "", output.decode(errors="replace"))):
        assert select.select([terminal], [], [], 60)[0], text
        output += os.read(terminal, 65536)
    return text


def test_a_terminal_shows_the_planned_moves_and_what_each_waits_for(harness):
    harness.create_duplicates()
    harness.cluster.kubelet.faults["web"] = Fault.NEVER_READY
    terminal, child_terminal = pty.openpty()
    command = [sys.executable, "-m", "rebalancer", "--once", "--kubeconfig", harness.cluster.kubeconfig]
    environment = {**os.environ, **SETTINGS, "TERM": "xterm", "COLUMNS": "120"}
    with subprocess.Popen(command, stdout=child_terminal, stderr=child_terminal, env=environment) as process:
        os.close(child_terminal)
        try:
            text = read_until(terminal, r"n1 → n2 .*waiting for the replacement to be ready")
        finally:
            process.terminate()
        final_text = read_until(terminal, "Next: ")
    os.close(terminal)
    assert "0 of 1 move done, 1 in progress" in text
    assert ("The pass was interrupted" in final_text, process.returncode) == (True, 143)
    harness.assert_no_temporary_changes()


def test_impersonation_an_unknown_namespace_and_completion_reach_the_api_server(harness):
    harness.create_duplicates()
    run_command = harness.cluster.run_command
    denied = run_command("--dry-run", "--as", "jane")
    assert (denied.code, "jane" in denied.stderr) == (1, True)
    assert (
        len(run_command("--dry-run", "-o", "json", "--as", "jane", "--as-group", "system:masters").json["moves"]) == 1
    )

    misspelled = run_command("--once", "-n", "defualt")
    assert (misspelled.code, "has no namespace defualt; did you mean default?" in misspelled.stderr) == (2, True)

    for words, expected in (("-n def", ["default"]), ("explain node/", ["node/n1", "node/n2"])):
        variables = {"_REBALANCE_COMPLETE": "bash_complete", "COMP_WORDS": f"rebalance {words}", "COMP_CWORD": "2"}
        assert run_command(env=variables).stdout.split() == [f"plain,{name}" for name in expected]
