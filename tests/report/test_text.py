from rebalancer.report.text import StyledText, align_columns, escape_control_characters


def test_control_and_bidi_characters_are_escaped():
    assert escape_control_characters("a\x1b[2J\r\n\x9b\u202e\u2066b") == r"a\x1b[2J\r\n\x9b\u202e\u2066b"


def test_ordinary_text_in_any_script_is_unchanged():
    assert escape_control_characters("café → 東京") == "café → 東京"


def test_columns_align_left_or_right():
    assert align_columns([["n1", "5", "x"], ["node-2", "120"]], right_aligned_columns={1}, indent=1) == [
        " n1        5  x",
        " node-2  120",
    ]


def test_color_codes_have_zero_width_and_cell_escape_sequences_are_escaped():
    rows = [[StyledText("a", "red"), "1"], ["\x1b", "2"]]
    assert align_columns(rows, colour=True) == ["\x1b[31ma\x1b[0m     1", r"\x1b  2"]


def test_last_column_wraps_with_a_hanging_indent_without_splitting_names():
    lines = align_columns([["why", "the node called pool-a-node-17 is over its target"]], width=30)
    assert lines == ["why  the node called", "     pool-a-node-17 is over", "     its target"]
