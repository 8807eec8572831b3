"""The values in the state ConfigMap survive a round trip. tests/e2e/test_state_compatibility.py covers its keys."""

import json

import pytest

from rebalancer.cluster.history import History
from rebalancer.kube.state import RollingProgress, TemporaryChanges
from rebalancer.report.schema.pass_summary import PassSummary
from tests.support.documents import assert_contains, decode_and_encode, load_json_fixture

VALUE_TYPES = {
    "borrowed": TemporaryChanges,
    "history": History,
    "rollingDrain": RollingProgress,
    "passes": list[PassSummary],
}


@pytest.mark.parametrize("key", VALUE_TYPES)
def test_round_trip_preserves_every_field(key):
    value = json.loads(load_json_fixture("state-configmap.json")["data"][key])
    assert_contains(decode_and_encode(value, VALUE_TYPES[key]), value)
