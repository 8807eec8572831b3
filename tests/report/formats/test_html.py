"""The HTML report in a real browser, from a local file."""

import os
import shutil
from importlib.util import find_spec

import pytest
from msgspec.structs import replace

from rebalancer.report.render import render_report
from rebalancer.report.schema.result import Advice
from rebalancer.report.wording.verdict import format_headline
from tests.support.results import (
    build_cluster_result,
    build_completed_move,
    build_held_report,
    build_move_report,
    build_node_report,
    build_result,
    build_result_filled_with,
    build_unplaced_report,
)

DESKTOP_VIEWPORT, PHONE_VIEWPORT = {"width": 1280, "height": 720}, {"width": 390, "height": 664}


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which(os.environ.get("CHROMIUM", "chromium"))
    if not (chromium and find_spec("playwright")):
        fail_or_skip = pytest.fail if os.environ.get("CI") else pytest.skip
        fail_or_skip("needs playwright, and chromium on PATH or named by CHROMIUM")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        flags = ["--disable-gpu", "--disable-quic", "--disable-sync"]
        yield playwright.chromium.launch(executable_path=chromium, args=flags)


def open_tab(browser, **options):
    """Returns a new offline page.

    Its `events` list records console messages, errors, dialogs and requests for other files, none of which a report may
    cause.
    """
    page = browser.new_page(offline=True, **options)
    page.events, page.reports = [], set()
    for event in ("console", "pageerror", "dialog"):
        page.on(event, lambda payload: page.events.append(payload))
    page.on("request", lambda request: request.url in page.reports or page.events.append(request))
    return page


@pytest.fixture(scope="module")
def tab(browser):
    """A page that all tests share, since opening one takes longer than most tests."""
    return open_tab(browser)


@pytest.fixture
def open_report(tab, tmp_path):
    def render_and_open(report, page=tab, viewport=DESKTOP_VIEWPORT, color_scheme="light"):
        # A unique filename stops the browser from restoring the form state and scroll position of a previous report.
        path = tmp_path / f"report-{len(page.reports)}.html"
        path.write_text(render_report(report, "html"), encoding="utf-8")
        page.reports.add(path.as_uri())
        page.events.clear()
        page.set_viewport_size(viewport)
        page.emulate_media(color_scheme=color_scheme)
        page.goto(path.as_uri())
        return page

    return render_and_open


def get_section_pod_names(page, section):
    return [name.split()[0] for name in page.locator(f"#{section} tbody th").all_inner_texts()]


def test_the_page_opens_with_the_verdict_and_loads_nothing(open_report):
    report = build_cluster_result(5, 4, 4)
    page = open_report(report)
    assert page.inner_text("body").startswith("\n\n".join(format_headline(report)))
    assert page.locator("#nodes .bar").count() == 15
    assert page.events == []


def test_large_cluster_heat_map_marks_overloaded_nodes_with_a_clip_path(open_report):
    report = build_cluster_result(200, 0, 0)
    page = open_report(report)
    clip_paths = page.eval_on_selector_all(".heat i", "cells => cells.map(cell => getComputedStyle(cell).clipPath)")
    assert len(clip_paths) == 400
    assert sum(clip_path != "none" for clip_path in clip_paths) == sum(
        node.hot_before + node.hot_after for node in report.nodes
    )


def test_filter_is_keyboard_accessible_and_searches_beyond_the_first_page(open_report):
    report = build_cluster_result(5, 300, 4)
    page = open_report(report)
    for _ in range(page.locator("nav a").count() + 1):
        page.keyboard.press("Tab")
    page.keyboard.type("SHOP 0012b")
    assert get_section_pod_names(page, "moves") == [f"shop/{report.moves[-1].pod}"]
    assert page.inner_text("#moves output") == "Showing 1 of 1 (300 in all)"


def test_held_pods_are_filtered_by_reason_and_paginated(open_report):
    report = build_cluster_result(5, 0, 200)
    page = open_report(report)
    page.select_option("[name=kind]", "held:no-room")
    assert len(get_section_pod_names(page, "held")) == 25
    page.press("#held button", "Enter")
    assert get_section_pod_names(page, "held") == [f"shop/{pod.pod}" for pod in report.held if pod.reason == "no-room"]
    assert page.is_hidden("#held button")


def test_page_respects_the_preferred_color_scheme(open_report):
    def get_background_red_channel(scheme):
        page = open_report(build_cluster_result(5, 1, 1), color_scheme=scheme)
        return page.evaluate("Number(getComputedStyle(document.body).backgroundColor.match(/[0-9]+/)[0])")

    assert get_background_red_channel("dark") < 50 < 200 < get_background_red_channel("light")


LONG_NAME_TEMPLATE = "ip-10-120-33-{}.eu-central-1.compute.internal"


