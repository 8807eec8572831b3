import re
from pathlib import Path

import click
import pytest

from rebalancer.cli import options
from rebalancer.cli.main import rebalance
from rebalancer.cluster.durations import parse_duration
from rebalancer.errors import InputError
from rebalancer.runner.settings import Settings, load_settings

USAGE_DOCUMENTATION = (Path(__file__).parents[2] / "docs/usage.md").read_text()
COMMANDS = [rebalance, *rebalance.commands.values()]
OPTIONS = [option for command in COMMANDS for option in command.params if isinstance(option, click.Option)]
# A stale environment variable must not select nodes to drain, allow data loss or downtime, or run a command.
COMMAND_LINE_ONLY_OPTIONS = {
    "selector",
    "delete_emptydir_data",
    "allow_downtime",
    "allow_pending",
    "wait_for_budgets",
    "wait_for_jobs",
    "force",
    "pod_selector",
    "ignore_daemonsets",
    "grace_period",
    "skip_wait_for_delete_timeout",
    "chunk_size",
    "disable_eviction",
    "destination",
    "rolling",
    "command",
    "version",
}


def test_every_option_has_a_variable_and_every_setting_but_two_has_an_option():
    names = {option.name for option in OPTIONS if not option.envvar}
    assert names - Settings.model_fields.keys() == COMMAND_LINE_ONLY_OPTIONS
    assert Settings.model_fields.keys() - names == {"lease_duration", "service_account_dir"}


def test_usage_documentation_lists_every_command_option_and_variable():
    expected = {f"rebalance {name}" for name in rebalance.commands} | {
        flag for option in OPTIONS for flag in option.opts
    }
    expected |= {f"REBALANCER_{name.upper()}" for name in ("lease_duration", "service_account_dir", "for")}
    assert {term for term in expected if term not in USAGE_DOCUMENTATION} == set()


def test_help_defaults_match_settings_defaults():
    documented_defaults = {
        option.name: match[1] for option in OPTIONS if (match := re.search(r"default: (\S+)\]", option.help))
    }
    for name in documented_defaults.keys() & Settings.model_fields.keys() - {"policy", "time_zone"}:
        default = Settings.model_fields[name].default
        assert (
            parse_duration(documented_defaults[name])
            if name.endswith(("timeout", "ready", "window"))
            else type(default)(documented_defaults[name])
        ) == default


def test_flag_overrides_its_variable_even_if_the_variable_is_invalid(monkeypatch):
    for name, value in {"MAX_EVICTIONS": "many", "TIMEOUT": "90s", "WITHOUT_NODE": "a=b,c=d", "POLICY": ""}.items():
        monkeypatch.setenv(f"REBALANCER_{name}", value)
    settings = load_settings({"max_evictions": "0"})
    assert (settings.max_evictions, settings.timeout, settings.without_node, settings.policy) == (
        0,
        90,
        ("a=b,c=d",),
        None,
    )
    with pytest.raises(InputError, match=r"^REBALANCER_MAX_EVICTIONS: "):
        load_settings({})


def test_once_overrides_schedule_variable_but_not_dry_run_variable(monkeypatch):
    for name, value in {"SCHEDULE": "@hourly", "TIME_ZONE": "UTC", "DRY_RUN": "true"}.items():
        monkeypatch.setenv(f"REBALANCER_{name}", value)
    settings = load_settings({"once": True})
    assert (settings.once, settings.schedule, settings.time_zone, settings.dry_run) == (True, None, None, True)


@pytest.mark.parametrize(("interval", "expected"), [("0", (True, None)), ("0s", (True, None)), ("5m", (False, 300))])
def test_zero_descheduling_interval_runs_one_pass(interval, expected):
    settings = load_settings({"descheduling_interval": interval})
    assert (settings.once, settings.every) == expected


def test_tilde_expands_to_home_directory():
    assert load_settings({"policy": "~/policy.yaml"}).policy == Path.home() / "policy.yaml"


def test_all_invalid_values_are_reported_in_one_error():
    flags = {"every": "0", "namespace": "A b", "timeout": "5", "lease": "x", "qps": "nan", "request_timeout": "999d"}
    with pytest.raises(InputError) as exc_info:
        load_settings(flags)
    lines = str(exc_info.value).splitlines()
    assert [line.partition(":")[0] for line in lines] == [f"--{name.replace('_', '-')}" for name in flags]
    assert lines[-1].endswith("at most 365d")


def test_help_lists_commands_first_and_groups_options_under_headings():
    group = options.Group("rebalance", rebalance.commands, params=rebalance.params)
    text = group.get_help(click.Context(group))
    assert re.findall(r"^(\w.*):$", text, re.M)[:3] == ["Commands", "Options", "When to run"]
    assert re.findall(r"--[\w-]+", text.partition("Options:")[2].partition("When to run:")[0]) == [
        "--version",
        "--help",
    ]
