"""The flags, commands and completions that a user of kubectl expects."""

import json

import pytest

from rebalancer.cli.completion import list_preset_names
from rebalancer.cli.main import rebalance
from rebalancer.cluster.files.snapshot_file import write_snapshot
from rebalancer.errors import InputError
from rebalancer.kube.transport.credentials import Credentials
from rebalancer.kube.transport.impersonation import apply_impersonation
from rebalancer.policy.presets import PRESETS
from tests.support.kube.kubeconfigs import write_file
from tests.support.objects import App
from tests.support.planner.clusters import Cluster, build_nodes


@pytest.fixture
def snapshot_path(tmp_path):
    apps = [App("web", ["n1"] * 3, namespace="shop"), App("api", ["n1"] * 3, namespace="billing")]
    with (tmp_path / "cluster.json").open("wb") as stream:
        write_snapshot(Cluster(build_nodes(3), apps).build_snapshot(), stream)
    return tmp_path / "cluster.json"


@pytest.fixture
def complete_words(run_cli, monkeypatch):
    def list_candidates(*words):
        monkeypatch.setenv("_REBALANCE_COMPLETE", "bash_complete")
        monkeypatch.setenv("COMP_WORDS", " ".join(map(str, ["rebalance", *words])))
        monkeypatch.setenv("COMP_CWORD", str(len(words)))
        result = run_cli()
        assert result.stderr == ""
        return [line.removeprefix("plain,") for line in result.stdout.split()]

    return list_candidates


def get_moved_namespaces(result):
    return {move["namespace"] for move in result.json["moves"]}


def test_all_namespaces_overrides_the_variable_and_conflicts_with_the_flag(run_cli, snapshot_path):
    variables = {"SNAPSHOT": snapshot_path, "OUTPUT": "json", "NAMESPACE": "shop"}
    assert get_moved_namespaces(run_cli(**variables)) == {"shop"}
    assert get_moved_namespaces(run_cli("-A", **variables)) == {"shop", "billing"}
    assert "not both" in run_cli("-A", "-n", "shop", **variables).stderr


def test_selector_restricts_the_evicted_pods(run_cli, snapshot_path):
    variables = {"SNAPSHOT": snapshot_path, "OUTPUT": "json"}
    assert get_moved_namespaces(run_cli("-l", "app=api", **variables)) == {"billing"}
    assert (
        "No pod matches --selector app=typo, so none can move." in run_cli("-l", "app=typo", **variables).json["notes"]
    )
    for selector in ("", "a in b"):
        assert run_cli("-l", selector, **variables).stderr.startswith("error: --selector: ")
    assert "drain takes no --selector for pods" in run_cli("-l", "app=api", "drain", "n1", **variables).stderr


def test_unknown_namespace_exits_2_with_a_suggestion(run_cli, snapshot_path):
    result = run_cli("-n", "shpo", SNAPSHOT=snapshot_path)
    assert (result.code, result.stdout) == (2, "")
    assert "namespace shpo; did you mean shop?" in result.stderr


def test_impersonation_flag_replaces_only_its_own_header():
    credentials = Credentials(None, "test", headers=[("Impersonate-User", "old"), ("Impersonate-Group", "old")])
    headers = apply_impersonation(credentials, None, None, ["a", "b"]).headers
    assert headers == [("Impersonate-User", "old"), ("Impersonate-Group", "a"), ("Impersonate-Group", "b")]


@pytest.mark.parametrize(("user", "groups"), [("", []), ("a\nb", []), (None, ["admins"])])
def test_invalid_impersonation_is_an_input_error(user, groups):
    with pytest.raises(InputError, match="--as"):
        apply_impersonation(Credentials(None, "test"), user, None, groups)


def test_version_command_equals_the_flag(run_cli):
    assert run_cli("version") == run_cli("--version")


def test_help_has_every_whole_summary_and_every_preset(run_cli):
    text = "".join(run_cli("--help").stdout.split())
    for command in rebalance.commands.values():
        assert "".join(command.help.partition("\n\n")[0].split()) in text
    assert list_preset_names() == sorted(PRESETS)
    assert ",".join(sorted(PRESETS)) in text


def test_completion_offers_presets_and_falls_back_to_files(complete_words):
    assert complete_words("--policy", "bin-") == ["bin-packing"]
    assert complete_words("check", "./") == ["file,./"]


def test_completion_offers_contexts_without_shell_syntax(complete_words, tmp_path):
    contexts = [{"name": name, "context": {}} for name in ("prod-eu", "prod-$(id)", "test")]
    path = write_file(tmp_path / "config", json.dumps({"current-context": "test", "contexts": contexts}))
    assert complete_words("--kubeconfig", path, "status", "--context", "prod") == ["prod-eu"]


def test_completion_offers_the_namespaces_and_nodes_of_a_snapshot(complete_words, snapshot_path):
    assert complete_words("--snapshot", snapshot_path, "-n", "sh") == ["shop"]
    assert complete_words("drain", "--snapshot", snapshot_path, "n") == ["n1", "n2", "n3"]


def test_completion_is_silent_without_a_cluster(complete_words, tmp_path):
    assert complete_words("--kubeconfig", tmp_path / "missing", "-n", "sh") == []
