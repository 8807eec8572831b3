"""The fast path for parsing usage samples must return the same values as the full quantity parser."""

import pytest

from rebalancer.cluster.quantities import CPU, MEMORY, parse_amounts, parse_measured_amount
from rebalancer.errors import InputError


@pytest.mark.parametrize("resource", [CPU, MEMORY])
def test_sample_parses_to_the_same_amount_as_a_request(resource):
    numbers = ["0", "1", "999", "1000001", "1.5", "9" * 13, "9" * 20]
    texts = [number + suffix for number in numbers for suffix in ("", "n", "u", "m", "k", "M", "Ki", "Mi", "e3")]
    for quantity in [*texts, 2, 0.25]:
        assert parse_measured_amount(resource, quantity) == parse_amounts({resource: quantity})[resource], quantity


@pytest.mark.parametrize("text", ["", "n", "1K", "1nn", "1_0m", "\N{ARABIC-INDIC DIGIT ONE}m"])
def test_malformed_sample_is_rejected(text):
    with pytest.raises(InputError):
        parse_measured_amount(CPU, text)
