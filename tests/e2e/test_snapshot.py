import json

from rebalancer.cluster.kinds import BUILT_IN_KINDS
from tests.support.objects import App, Node

SECRET = "hunter2"


def test_snapshot_and_api_json_plans_match_the_live_plan_and_leak_no_secret(cluster, tmp_path):
    container = {"env": [{"name": SECRET, "value": SECRET}], "command": [SECRET], "args": [SECRET]}
    applied = {"kubectl.kubernetes.io/last-applied-configuration": SECRET}
    secrets = {"container": container, "annotations": applied, "workload_metadata": {"annotations": applied}}
    apps = [App(name, ["n1"] * 4, cpu=400, memory=512, **secrets) for name in ("web", "api")]
    cluster.populate([Node("n1"), Node("n2"), Node("n3")], apps)
    snapshot_path, api_json_path = tmp_path / "ours.json", tmp_path / "raw.json"
    api_json_path.write_text("".join(json.dumps(cluster.api.get(kind.path)) for kind in BUILT_IN_KINDS.values()))

    runs = [cluster.run_command("snapshot", snapshot_path, "-v")]
    runs += [
        cluster.run_command("--dry-run", "-o", "json", *flags)
        for flags in (["-v"], ["--snapshot", snapshot_path], ["--snapshot", api_json_path])
    ]

    assert [run.code for run in runs] == [0] * 4
    live, *from_files = ((run.json["moves"], run.json["held"]) for run in runs[1:])
    assert live[0]
    assert from_files == [live, live]
    assert SECRET in api_json_path.read_text()
    for text in (snapshot_path.read_text(), *(run.stdout + run.stderr for run in runs)):
        assert SECRET not in text
        assert cluster.control_plane.user_token not in text
    assert cluster.list_writes() == []


def test_the_server_sees_the_user_that_the_kubeconfig_impersonates(cluster, tmp_path):
    config = json.loads(cluster.kubeconfig.read_text())
    config["users"][0]["user"] |= {"as": "visitor", "as-groups": ["guests"], "as-user-extra": {"example.com/a": ["b"]}}
    (tmp_path / "config").write_text(json.dumps(config))
    result = cluster.run_command("snapshot", tmp_path / "out.json", kubeconfig=tmp_path / "config")
    assert result.code == 1
    assert 'User "visitor" cannot list' in result.stderr
    assert not (tmp_path / "out.json").exists()
