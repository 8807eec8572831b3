import gzip
import io
import json
import tracemalloc
from pathlib import Path

import msgspec
import pytest
import yaml

from rebalancer.analysis.dry_run import plan_dry_run
from rebalancer.cluster.api.core import Node
from rebalancer.cluster.files import object_files
from rebalancer.cluster.files.snapshot_file import read_snapshot_file, write_snapshot
from rebalancer.cluster.history import Backoff, History
from rebalancer.errors import InputError
from rebalancer.planner.pass_constraints import PassConstraints
from rebalancer.policy.loading import load_policy
from tests.cluster.fixtures import SECRET, SNAPSHOT_V1, build_imbalanced_cluster, build_kubectl_list

NODE_INDEX, POD_INDEX = 0, 5


def to_json(items):
    return json.dumps(build_kubectl_list(items), indent=4, sort_keys=True) + "\n"


def to_yaml(items):
    return yaml.dump(json.loads(to_json(items)), Dumper=yaml.CSafeDumper).replace("''", '""')


def build_typed_list(kind, items):
    """Returns the `items` of `kind` as the API server lists them: only the list has a `kind` field."""
    matching_items = [item for item in items if item["kind"] == kind]
    untyped_items = [
        {key: value for key, value in item.items() if key not in ("kind", "apiVersion")} for item in matching_items
    ]
    return {
        "kind": f"{kind}List",
        "apiVersion": matching_items[0]["apiVersion"] if matching_items else "v1",
        "items": untyped_items,
    }


def build_log_section(container, text):
    name = b"logs for container %b of pod default/web-0 ====\n" % container
    return b"==== START %b%b==== END %b" % (name, text, name)


LOGS = b"".join(
    [
        build_log_section(b"empty", b""),
        build_log_section(b"binary", b"caf\xe9 \x00\xff\n---\nno line break at the end"),
        build_log_section(b"json", b'{"kind": "Node", "apiVersion": "v1", "metadata": {"name": "logged"}}\n{"cut": \n'),
        build_log_section(
            b"markers", build_log_section(b"inner", b"}\n") + b"==== START logs for container a of pod b/c ====\n"
        ),
    ]
)


def to_cluster_info_dump(items, serialize=lambda document: json.dumps(document, indent=4) + "\n", logs=LOGS):
    """Returns `items` in the format of `kubectl cluster-info dump`, with `logs` between the pods and the remaining
    lists.
    """
    kinds = dict.fromkeys(["Node", "Event", "Pod", *(item["kind"] for item in items)])
    return b"".join(serialize(build_typed_list(kind, items)).encode() + logs * (kind == "Pod") for kind in kinds)


def build_snapshot_with_header(**header_fields):
    snapshot = json.loads(SNAPSHOT_V1.read_text())
    snapshot["rebalancerSnapshot"] |= header_fields
    return json.dumps(snapshot)


def build_edited_json(index, edit):
    items = json.loads(json.dumps(build_imbalanced_cluster()))
    edit(items[index])
    return to_json(items)


def remove_metadata_keys(items, *keys):
    return [
        item | {"metadata": {key: value for key, value in item["metadata"].items() if key not in keys}}
        for item in items
    ]


def plan_moves(snapshot):
    result = plan_dry_run(snapshot, load_policy(None).policy, PassConstraints())
    return [(move.namespace, move.pod) for move in result.moves], result.nodes


@pytest.fixture
def read_content(tmp_path):
    def write_and_read(content):
        path = tmp_path / "dump"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_snapshot_file(path)

    return write_and_read


def test_version_1_snapshot_is_readable():
    snapshot = read_snapshot_file(SNAPSHOT_V1)
    assert (snapshot.origin, snapshot.now, snapshot.minor_version) == ("staging (127.0.0.1:6443)", 1750000000, 34)
    assert (len(snapshot.pods), len(snapshot.list_objects(Node)), snapshot.notes) == (8, 3, [])
    assert snapshot.usage["metrics.k8s.io"].pods["default/web-0"]["cpu"] == 380
    assert snapshot.history.backoffs["default/Deployment/bounced"].count == 1
    assert {pod.partition("-")[0] for _, pod in plan_moves(snapshot)[0]} == {"web"}


