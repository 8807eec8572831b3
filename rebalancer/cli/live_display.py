"""Draws the progress of a pass below the log lines. It is imported only on a terminal, since rich is slow to import."""

import logging
import sys
import time

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.spinner import Spinner
from rich.table import Table
from rich.text import Text

from rebalancer.cluster.durations import format_duration
from rebalancer.moves.progress import ActiveMove, Progress
from rebalancer.report.text import escape_control_characters

_BAR_WIDTH = 20
_MAX_MOVES = 8


class LiveDisplay:
    """A region at the bottom of the terminal, which is erased when it is closed."""

    def __init__(self) -> None:
        self._stream, self._spinner = sys.stderr, Spinner("dots")
        # With `soft_wrap` the terminal wraps the log lines, so that they can be copied whole.
        self._console = Console(file=self._stream, soft_wrap=True, highlight=False, markup=False, emoji=False)
        self._live = Live(console=self._console, auto_refresh=False, transient=True, redirect_stdout=False)
        self._live.start()
        # A signal ends a dry run without cleanup, and Ctrl-Z returns to the shell, so the cursor must stay visible.
        self._console.show_cursor(True)
        # `Live` has replaced `sys.stderr` with a proxy that prints above the region.
        self._handlers = [
            handler
            for handler in logging.getLogger().handlers
            if isinstance(handler, logging.StreamHandler) and handler.stream is self._stream
        ]
        for handler in self._handlers:
            handler.setStream(sys.stderr)

    def draw_progress(self, progress: Progress, summary: str, elapsed_seconds: float) -> None:
        cells: list[RenderableType] = [self._spinner, Text(format_duration(round(elapsed_seconds)), "dim")]
        if progress.planned_count:
            cells.append(ProgressBar(progress.planned_count, progress.done_count, width=_BAR_WIDTH))
        header = Table.grid(padding=(0, 1))
        header.add_row(*cells, Text(escape_control_characters(summary), "bold", no_wrap=False))
        moves = progress.active_moves[: min(_MAX_MOVES, max(self._console.height // 2 - 2, 1))]
        rows = [self._format_move(move) for move in moves]
        if omitted_count := len(progress.active_moves) - len(moves):
            rows.append(Text(f"  and {omitted_count:,} more", "dim"))
        self._live.update(Group(header, *rows), refresh=True)

    def _format_move(self, move: ActiveMove) -> Text:
        route = f"{move.source} → {move.destination}" if move.destination else move.source
        subject = Text(escape_control_characters(f"  {move.pod_key}  {route}"))
        elapsed = format_duration(round(time.monotonic() - move.started_at))
        wait = Text(escape_control_characters(f"  {elapsed}, waiting for {move.waiting_for}"), "dim")
        lines = [subject + wait] if len(subject) + len(wait) <= self._console.width else [subject, Text("  ") + wait]
        for line in lines:
            line.truncate(self._console.width, overflow="ellipsis")
        return Text("\n").join(lines)

    def close(self) -> None:
        for handler in self._handlers:
            handler.setStream(self._stream)
        self._live.stop()
