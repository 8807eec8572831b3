"""Shows the progress of a pass on stderr: a live display on a terminal, and otherwise a log line at intervals."""

import logging
import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

from rebalancer.cluster.durations import format_duration
from rebalancer.moves.progress import Progress, register_listener
from rebalancer.report.text import pluralize

if TYPE_CHECKING:
    from rebalancer.cli.live_display import LiveDisplay

LOG_INTERVAL_SECONDS = 30.0
# A pass that ends sooner shows no display, and does not import rich.
_DISPLAY_DELAY_SECONDS = 0.7
_REFRESH_SECONDS = 0.25
_MAX_LOGGED_MOVES = 3

log = logging.getLogger(__name__)


@contextmanager
def show_progress(allow_display: bool) -> Iterator[None]:
    """Shows the progress of the passes that run within it. If `allow_display` is false, it only logs."""
    reporter = _ProgressReporter(uses_display=allow_display and _is_foreground_terminal())
    thread = threading.Thread(target=reporter.run_until_closed, name="progress", daemon=True)
    thread.start()
    try:
        with register_listener(reporter):
            yield
    finally:
        reporter.close()


def _is_foreground_terminal() -> bool:
    if not os.isatty(2) or os.environ.get("TERM") == "dumb":
        return False
    with suppress(AttributeError, OSError):  # Windows has no process groups.
        return os.tcgetpgrp(2) == os.getpgrp()
    return True


def format_summary(progress: Progress) -> str:
    """Returns text such as "3 of 12 moves done, 1 unsuccessful, 2 in progress", followed by the activity."""
    counts = []
    if progress.planned_count:
        counts.append(f"{progress.done_count:,} of {pluralize(progress.planned_count, 'move')} done")
    elif progress.done_count or progress.unsuccessful_count or progress.active_moves:
        counts.append(f"{pluralize(progress.done_count, 'move')} done")
    counts += [f"{progress.unsuccessful_count:,} unsuccessful"] * bool(progress.unsuccessful_count)
    counts += [f"{len(progress.active_moves):,} in progress"] * bool(progress.active_moves)
    return "; ".join(filter(None, [", ".join(counts), progress.activity])) or "planning"


def _log_progress(progress: Progress, elapsed_seconds: float) -> None:
    waits = [f"{move.pod_key} is waiting for {move.waiting_for}" for move in progress.active_moves[:_MAX_LOGGED_MOVES]]
    counts = {
        "done": progress.done_count,
        "unsuccessful": progress.unsuccessful_count,
        "inProgress": len(progress.active_moves),
    }
    message = "; ".join([format_summary(progress), *waits])
    log.info("After %s: %s", format_duration(round(elapsed_seconds)), message, extra={"fields": {"progress": counts}})


class _ProgressReporter:
    """Keeps the latest `Progress`, and shows it from its own thread, so that a slow request does not stop it."""

    def __init__(self, uses_display: bool) -> None:
        self.needs_planned_count = self._uses_display = uses_display
        self._lock, self._closed = threading.Lock(), threading.Event()
        self._progress: Progress | None = None
        self._display: LiveDisplay | None = None
        self._started_at = self._logged_at = 0.0

    def handle_progress(self, progress: Progress | None) -> None:
        if progress is None:
            # The display must be gone before the report, or the command of a rolling drain, writes to the terminal.
            with self._lock, suppress(OSError):
                display, self._display, self._progress = self._display, None, None
                if display:
                    display.close()
            return
        if self._progress is None:
            self._started_at = self._logged_at = time.monotonic()
        self._progress = progress

    def close(self) -> None:
        self._closed.set()
        self.handle_progress(None)

    def run_until_closed(self) -> None:
        # After a hangup every write fails, and the pass must still roll back.
        with suppress(OSError):
            while not self._closed.wait(_REFRESH_SECONDS):
                with self._lock:
                    if progress := self._progress:
                        self._report_progress(progress, time.monotonic())

    def _report_progress(self, progress: Progress, now: float) -> None:
        if self._uses_display and now - self._started_at >= _DISPLAY_DELAY_SECONDS:
            from rebalancer.cli.live_display import LiveDisplay

            self._display = self._display or LiveDisplay()
            self._display.draw_progress(progress, format_summary(progress), now - self._started_at)
        elif now - self._logged_at >= LOG_INTERVAL_SECONDS:
            self._logged_at = now
            _log_progress(progress, now - self._started_at)