def test_round_trip_preserves_the_plan_and_strips_secrets(read_content, tmp_path):
    original, copy_path = read_content(to_json(build_imbalanced_cluster())), tmp_path / "copy.json"
    with copy_path.open("wb") as file:
        write_snapshot(original, file)
    assert SECRET not in copy_path.read_text()
    reloaded = read_snapshot_file(copy_path)
    assert (plan_moves(reloaded), reloaded.notes) == (plan_moves(original), original.notes)


SERIALIZERS = {
    "YAML": to_yaml,
    "YAML documents": yaml.safe_dump_all,
    "appended YAML lists": lambda items: to_yaml(items[:3]) + to_yaml(items[3:]),
    "appended JSON lists": lambda items: to_json(items[:3]) + to_json(items[3:]),
    "JSON objects end to end": lambda items: "".join(map(json.dumps, items)),
    "a JSON array": json.dumps,
    "an array of lists": lambda items: json.dumps([build_kubectl_list(items[:3]), build_kubectl_list(items[3:])]),
    "each object twice": lambda items: to_json(items * 2),
    "PowerShell's UTF-16": lambda items: to_json(items).replace("\n", "\r\n").encode("utf-16"),
    "a byte-order mark": lambda items: to_yaml(items).encode("utf-8-sig"),
    "no namespaces": lambda items: to_json(remove_metadata_keys(items, "namespace")),
    "no UIDs": lambda items: to_json(remove_metadata_keys(items, "uid")),
    "nulls": lambda items: to_json(items).replace('"taints": []', '"taints": null'),
    "braces in text": lambda items: to_json(items).replace(SECRET, '}{\\"a\\": }{'),
    "a cluster-info dump": to_cluster_info_dump,
    "a dump in YAML": lambda items: to_cluster_info_dump(
        items, lambda document: "---\n" + yaml.safe_dump(json.loads(json.dumps(document)))
    ),
    "a dump with a byte-order mark": lambda items: b"\xef\xbb\xbf" + to_cluster_info_dump(items),
    "a dump in UTF-16": lambda items: (
        to_cluster_info_dump(items).decode(errors="replace").replace("\n", "\r\n").encode("utf-16")
    ),
    "an old dump": lambda items: to_cluster_info_dump(items) + LOGS + b"Cluster info dumped to standard output\n",
    "other kinds": lambda items: to_json([*items, {"apiVersion": "example.com/v1", "kind": "Node", "spec": 1}]),
}


@pytest.mark.parametrize("format_name", SERIALIZERS)
def test_every_input_format_produces_the_same_plan(read_content, format_name):
    expected = plan_moves(read_content(to_json(build_imbalanced_cluster())))
    assert expected[0]
    assert plan_moves(read_content(SERIALIZERS[format_name](build_imbalanced_cluster()))) == expected


def test_notes_report_missing_kinds_and_nodes(read_content):
    missing_kinds_note, missing_nodes_note = read_content(to_json(build_imbalanced_cluster()[1:])).notes
    assert "services (default spreading follows controllers alone)" in missing_kinds_note
    assert missing_nodes_note == "Pods on nodes that are not in the file are ignored: 8."


def test_dump_with_few_namespaces_suggests_all_namespaces_flag(read_content):
    assert "--all-namespaces" in read_content(to_cluster_info_dump(build_imbalanced_cluster())).notes[0]
    assert "--all-namespaces" not in read_content(to_cluster_info_dump(build_imbalanced_cluster()) * 4).notes[0]


