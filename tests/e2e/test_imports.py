"""The generated `kubernetes` client takes most of a second to import, so only a change to a pod or a node loads it."""

import json
import re
import subprocess
import sys

import pytest

GENERATED_MODULE_PATTERN = re.compile(r"kubernetes\.client\.(?:api|models)\.\w+")


def list_imported_client_modules(harness, *arguments):
    # With -v, Python reports every import. -X importtime leaves out those that the client makes lazily.
    command = [sys.executable, "-v", "-m", "rebalancer", *arguments, "--kubeconfig", harness.cluster.kubeconfig]
    return set(
        GENERATED_MODULE_PATTERN.findall(subprocess.run(command, capture_output=True, text=True, check=True).stderr)
    )


@pytest.mark.parametrize("arguments", ["--once --dry-run", "status"])
def test_a_command_that_only_reads_does_not_import_the_generated_client(harness, arguments):
    harness.create_duplicates()
    assert list_imported_client_modules(harness, *arguments.split()) == set()


def test_only_a_pass_that_moves_a_pod_imports_the_generated_client(harness):
    harness.create_duplicates()
    policy = harness.cluster.kubeconfig.with_name("duplicates.yaml")
    policy.write_text(json.dumps({"version": 1, **harness.policy}))
    arguments = ["--once", "--policy", policy, "--min-ready=0s"]
    assert list_imported_client_modules(harness, *arguments, "--max-evictions=0") == set()
    assert "kubernetes.client.api.core_v1_api" in list_imported_client_modules(harness, *arguments)
