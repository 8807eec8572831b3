"""A version 1 snapshot survives a round trip. A renamed field would be dropped on read, or misspelled on write."""

import pytest

from tests.support.documents import assert_contains, load_json_fixture

SNAPSHOT = load_json_fixture("snapshot.json")


@pytest.fixture
def rewritten_snapshot(run_cli):
    return run_cli("snapshot", "--snapshot", "snapshot.json").json


def test_round_trip_preserves_every_header_field(rewritten_snapshot):
    header = rewritten_snapshot["rebalancerSnapshot"]
    expected = dict(SNAPSHOT["rebalancerSnapshot"])
    # These two lists depend on which kinds the writer supports.
    missing_kinds = expected.pop("lacks")
    del expected["optionalKinds"]
    assert_contains(header, expected)
    assert {item["kind"] for item in SNAPSHOT["items"]}.intersection(header["lacks"]) == set(missing_kinds)
    assert {"Rollout", "VerticalPodAutoscaler"} <= set(header["optionalKinds"])


def test_round_trip_preserves_every_field_of_every_kind(rewritten_snapshot):
    def index_by_kind(snapshot):
        return snapshot | {"rebalancerSnapshot": {}, "items": {item["kind"]: item for item in snapshot["items"]}}

    assert_contains(index_by_kind(rewritten_snapshot), index_by_kind(SNAPSHOT))