@pytest.mark.parametrize("count", [0, -3])
def test_backoff_count_is_at_least_one(read_content, count):
    history = {"backoffs": {"a": {"at": 5, "count": count, "why": ""}}}
    assert read_content(build_snapshot_with_header(history=history)).history.backoffs["a"].get_end_time(60) == 65
    assert msgspec.json.decode(json.dumps(history), type=History).backoffs["a"] == Backoff(5, 1, "")


@pytest.fixture
def serialized_snapshot(read_content, monkeypatch):
    """A serialized snapshot that spans many read chunks."""
    file = io.BytesIO()
    write_snapshot(read_content(to_json(build_imbalanced_cluster())), file)
    monkeypatch.setattr(object_files, "_CHUNK_BYTES", 100)
    return file.getvalue()


EDITS = {
    "none": lambda text: text,
    "CRLF": lambda text: text.replace(b"\n", b"\r\n"),
    "objects over several lines": lambda text: text.replace(b'},"', b'},\n"'),
    "one line": lambda text: text.replace(b"\n", b""),
    "a list appended": lambda text: text + to_json(build_imbalanced_cluster()).encode(),
}


@pytest.mark.parametrize("edit_name", EDITS)
def test_chunked_read_is_lossless(read_content, serialized_snapshot, edit_name):
    output = io.BytesIO()
    write_snapshot(read_content(EDITS[edit_name](serialized_snapshot)), output)
    assert output.getvalue() == serialized_snapshot


def test_chunked_read_reports_the_line_of_truncation_or_corruption(read_content, serialized_snapshot):
    lines = serialized_snapshot.splitlines(keepends=True)
    for line_count in range(1, len(lines)):
        with pytest.raises(InputError, match=f"line {line_count + 1}: unexpected end of JSON"):
            read_content(b"".join(lines[:line_count]))
        with pytest.raises(InputError, match=f"line {line_count + 1}: not valid JSON"):
            read_content(b"".join([*lines[:line_count], b"?", *lines[line_count:]]))


def test_node_names_and_timestamps_are_interned(read_content):
    pods = read_content(to_json(build_imbalanced_cluster())).pods.values()
    for values in ([pod.node for pod in pods], [pod.created_at for pod in pods]):
        assert len(set(map(id, values))) == len(set(values)) < len(values)


def test_peak_memory_is_below_a_third_of_the_file_size(serialized_snapshot, tmp_path):
    header, first_item, remainder = serialized_snapshot.split(b"\n", 2)
    content = b"\n".join([header, *[first_item] * 3000, remainder])
    (tmp_path / "large").write_bytes(content)
    tracemalloc.start()
    try:
        read_snapshot_file(tmp_path / "large")
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak_bytes < len(content) / 3


@pytest.mark.parametrize("serialize", [to_json, to_yaml])
def test_truncated_list_is_rejected_without_leaking_content(read_content, serialize):
    text = serialize([build_imbalanced_cluster()[NODE_INDEX], build_imbalanced_cluster()[POD_INDEX]])
    for length in range(0, text.rindex("List") + 3, 7):
        with pytest.raises(InputError) as exc_info:
            read_content(text[:length])
        assert SECRET not in str(exc_info.value)


