"""Collects the strategies' findings for a report."""

from collections.abc import Iterable
from typing import Any

from rebalancer.strategies.framework.base import Strategy


def list_findings(strategies: Iterable[Strategy[Any]]) -> list[str]:
    return [f"{strategy.name}: {finding}" for strategy in strategies for finding in strategy.get_findings()]
