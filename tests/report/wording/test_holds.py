import pytest

from rebalancer.holds import HoldReason
from rebalancer.report.wording.holds import get_reason_phrase


def test_every_hold_reason_has_a_distinct_phrase():
    assert len({get_reason_phrase(reason.value) for reason in HoldReason}) == len(HoldReason)


def test_an_unknown_hold_code_raises():
    with pytest.raises(ValueError, match="unknown-code"):
        get_reason_phrase("unknown-code")
