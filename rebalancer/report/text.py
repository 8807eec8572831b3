"""Terminal text formatting.

Every string from a cluster or a user is escaped here, so that it cannot inject control sequences.
"""

import textwrap
from collections.abc import Container, Sequence
from itertools import zip_longest
from typing import Literal, NamedTuple

Style = Literal["bold", "dim", "red", "green", "yellow"]
_ANSI_CODES: dict[Style, int] = {"bold": 1, "dim": 2, "red": 31, "green": 32, "yellow": 33}
COLUMN_GAP = 2
MIN_WRAP_WIDTH = 20


class StyledText(NamedTuple):
    """Text and its style, stored separately so that escape codes never count towards a column's width."""

    text: str
    style: Style | None = None


Cell = str | StyledText


def escape_control_characters(text: str) -> str:
    """Returns `text` with control, bidi and other non-printable characters replaced by Python escape sequences."""
    if text.isprintable():
        return text
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)


def pluralize(count: int, singular: str, plural: str = "") -> str:
    """Returns `count` with a noun: `1 pod`, `1,200 pods`; or, if `plural` is given, `1 pod is`, `2 pods are`."""
    return f"{count:,} {singular if count == 1 else plural or singular + 's'}"


def pluralize_nonzero(count: int, singular: str, plural: str) -> str:
    """Returns `pluralize(count, singular, plural)`, or "" if `count` is 0."""
    return pluralize(count, singular, plural) if count else ""


def format_truncated_list(names: Sequence[str], max_names: int) -> str:
    """Returns the first `max_names` of `names`, joined by commas, followed by the number omitted."""
    return ", ".join(names[:max_names]) + (f" and {len(names) - max_names:,} more" if len(names) > max_names else "")


def compute_column_widths(rows: Sequence[Sequence[Cell]]) -> list[int]:
    return [max(len(_escape_cell(cell).text) for cell in column) for column in zip_longest(*rows, fillvalue="")]


def align_columns(
    rows: Sequence[Sequence[Cell]],
    *,
    right_aligned_columns: Container[int] = (),
    indent: int = 0,
    width: int | None = None,
    colour: bool = False,
) -> list[str]:
    """Returns `rows` as lines with the cells escaped and aligned in columns.

    `right_aligned_columns` contains column indexes. If `width` is given, the last column wraps to fit it.
    """
    widths = compute_column_widths(rows)
    last_index = len(widths) - 1
    margin = indent + sum(widths[:last_index]) + COLUMN_GAP * last_index
    wrap_width = None if width is None else max(width - margin, MIN_WRAP_WIDTH)
    lines = []
    for row in rows:
        line, overflow = " " * indent, []
        for index, (text, style) in enumerate(map(_escape_cell, row)):
            if index == last_index and wrap_width is not None and len(text) > wrap_width:
                # Names contain hyphens, and must stay on one line so that they can be copied.
                text, *wrapped_lines = textwrap.wrap(
                    text, wrap_width, break_on_hyphens=False, break_long_words=False
                ) or [""]
                overflow = [" " * margin + _apply_style(part, style, colour) for part in wrapped_lines]
            padding = " " * (widths[index] - len(text))
            styled_text = _apply_style(text, style, colour)
            line += (
                padding + styled_text if index in right_aligned_columns else styled_text + padding
            ) + " " * COLUMN_GAP
        lines += [line.rstrip(), *overflow]
    return lines


def _escape_cell(cell: Cell) -> StyledText:
    return (
        StyledText(escape_control_characters(cell))
        if isinstance(cell, str)
        else StyledText(escape_control_characters(cell.text), cell.style)
    )


def _apply_style(text: str, style: Style | None, colour: bool) -> str:
    return f"\x1b[{_ANSI_CODES[style]}m{text}\x1b[0m" if colour and style and text else text
