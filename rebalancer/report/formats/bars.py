"""Renders a `Gauge` as a text bar that is legible without colour."""

from rebalancer.report.schema.result import Gauge

LEGEND = "█ stays, ░ leaves, ▓ arrives, ┆ idle, │ target, ? unknown; % of allocatable"


def render_bar(gauge: Gauge, width: int) -> str:
    """Returns a bar of `width` characters for 0 to 100%, plus one for the target marker, so that the marker overwrites
    no part of the bar.
    """

    def to_cell_index(percent: float) -> int:
        return round(min(max(percent, 0), 100) * width / 100)

    indexes = [to_cell_index(value) for value in (gauge.before, gauge.after) if value is not None] or [0]
    before, after = indexes[0], indexes[-1]
    line = list(("█" * min(before, after) + "░" * (before - after) + "▓" * (after - before)).ljust(width, "·"))
    if gauge.idle is not None and max(before, after) <= to_cell_index(gauge.idle) < width:
        line[to_cell_index(gauge.idle)] = "┆"
    if gauge.target is None:
        return "".join(line) + " "
    line.insert(to_cell_index(gauge.target), "│")
    return "".join(line)