def build_two_namespace_result():
    """Returns a `Result` with rows for two namespaces and two source nodes, where one name is a prefix of the other."""
    return build_result(
        nodes=[
            build_node_report("n1"),
            build_node_report("n12"),
            build_node_report("n2", 10, 30),
            build_node_report("quiet", 10, 10),
        ],
        moves=[build_move_report("a", namespace="team-1"), build_move_report("b", namespace="team-12", source="n12")],
        held=[build_held_report("c", namespace="team-1"), build_held_report("d", namespace="team-12", node="n12")],
        unplaced=[replace(build_unplaced_report("e"), namespace="team-12", node="n12")],
    )


def get_all_pod_names(page):
    return [
        name.partition("/")[2]
        for section in ("moves", "held", "pending")
        for name in get_section_pod_names(page, section)
    ]


def is_in_viewport(page, selector):
    box, viewport = page.locator(selector).first.bounding_box(), page.viewport_size
    return all(0 <= box[start] <= viewport[size] - box[size] for start, size in (("x", "width"), ("y", "height")))


@pytest.mark.parametrize("node_count", [5, 200])
def test_phone_viewport_has_no_horizontal_overflow(open_report, node_count):
    page = open_report(
        build_cluster_result(node_count, 30, 30, is_live=True, name_template=LONG_NAME_TEMPLATE),
        viewport=PHONE_VIEWPORT,
    )
    count_overflows_script = "boxes => boxes.filter(box => box.scrollWidth > box.clientWidth).length"
    assert page.eval_on_selector_all("html, .scroll", count_overflows_script) == 0


def test_initial_phone_viewport_shows_a_node_name_and_state(open_report):
    page = open_report(build_cluster_result(5, 30, 30, name_template=LONG_NAME_TEMPLATE), viewport=PHONE_VIEWPORT)
    assert is_in_viewport(page, ".loads tbody th")
    assert is_in_viewport(page, ".loads .tag")


def test_namespace_filter_matches_exactly_in_every_table_until_cleared(open_report):
    page = open_report(build_two_namespace_result())
    page.select_option("[name=namespace]", "team-1")
    assert get_all_pod_names(page) == ["a", "c"]
    assert page.inner_text("#pending output") == "No Pending pods match the filter (1 in all)"
    page.press("[name=text]", "Enter")
    page.click("text=Clear")
    assert get_all_pod_names(page) == ["a", "b", "c", "d", "e"]
    assert page.events == []


def test_filter_persists_across_navigation_and_reload(open_report):
    page = open_report(build_two_namespace_result())
    page.select_option("[name=namespace]", "team-12")
    page.fill("[name=text]", "statefulset")
    page.click("nav [href='#held']")
    page.goto("about:blank")
    for navigate in (page.go_back, page.reload, page.go_back):
        navigate()
        assert (page.input_value("[name=text]"), get_all_pod_names(page)) == ("statefulset", ["d"])


def test_clicking_a_node_row_filters_moves_and_back_restores_the_previous_filter(open_report):
    page = open_report(build_two_namespace_result())
    page.click(".loads a:text-is('n1')")
    assert get_all_pod_names(page) == ["a", "c"]
    assert is_in_viewport(page, "#moves tbody th")
    page.go_back()
    page.click(".loads [data-node=n2] .bar")
    assert get_all_pod_names(page) == ["a", "b"]
    page.go_back()
    page.select_option("[name=namespace]", "team-12")
    page.click(".loads a:text-is('quiet')")
    assert page.inner_text("#moves output").startswith("No moves match")
    page.go_back()
    assert (page.input_value("[name=namespace]"), get_all_pod_names(page)) == ("team-12", ["b", "d", "e"])


@pytest.mark.parametrize("viewport", [DESKTOP_VIEWPORT, PHONE_VIEWPORT])
@pytest.mark.parametrize("node_count", [25, 300])
def test_typing_in_the_filter_keeps_the_current_table_in_view(open_report, viewport, node_count):
    page = open_report(build_cluster_result(node_count, 100, 100), viewport=viewport)
    page.click("nav [href='#held']")
    page.evaluate("document.querySelector('[name=text]').focus({preventScroll: true})")
    for character in "shop/db-1":
        page.keyboard.type(character)
        assert is_in_viewport(page, "#held tbody th")
    assert (
        page.inner_text("#matches") == f"0 of {node_count} nodes 0 of 100 moves 11 of 100 held pods 0 of 1 suggestion"
    )


@pytest.mark.parametrize("filler_count", [0, 50])
@pytest.mark.parametrize(("field", "value"), [("pool", "batch"), ("node", "n12")])
def test_pool_or_node_filters_every_table(open_report, filler_count, field, value):
    report = build_two_namespace_result()
    report.nodes[1].pool = "batch"
    report.nodes += [build_node_report(f"filler-{index}") for index in range(filler_count)]
    report.advice = [
        Advice("no-request", namespace, "Deployment/web", "Add one.") for namespace in ("team-1", "team-12")
    ]
    page = open_report(report)
    page.select_option(f"[name={field}]", value)
    page.evaluate("document.querySelector('details')?.setAttribute('open', '')")
    assert get_all_pod_names(page) == ["b", "d", "e"]
    assert page.locator(".loads tbody tr:visible a").all_inner_texts() == ["n12"]
    assert page.locator(".pool:visible").count() == 1
    assert page.locator("#advice tbody small").all_inner_texts() == ["team-12"]
    assert page.inner_text("#matches").startswith(f"1 of {4 + filler_count} nodes 1 of 1 Pending pod 1 of 2 moves")
    assert page.events == []


