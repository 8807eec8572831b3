"""Delivers a pass's events to the planner and the listeners."""

from collections.abc import Callable, Sequence

from rebalancer.mover.listeners.scoring_detector import ScoringStrategyDetector
from rebalancer.mover.observer import Observer
from rebalancer.moves.events import Event, ReplacementScheduled

Listener = Callable[[Event], None]


class EventBus:
    """Publishes the events of the state machines and of the watches, synchronously and in order."""

    def __init__(
        self, observer: Observer, scoring_detector: ScoringStrategyDetector, listeners: Sequence[Listener]
    ) -> None:
        self._observer, self._planner, self._scoring_detector = observer, observer.live_planner, scoring_detector
        self._listeners = [self._planner.handle_event, observer.handle_event, scoring_detector.handle_event, *listeners]

    def publish_event(self, event: Event) -> None:
        for listener in self._listeners:
            listener(event)
        if isinstance(event, ReplacementScheduled) and (
            evidence := self._scoring_detector.evaluate_placement(self._planner, event.move, event.node)
        ):
            self.publish_event(evidence)

    def sync_watches(self, timeout: float) -> None:
        """Publishes the changes that the watches have received, waiting up to `timeout` seconds for one."""
        for event in self._observer.poll_events(timeout):
            self.publish_event(event)
