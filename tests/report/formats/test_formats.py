import functools
import json
import re
from html.parser import HTMLParser
from pathlib import Path
from typing import get_args

import msgspec
import pytest
import yaml
from hypothesis import example, given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from rebalancer.holds import HoldReason
from rebalancer.report.render import Format, render_report
from rebalancer.report.schema.result import Result
from rebalancer.report.text import escape_control_characters
from rebalancer.report.wording.verdict import format_verdict
from tests.support.results import build_cluster_result, build_move_report, build_result, build_result_filled_with

CONTROL_CHARACTERS = "a\x1b]0;title\x07\x1b[2J\r\n\x9b31m\x7f\u202e\u2066\x00z"
MARKUP_SAMPLES = [
    "</script></template><script>alert(1)</script>",
    '"><img src=x onerror=alert(1)>',
    "' onfocus='alert(1)",
    "{{ 7 * 7 }} &lt; <!--",
    "![x](x.png) [y](z) **b** _i_ ~~s~~ `c`",
    "a | b \\| c \\",
    "# heading",
    "1. item",
    "---",
    "+ item",
    "    code\n\n> quote",
    "`|@team<b>`",
]


class PageParser(HTMLParser):
    """Parses an HTML page into its tags with their attribute names, and its text."""

    def __init__(self, page):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(page)

    def handle_starttag(self, tag, attrs):
        self.tags.append((tag, [name for name, _ in attrs]))

    def handle_data(self, data):
        self.text += data


def parse_markdown_report(report):
    return PageParser(
        MarkdownIt("commonmark").enable(["table", "strikethrough"]).render(render_report(report, "markdown"))
    )


@pytest.mark.parametrize("format", get_args(Format))
def test_every_format_contains_the_verdict_of_an_empty_result(format):
    assert "Nothing needs to move" in render_report(build_result(), format)


@pytest.mark.parametrize("format", get_args(Format))
def test_every_format_escapes_control_characters(format):
    assert render_report(build_result_filled_with(CONTROL_CHARACTERS), format).replace("\n", "").isprintable()


@pytest.mark.parametrize(
    "report", [build_cluster_result(5, 4, 4, is_live=True), build_result_filled_with(CONTROL_CHARACTERS + "é😀")]
)
def test_json_and_yaml_contain_the_full_result_and_the_verdict(report):
    document = json.loads(render_report(report, "json"))
    assert msgspec.convert(document, Result) == report
    assert document["verdict"] == format_verdict(report)
    assert yaml.load(render_report(report, "yaml"), yaml.CSafeLoader) == document


def test_json_keeps_the_fields_that_programs_rely_on():
    document = json.loads(render_report(build_cluster_result(5, 1, 1), "json"))
    assert document["version"] == 1
    assert {"namespace", "pod", "from", "to", "strategy"} <= document["moves"][0].keys()
    assert document["held"][0]["reason"] == "budget"


def test_documentation_lists_every_json_field():
    documentation = (Path(__file__).parents[3] / "docs" / "reports.md").read_text(encoding="utf-8")
    fields = set(re.findall(r'"(\w+)":', render_report(build_result_filled_with("x"), "json")))
    assert {field for field in fields if f"`{field}`" not in documentation} == set()


@pytest.mark.parametrize("name", ["12e4", "n", "0o17", "08"])
def test_yaml_quotes_names_that_could_parse_as_non_strings(name):
    assert f"pod: '{name}'" in render_report(build_result(moves=[build_move_report(name)]), "yaml")


@pytest.mark.parametrize("text", MARKUP_SAMPLES)
def test_markup_in_names_is_escaped_in_html(text):
    page = PageParser(render_report(build_result_filled_with(text), "html"))
    assert page.tags == PageParser(render_report(build_result_filled_with("plain"), "html")).tags
    assert escape_control_characters(text) in page.text


@functools.cache
def get_markdown_tags(text):
    return [tag for tag, _ in parse_markdown_report(build_result_filled_with(text)).tags if tag != "code"]


@given(st.sampled_from(MARKUP_SAMPLES) | st.text("ab1.)-+=#*_`~|\\<>[](!&;:/@$ \n", min_size=1).filter(str.strip))
@example("`|@team<b>`")
def test_markup_in_names_never_changes_the_structure_of_markdown(text):
    assert get_markdown_tags(text) == get_markdown_tags("plain")


@pytest.mark.parametrize("text", MARKUP_SAMPLES[:-2])
def test_markdown_renders_names_verbatim(text):
    assert f"\n{text}\n" in parse_markdown_report(build_result(notes=[text])).text


@pytest.mark.parametrize("word", ["@team", "#12", "https://example.com/a", "www.example.com", ":fire:"])
def test_markdown_suppresses_autolinks_and_mentions(word):
    assert f"- ask `{word}` now" in render_report(build_result(notes=[f"ask {word} now"]), "markdown")


def test_the_page_has_every_node_move_and_held_pod():
    report = build_cluster_result(200, 80, 90)
    text = PageParser(render_report(report, "html")).text
    names = [*(f"{node.name} " for node in report.nodes), *(f"/{pod.pod} " for pod in [*report.moves, *report.held])]
    assert [name for name in names if name not in text] == []


def test_documentation_lists_every_hold_code():
    documentation = (Path(__file__).parents[3] / "docs/reports.md").read_text()
    assert [code for code in HoldReason if f"| `{code}` | " not in documentation] == []