INVALID_CONTENT_BY_MESSAGE = {
    "line 9: unexpected end of JSON": "\n".join(to_json(build_imbalanced_cluster()).split("\n")[:9]),
    "truncated: it ends before `kind: List`": to_yaml(build_imbalanced_cluster()).partition("kind: List")[0],
    "line 2: not valid JSON": '{"items":\n[1,]}',
    "format 2, and this release reads up to 1": '{"rebalancerSnapshot": {"version": 2, "cluster": []}}',
    "two snapshots": SNAPSHOT_V1.read_text() * 2,
    "takenAt": SNAPSHOT_V1.read_text().replace("1750000000.0", "1e300"),
    r"item 6 \(web-0\): Expected `int`.*spec.priority": build_edited_json(
        POD_INDEX, lambda pod: pod["spec"].update(priority=SECRET)
    ),
    r"item 1 \(n1\): '4 cores' is not a": build_edited_json(
        NODE_INDEX, lambda node: node["status"]["allocatable"].update(cpu="4 cores")
    ),
    "-1 is negative": build_edited_json(POD_INDEX, lambda pod: pod["spec"].update(overhead={"cpu": "-1"})),
    "exceeds 64 bits": build_edited_json(POD_INDEX, lambda pod: pod["spec"].update(priority=10**30)),
    "'node' should be spelt Node": build_edited_json(NODE_INDEX, lambda node: node.update(kind="node")),
    "'Default' is not the name": build_edited_json(POD_INDEX, lambda pod: pod["metadata"].update(namespace="Default")),
    "Pod has no containers": build_edited_json(POD_INDEX, lambda pod: pod.pop("spec")),
    "Node has no name": build_edited_json(NODE_INDEX, lambda node: node.pop("metadata")),
    "same uid as default/web-0": build_edited_json(POD_INDEX, lambda pod: pod["metadata"].update(uid="web-1")),
    r"item 6 \(web-0\): it has no kind": build_edited_json(POD_INDEX, lambda pod: pod.pop("kind")),
    "the log that starts here has no end": to_cluster_info_dump(build_imbalanced_cluster()).partition(b"no line break")[
        0
    ],
    "history of a has 1.75e.12, which is not a Unix timestamp": build_snapshot_with_header(
        history={"moved": {"a": 1.75e12}}
    ),
    "history of b has -1": build_snapshot_with_header(history={"backoffs": {"b": {"at": -1, "count": 1, "why": ""}}}),
    "usage of n1 is negative": build_snapshot_with_header(usage={"metrics.k8s.io": {"nodes": {"n1": {"cpu": -1}}}}),
    "usage of a/b is too large": build_snapshot_with_header(
        usage={"metrics.k8s.io": {"pods": {"a/b": {"cpu": 10**30}}}}
    ),
    "no nodes or pods": "",
    "not a snapshot": "NAME   STATUS\nn1     Ready\n",
    "compressed": gzip.compress(b"{}"),
    "Invalid UTF-8": '{"kind": "Nöde"}'.encode("latin-1"),
    "save it as UTF-8": "kind: Nöde".encode("latin-1"),
    "nested far deeper": '{"a":' * 200_000,
    "nesting is deeper": "a: " + "[" * 200,
}


@pytest.mark.parametrize("expected_message", INVALID_CONTENT_BY_MESSAGE)
def test_invalid_file_is_rejected_with_a_specific_message(read_content, expected_message):
    with pytest.raises(InputError, match=expected_message) as exc_info:
        read_content(INVALID_CONTENT_BY_MESSAGE[expected_message])
    assert SECRET not in str(exc_info.value)


def test_error_includes_the_path_of_a_directory_or_missing_file(tmp_path):
    for path, expected_message in ((tmp_path, "Is a directory"), (tmp_path / "absent", "No such file")):
        with pytest.raises(InputError, match=f"cannot read {path}: {expected_message}"):
            read_snapshot_file(path)


@pytest.mark.parametrize(("prefix", "limit"), [(b'{"a"', "4,294,967,296 bytes"), (b"a:", "536,870,912 bytes for YAML")])
def test_oversized_file_is_rejected_before_reading(tmp_path, prefix, limit):
    with (tmp_path / "sparse").open("wb") as file:
        file.write(prefix)
        file.truncate(5 * 2**30)
    with pytest.raises(InputError, match=limit):
        read_snapshot_file(tmp_path / "sparse")


def test_infinite_stream_is_rejected_at_the_size_limit(monkeypatch):
    monkeypatch.setattr(object_files, "MAX_YAML_BYTES", 2**22)
    with pytest.raises(InputError, match="larger than the limit"):
        read_snapshot_file(Path("/dev/zero"))
