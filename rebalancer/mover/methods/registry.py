"""The state machine of each `Method`."""

from collections.abc import Callable
from typing import Any

from rebalancer.mover.methods.evict import EvictStateMachine
from rebalancer.mover.methods.protocol import MoveTimeouts
from rebalancer.mover.methods.state_machine import MoveStateMachine
from rebalancer.mover.methods.surge import SurgeStateMachine
from rebalancer.moves.move import Method, Move

STATE_MACHINES: dict[Method, Callable[[Move, MoveTimeouts], MoveStateMachine[Any]]] = {
    Method.SURGE: SurgeStateMachine,
    Method.EVICT: EvictStateMachine,
}
