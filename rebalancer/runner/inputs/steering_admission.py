"""Disables steering in a cluster whose admission control refuses changes to the taints of nodes."""

import dataclasses
import logging
from typing import TYPE_CHECKING

from msgspec.structs import replace

from rebalancer.cluster.api.core import Node
from rebalancer.cluster.snapshot import Snapshot
from rebalancer.errors import RebalancerError
from rebalancer.planner.pass_constraints import PassConstraints
from rebalancer.policy.schema import Policy

if TYPE_CHECKING:
    from rebalancer.kube.transport.api import Api

_MAX_MESSAGE_LENGTH = 300

log = logging.getLogger(__name__)


def probe_steering(api: "Api", snapshot: Snapshot) -> None:
    """Sets `snapshot.history.steering_refusal` from server-side dry runs. If they fail, the stored value remains.

    A provider may protect only its system nodes, so steering counts as refused only if three nodes refuse it.
    """
    from rebalancer.kube.nodes import dry_run_steering_taint

    names, refusal = sorted(node.metadata.name for node in snapshot.list_objects(Node)), ""
    try:
        for name in dict.fromkeys((names[-1], names[len(names) // 2], names[0]) if names else ()):
            if not (refusal := dry_run_steering_taint(api, name)):
                break
    except RebalancerError as error:
        log.debug("the dry run of a steering taint was inconclusive: %s", error)
    else:
        snapshot.history = replace(snapshot.history, steering_refusal=refusal[:_MAX_MESSAGE_LENGTH])


def restrict_to_admission(
    constraints: PassConstraints, snapshot: Snapshot, policy: Policy, notes: list[str], api: "Api | None" = None
) -> PassConstraints:
    """Returns `constraints` without steering if admission refuses it, and then appends to `notes`.

    With `api`, the API server is asked. Otherwise the answer that the last live pass stored applies.
    """
    if not (policy.moves.steering and constraints.may_taint):
        return constraints
    if api:
        probe_steering(api, snapshot)
    if not (refusal := snapshot.history.steering_refusal):
        return constraints
    notes.append(
        "Admission control refuses the steering taint, so pods that need it are held. Exempt this account, or set"
        f" moves.steering to false. The error was: {refusal}"
    )
    return dataclasses.replace(constraints, may_taint=False)