def test_back_and_reload_restore_the_position_and_the_expanded_rows(open_report):
    page = open_report(build_cluster_result(300, 300, 0))
    page.click("summary")
    page.click("#nodes .listing > button")
    link = page.locator(".loads a").nth(80)
    link.scroll_into_view_if_needed()
    expected_box = link.bounding_box()
    link.click()
    assert page.locator(".loads a").count() == 1
    for navigate in (page.go_back, page.reload):
        navigate()
        assert link.bounding_box() == expected_box


def test_clicking_a_heat_map_cell_filters_moves_by_node(open_report):
    report = build_cluster_result(200, 300, 0)
    source = report.moves[-1].source
    page = open_report(report)
    page.click(f".heat [title={source}]")
    assert get_section_pod_names(page, "moves") == [
        f"shop/{move_report.pod}" for move_report in report.moves if move_report.source == source
    ]
    assert is_in_viewport(page, "#moves tbody th")


def test_each_placement_is_labeled_and_only_mispredictions_are_highlighted(open_report):
    moves = [
        build_completed_move("likeliest"),
        build_completed_move("listed", landed="n3", alternatives=["n3", "n4"]),
        build_completed_move("unlisted", landed="n9"),
        build_completed_move("missed", landed="n5", as_predicted=False),
        build_move_report("refused", outcome="refused"),
    ]
    page = open_report(build_result(dry_run=False, moves=moves))
    actual = page.locator("[data-label=Actual]")
    expected_labels = ["n5 not predicted", "refused", "n2 as predicted", "n3 also predicted", "n9 also predicted"]
    assert actual.all_inner_texts() == expected_labels
    assert actual.locator(".bad").all_inner_texts() == ["not predicted"]
    assert "or n3, n4" in page.inner_text("#moves")
    expected_summary = (
        "3 of 4 pods scheduled as predicted, 2 of them on a predicted node other than the likeliest;"
        " 1 not as predicted."
    )
    assert page.inner_text(".landings") == expected_summary


def test_printing_shows_every_row_and_restores_pagination(open_report):
    page = open_report(build_cluster_result(60, 70, 80))
    count_visible_rows_script = "[...document.querySelectorAll('tbody tr')].filter(row => row.checkVisibility()).length"
    page.evaluate(f"addEventListener('beforeprint', () => window.printed = {count_visible_rows_script})")
    page.pdf()
    assert page.evaluate("window.printed") == 60 + 70 + 80 + 1
    assert page.evaluate(count_visible_rows_script) == 25 + 25 + 1


@pytest.mark.parametrize(
    ("report", "expected_text"),
    [
        (build_result(), "No pod is held."),
        (build_result(job="drain", subjects=["n1"], moves=[build_move_report()]), "No blockers."),
        (build_result(job="drain", subjects=["n1"], dry_run=False, ending="timeout"), "No pod is held."),
    ],
)
def test_page_shows_a_placeholder_when_no_pod_is_held(open_report, report, expected_text):
    page = open_report(report)
    assert (page.inner_text("#held p"), page.events) == (expected_text, [])


def test_initial_phone_viewport_shows_drain_blockers_and_unschedulable_pods(open_report):
    drain_result = build_result(
        job="drain", subjects=["n1"], ending="blocked", nodes=[build_node_report()], held=[build_held_report()]
    )
    what_if_result = build_result(
        job="what-if", nodes=[build_node_report(state="removed")], unplaced=[build_unplaced_report()]
    )
    for report, section, expected_detail in (
        (drain_result, "#held", build_held_report().detail),
        (what_if_result, "#pending", build_unplaced_report().detail),
    ):
        page = open_report(report, viewport=PHONE_VIEWPORT)
        assert page.inner_text(f"{section} .prose") == expected_detail
        assert is_in_viewport(page, f"{section} .prose")


def test_without_scripts_the_first_rows_show_and_the_rest_are_counted(open_report, browser):
    page = open_report(build_cluster_result(5, 30, 0), open_tab(browser, java_script_enabled=False))
    assert len(get_section_pod_names(page, "moves")) == 25
    assert "5 more rows not shown" in page.inner_text("#moves")


def test_markup_in_a_name_is_rendered_as_text(open_report):
    name = '"></template><img src=x onerror=alert(1)><script>alert(2)</script>'
    page = open_report(build_result_filled_with(name))
    assert name in page.inner_text("h1")
    assert page.locator("img").count() == 0
    assert page.events == []


def test_content_security_policy_blocks_injected_scripts(open_report):
    page = open_report(build_cluster_result(5, 1, 1))
    page.evaluate("document.body.append(Object.assign(document.createElement('script'), {text: 'window.ran = true'}))")
    assert page.evaluate("window.ran") is None
