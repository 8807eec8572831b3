"""The inputs of a dry run, from a file or from a live cluster."""

from typing import NamedTuple

from rebalancer.cluster.snapshot import Snapshot
from rebalancer.planner.brakes import find_suspension_reason
from rebalancer.planner.pass_constraints import PassConstraints
from rebalancer.policy.schema import Policy
from rebalancer.runner.options import build_overrides
from rebalancer.runner.settings import Settings


class PlanInputs(NamedTuple):
    """The inputs from which a dry run plans."""

    snapshot: Snapshot
    constraints: PassConstraints
    notes: list[str]
    """Notes about the pass. `snapshot.notes` has only the limitations of the data that was read."""
    paused_until: float = 0
    namespace: str = "default"
    """The default namespace of the kubeconfig's context."""


def add_suspension_note(inputs: PlanInputs, settings: Settings, policy: Policy) -> None:
    if reason := find_suspension_reason(inputs.snapshot, policy.brakes, inputs.paused_until, build_overrides(settings)):
        inputs.notes.append(f"A live pass would be suspended now: {reason}.")
