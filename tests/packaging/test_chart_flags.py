"""The chart must render `cmdOptions` to a command line that `rebalance` accepts."""

import pytest
import yaml

from rebalancer.cli.main import rebalance
from rebalancer.cli.options import get_explicit_flags
from rebalancer.runner.settings import load_settings
from tests.support.rendering import CHART, get_container, render_chart

FLAGS = yaml.safe_load((CHART / "flags.yaml").read_text())


def load_rendered_settings(kind="Deployment", **values):
    with rebalance.make_context("rebalance", get_container(render_chart(kind=kind, **values))["args"]):
        return load_settings(get_explicit_flags())


def test_the_chart_lists_exactly_the_flags_of_the_command():
    options = [option for option in rebalance.params if option.name != "version"]
    is_boolean_flag = {name[2:]: option.is_flag for option in options for name in option.opts if name.startswith("--")}
    assert dict.fromkeys(FLAGS["switches"], True) | dict.fromkeys(FLAGS["withValue"], False) == is_boolean_flag
    assert not is_boolean_flag.keys() & {*FLAGS["ignored"], *FLAGS["renamed"]}


@pytest.mark.parametrize("kind", ["CronJob", "Deployment"])
def test_upstream_default_and_ignored_flags_do_not_change_settings(kind):
    options = {"v": 3, "client-connection-qps": 0, **dict.fromkeys(FLAGS["ignored"], "1"), "leader-elect": None}
    assert load_rendered_settings(kind, cmdOptions=options) == load_rendered_settings(kind)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"v": 4, "logging-format": "text"}, {"verbose": True, "log_format": "text"}),
        ({"client-connection-qps": 12.5, "bind-address": "::"}, {"qps": 12.5, "listen": "[::]:10258"}),
        ({"descheduling-interval": "2m", "dry-run": "True"}, {"every": 120, "dry_run": True}),
        ({"max-evictions": 1_000_000, "dry-run": 0}, {"max_evictions": 1_000_000, "dry_run": False}),
        ({"max-evictions": 0}, {"max_evictions": 0}),
    ],
)
def test_flags_preserve_upstream_semantics(options, expected):
    assert load_rendered_settings(cmdOptions=options).model_dump().items() >= expected.items()


def test_null_boolean_flag_is_enabled_as_in_the_upstream_chart():
    options = {"dry-run": None, "ignore-disturbance": False, "schedule": "0 9 * * 1-5", "log-format": "text"}
    assert get_container(render_chart(kind="Deployment", cmdOptions=options))["args"] == [
        "--dry-run",
        "--listen=0.0.0.0:10258",
        "--log-format=text",
        "--schedule=0 9 * * 1-5",
        "--timeout=600s",
    ]
