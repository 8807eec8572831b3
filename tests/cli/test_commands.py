import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from tests.cluster.fixtures import SECRET, SNAPSHOT_V1, build_imbalanced_cluster, build_kubectl_list
from tests.support.kube.kubeconfigs import build_kubeconfig, write_file

COMMAND = [sys.executable, "-m", "rebalancer"]
UPSTREAM_POLICY = """
apiVersion: descheduler/v1alpha2
kind: DeschedulerPolicy
profiles:
- name: default
  pluginConfig: [{name: RemoveDuplicates}]
  plugins: {balance: {enabled: [RemoveDuplicates]}}
"""


def test_no_arguments_prints_help_without_reading_kubeconfig(run_cli):
    result = run_cli(KUBECONFIG="missing")
    assert (result.code, result.stderr) == (0, "")
    assert result.stdout.startswith("Usage:")


def test_help_does_not_import_large_dependencies():
    completed_process = subprocess.run(
        [sys.executable, "-X", "importtime", *COMMAND[1:], "-h"], capture_output=True, text=True
    )
    imported_packages = {
        line.rpartition("|")[2].strip().partition(".")[0] for line in completed_process.stderr.splitlines()
    }
    assert "click" in imported_packages
    assert not imported_packages & {
        "kubernetes",
        "numpy",
        "pydantic",
        "yaml",
        "google",
        "urllib3",
        "apscheduler",
        "jinja2",
    }


def test_stdout_contains_only_the_report_and_variables_are_equivalent_to_flags(run_cli):
    flag_result = run_cli("--snapshot", SNAPSHOT_V1, "-o", "JSON", "--max-evictions", 1, "-v")
    variable_result = run_cli(SNAPSHOT=SNAPSHOT_V1, OUTPUT="json", MAX_EVICTIONS=1)
    assert len(flag_result.json["moves"]) == 1
    assert (variable_result.code, variable_result.json["moves"]) == (0, flag_result.json["moves"])


def test_the_detailed_exit_code_is_4_only_if_a_move_is_planned(run_cli):
    args = ("--snapshot", SNAPSHOT_V1, "--detailed-exit-code")
    assert (run_cli(*args).code, run_cli(*args, "-l", "app=other").code) == (4, 0)


@pytest.mark.parametrize(
    ("args", "expected_message"),
    [
        (["--onse"], "No such option"),
        (["-n", "default"], "a mode is required"),
        (["--once", "--every", "5m"], "not both"),
        (["--once"], "no cluster is configured"),
        (["--dry-run", "--policy-config-file", "missing.yaml"], "cannot read missing.yaml"),
        (["--descheduling-interval", "0"], "no cluster is configured"),
        (["drain"], "name the nodes"),
        (["-n", "default", "drain", "n1"], "drain takes no --namespace"),
        (["--dry-run", "pause", "--for", "1h"], "no dry run"),
        (["pause", "--for", "2"], "not a duration"),
        (["check", "a.yaml", "--policy", "b.yaml"], "give the policy once"),
        (["snapshot", "missing/out.json", "--snapshot", SNAPSHOT_V1], "cannot write missing/out.json"),
    ],
)
def test_usage_error_exits_2_with_message_on_stderr(run_cli, args, expected_message):
    result = run_cli(*args)
    assert (result.code, result.stdout) == (2, "")
    assert expected_message in result.stderr


def test_unreachable_server_logs_one_line_and_exits_1(run_cli, tmp_path):
    with socket.socket() as non_listening_socket:
        non_listening_socket.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{non_listening_socket.getsockname()[1]}"
        path = write_file(tmp_path / "config", build_kubeconfig(cluster={"server": f"https://{address}"}))
        result = run_cli("--dry-run", "--kubeconfig", path, "--request-timeout", "100ms", "--log-format", "json")
    assert (result.code, result.stdout) == (1, "")
    message = json.loads(result.stderr)["message"]
    assert address in message and "Connection refused" in message


def test_check_and_convert_accept_a_policy_argument_and_preserve_the_plan(run_cli, tmp_path):
    upstream_path = write_file(tmp_path / "upstream.yaml", UPSTREAM_POLICY)
    check_result = run_cli("check", upstream_path, POLICY="overruled.yaml")
    assert check_result == run_cli("check", "--policy", upstream_path)
    assert (
        "valid upstream policy: RemoveDuplicates" in check_result.stdout
        and "Different from upstream" in check_result.stdout
    )
    native_path = write_file(tmp_path / "native.yaml", run_cli("convert", upstream_path).stdout)
    assert "valid native policy" in run_cli("check", native_path).stdout
    upstream_moves, native_moves = (
        run_cli(SNAPSHOT=SNAPSHOT_V1, OUTPUT="json", POLICY=path).json["moves"] for path in (upstream_path, native_path)
    )
    assert upstream_moves == native_moves != []


@pytest.mark.parametrize("name", ["-", "/dev/stdin"])
def test_snapshot_reads_kubectl_output_from_stdin_and_strips_secrets(name):
    dump = json.dumps(build_kubectl_list(build_imbalanced_cluster()))
    completed_process = subprocess.run(
        [*COMMAND, "snapshot", "--snapshot", name], input=dump, capture_output=True, text=True
    )
    assert len(json.loads(completed_process.stdout)["items"]) == len(build_imbalanced_cluster())
    assert SECRET not in completed_process.stdout + completed_process.stderr


def test_broken_pipe_does_not_affect_stderr_or_exit_code():
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer, "w") as pipe:
        args = [*COMMAND, "--snapshot", SNAPSHOT_V1, "--detailed-exit-code"]
        completed_process = subprocess.run(args, stdout=pipe, stderr=subprocess.PIPE, text=True)
    assert (completed_process.returncode, completed_process.stderr) == (4, "")


@pytest.mark.parametrize("shell", ["bash", "zsh", "fish"])
def test_shell_completion_lists_commands(run_cli, shell, monkeypatch):
    assert f"_REBALANCE_COMPLETE={shell}_complete" in run_cli("completion", shell).stdout
    monkeypatch.setenv("_REBALANCE_COMPLETE", f"{shell}_complete")
    monkeypatch.setenv("COMP_WORDS", "rebalance dr")
    monkeypatch.setenv("COMP_CWORD", "dr" if shell == "fish" else "1")
    assert "drain" in run_cli().stdout


def test_kubectl_plugin_runs_the_same_cli():
    completed_process = subprocess.run(
        [Path(sys.executable).with_name("kubectl-rebalance"), "check"], capture_output=True, text=True
    )
    assert "valid native policy" in completed_process.stdout
