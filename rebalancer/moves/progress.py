"""The progress of the running pass, which is published to the listeners that the command has registered."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple, Protocol


class ActiveMove(NamedTuple):
    """A move in progress."""

    pod_key: str
    source: str
    destination: str
    waiting_for: str
    """It completes "waiting for ..."."""
    started_at: float
    """A `time.monotonic` value."""


class Progress(NamedTuple):
    """The state of a pass at one time."""

    activity: str
    """What the pass does besides `active_moves`, such as "reading the cluster". It may be empty."""
    done_count: int = 0
    unsuccessful_count: int = 0
    planned_count: int | None = None
    active_moves: tuple[ActiveMove, ...] = ()


class ProgressListener(Protocol):
    @property
    def needs_planned_count(self) -> bool:
        """Whether the listener displays `Progress.planned_count`, which costs a dry run."""

    def handle_progress(self, progress: Progress | None) -> None:
        """Receives `progress`, or None when the pass no longer owns the terminal."""


# As with logging, the listeners belong to the process, so that no layer between the command and the pass carries them.
_listeners: list[ProgressListener] = []


@contextmanager
def register_listener(listener: ProgressListener) -> Iterator[None]:
    _listeners.append(listener)
    try:
        yield
    finally:
        _listeners.remove(listener)


def is_planned_count_needed() -> bool:
    return any(listener.needs_planned_count for listener in _listeners)


def publish_progress(progress: Progress | None) -> None:
    for listener in _listeners:
        listener.handle_progress(progress)


@contextmanager
def track_activity(activity: str) -> Iterator[None]:
    """Publishes `activity` on entry, and None on exit."""
    publish_progress(Progress(activity))
    try:
        yield
    finally:
        publish_progress(None)
