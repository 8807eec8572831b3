"""Kubernetes quantities, such as `250m` and `1.5Gi`.

The `kubernetes` client's parser is not used. It accepts forms that the API server refuses, such as `1K` and `NaN`, and
importing it would slow down a run from a file, which needs the client for nothing else.
"""

import math
import re
from functools import lru_cache

from rebalancer.errors import InputError

CPU, MEMORY, PODS = "cpu", "memory", "pods"
MIB = 2**20

Quantity = str | int | float
Amounts = dict[str, int]
"""Resource name to amount, in the scheduler's units: millicores for CPU, whole units for the rest."""

_QUANTITY_PATTERN = re.compile(
    r"([+-]?(?=\.?\d)\d{0,30}+)(?:\.(\d{0,30}))?([KMGTPE]i|[numkMGTPE]|[eE][+-]?\d{1,2}|)", re.A
)
_DECIMAL_SUFFIXES = {suffix: (1000**power, 1000**2) for power, suffix in enumerate(("n", "u", "m", "", *"kMGTPE"))}
_BINARY_SUFFIXES = {f"{prefix}i": (1000 * 1024**power, 1) for power, prefix in enumerate("KMGTPE", start=1)}
_MILLI_FACTORS = _DECIMAL_SUFFIXES | _BINARY_SUFFIXES
"""The milli-value of one unit of each suffix, as a numerator and a denominator."""
# 64 PiB. Scoring multiplies amounts by 100, which must not overflow 64 bits.
_MAX_AMOUNT = 2**56
# With fewer digits than this, no amount in `_MEASURED_UNITS` reaches `_MAX_AMOUNT`.
_SAFE_DIGIT_COUNT = 14
_MEASURED_UNITS = {CPU: {"n": (1, 10**6), "u": (1, 1000), "m": (1, 1)}, MEMORY: {"": (1, 1), "Ki": (1024, 1)}}
"""For the suffixes that metrics servers use, one unit in the scheduler's units, as a numerator and a denominator."""


def parse_milli_value(quantity: Quantity) -> int:
    """Returns `quantity` times 1000, rounded up, which is the precision that the API server stores."""
    match = _QUANTITY_PATTERN.fullmatch(str(quantity))
    if not match:
        raise InputError(f"{str(quantity)[:40]!r} is not a quantity such as 250m, 2 or 1.5Gi")
    digits, decimals, suffix = match.groups()
    numerator, denominator = _MILLI_FACTORS.get(suffix) or _get_power_of_ten_ratio(int(suffix[1:]) + 3)
    if decimals:
        digits, denominator = digits + decimals, denominator * 10 ** len(decimals)
    return -(-int(digits) * numerator // denominator)


parse_milli_value_cached = lru_cache(maxsize=4096)(parse_milli_value)
"""For quantities that recur, as those in manifests do. Measured quantities would only thrash the cache."""


def _get_power_of_ten_ratio(power: int) -> tuple[int, int]:
    return 10 ** max(power, 0), 10 ** max(-power, 0)


def to_scheduler_units(resource: str, milli_value: int) -> int:
    amount = milli_value if resource == CPU else -(-milli_value // 1000)
    return amount if amount < _MAX_AMOUNT else _MAX_AMOUNT


def parse_measured_amount(resource: str, quantity: Quantity) -> int:
    """Returns the usage sample `quantity` in the scheduler's units. Common suffixes take a fast path."""
    text = str(quantity)
    digits = text.rstrip("numKMi")
    unit = _MEASURED_UNITS[resource].get(text[len(digits) :])
    if unit and len(digits) < _SAFE_DIGIT_COUNT and digits.isascii() and digits.isdecimal():
        return -(-int(digits) * unit[0] // unit[1])
    return to_scheduler_units(resource, parse_milli_value(quantity))


def parse_amounts(quantities: dict[str, Quantity]) -> Amounts:
    return {name: to_scheduler_units(name, parse_milli_value_cached(quantity)) for name, quantity in quantities.items()}


def format_amount(resource: str, amount: float) -> str:
    """Returns `amount` of `resource` as a manifest quantity, rounded up."""
    if resource == CPU:
        return f"{math.ceil(amount)}m"
    return f"{math.ceil(amount / MIB)}Mi" if resource == MEMORY else str(math.ceil(amount))
