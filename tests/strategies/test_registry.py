"""The strategy registry."""

from rebalancer.policy.arguments import Strategies
from rebalancer.strategies.registry import STRATEGIES


def test_every_strategy_in_the_policy_schema_is_registered():
    """An unregistered strategy would pass validation but never run."""
    assert {arguments.__name__ for arguments in STRATEGIES} == {
        field.alias for field in Strategies.model_fields.values()
    }
