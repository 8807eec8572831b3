"""kubectl's flags, and the exit codes of `drain`, `move` and `audit`, on a file."""

import json

import pytest

from tests.support.objects import App
from tests.support.planner.clusters import Cluster, build_nodes


@pytest.fixture
def run_on_file(run_cli, tmp_path):
    """Returns a function that runs a command on a cluster whose node n1 has a bare pod, and n2 a Deployment."""
    apps = [App("web", ["n1", "n2", "n2"], 100), App("bare", ["n1"], 100, kind="Pod"), App("gone", ["n3"], kind="Pod")]
    edits = {"gone-0": {"metadata": {"deletionTimestamp": "2020-01-01T00:00:00Z"}}}
    path = tmp_path / "cluster.json"
    path.write_text(json.dumps({"kind": "List", "items": Cluster(build_nodes(3), apps, edits=edits).build_manifests()}))
    return lambda *arguments: run_cli(*arguments, "--snapshot", path)


def test_a_kubectl_command_line_works_unchanged(run_on_file):
    flags = "--ignore-daemonsets=true --delete-emptydir-data --force=true --grace-period=-1 --timeout=0s --chunk-size=0"
    result = run_on_file("drain", "n1", *flags.split(), "--disable-eviction=false", "--dry-run=client", "-o", "json")
    moves = {move["pod"]: (move["to"], move["outage"]) for move in result.json["moves"]}
    assert (result.code, moves) == (0, {"web-0": ("n3", False), "bare-0": (None, True)})


def test_a_bare_pod_blocks_unless_it_is_forced_or_not_selected(run_on_file):
    blocked = run_on_file("drain", "n1", "--force=false")
    assert blocked.code == 1
    assert "Pod/bare-0 in default, 1 pod:" in blocked.stdout
    assert "--force" in blocked.stdout
    result = run_on_file("drain", "n1", "--pod-selector", "app!=bare", "-o", "json")
    assert (result.code, [move["pod"] for move in result.json["moves"]]) == (0, ["web-0"])


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--disable-eviction", "bypasses PodDisruptionBudgets"),
        ("--ignore-daemonsets=false", "always leaves DaemonSet pods"),
        ("--dry-run=maybe", "client, server or none"),
        ("--force=", "true or false"),
        ("--grace-period=soon", "not a valid integer"),
        ("--pod-selector=a b", "not a label selector"),
    ],
)
def test_an_unsupported_flag_says_why(run_on_file, flag, message):
    result = run_on_file("drain", "n2", flag)
    assert (result.code, result.stdout) == (2, "")
    assert message in result.stderr


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("drain --dry-run n1", True),
        ("drain --dry-run=client n1", True),
        ("drain n1 --dry-run=server", True),
        ("--context drain --dry-run=client drain n1", True),
        ("--dry-run=client", True),
        ("move --dry-run=client web-0", True),
        ("drain n1 --dry-run=none", False),
        ("drain n1 --context --dry-run=client", False),
    ],
)
def test_the_dry_run_flag_takes_kubectls_values_and_never_the_next_argument(run_cli, monkeypatch, arguments, expected):
    dry_run_values = []

    def record_settings(settings, *_, **__):
        dry_run_values.append(settings.dry_run)
        return 0

    for module in ("drain", "balance"):
        monkeypatch.setattr(f"rebalancer.cli.handlers.{module}.run_single_pass", record_settings)
    assert (run_cli(*arguments.split()).code, dry_run_values) == (0, [expected])


def test_move_exits_1_if_the_pod_is_held(run_on_file):
    moved = run_on_file("move", "deploy/web", "--to", "node/n3", "-o", "json")
    assert (moved.code, moved.json["verdict"]) == (0, "The pod default/web-1 can move from n2 to n3")
    held = run_on_file("move", "bare-0", "-o", "html")
    assert (held.code, "The move of bare-0 is blocked" in held.stdout) == (1, True)


def test_audit_exits_5_only_for_a_blocker(run_on_file):
    assert run_on_file("audit").code == 5
    assert run_on_file("audit", "--force").code == 0
    assert run_on_file("audit", "-l", "kubernetes.io/hostname=n2").code == 0
    assert run_on_file("audit", "-n", "typo").code == 2
