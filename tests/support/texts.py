"""Hypothesis's strategy for any text."""

from functools import partial

from hypothesis import strategies as st

# These are the characters of `st.text()`, which takes two seconds to find them by encoding every code point.
any_text = partial(st.text, st.characters(exclude_categories=["Cs"]))
