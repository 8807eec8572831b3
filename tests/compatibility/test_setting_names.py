"""Commands, flags and REBALANCER_* variables keep their version 1 names."""

import re

import click
import pytest

from rebalancer.cli.main import rebalance
from rebalancer.cli.options import get_explicit_flags
from rebalancer.runner.settings import load_settings
from rebalancer.sandbox.binaries import SandboxSettings
from tests.support.documents import load_json_fixture

FLAGS = load_json_fixture("flags.json")
SETTINGS = load_json_fixture("settings.json")


def parse_settings(arguments=()):
    """Returns the settings by attribute name, for a command line that is parsed but not run."""
    command = rebalance
    if arguments and arguments[0] in rebalance.commands:
        command, arguments = rebalance.commands[arguments[0]], arguments[1:]
    with command.make_context("rebalance", list(arguments)):
        return load_settings(get_explicit_flags()).model_dump(mode="json")


@pytest.mark.parametrize("command", FLAGS)
def test_command_has_every_flag(run_cli, command):
    result = run_cli(*command.split(), "--help")
    assert result.code == 0
    option_columns = re.findall(r"^  (-\S+(?: -\S+)*)", click.unstyle(result.stdout), re.M)
    assert set(FLAGS[command]) <= set(" ".join(option_columns).replace(",", "").split())


@pytest.mark.parametrize("variable", SETTINGS)
def test_variable_and_its_flags_set_the_same_setting(monkeypatch, variable):
    sample, defaults = SETTINGS[variable], parse_settings()
    with monkeypatch.context() as patch:
        patch.setenv(variable, sample["value"])
        settings = parse_settings()
    assert [value for name, value in settings.items() if value != defaults[name]] == sample["parsed"]
    for arguments in sample["commandLines"]:
        assert parse_settings(arguments) == settings


def test_pause_reads_its_duration_from_a_variable(run_cli):
    assert "invalid-duration" in run_cli("pause", FOR="invalid-duration").stderr


@pytest.mark.parametrize("variable", ["REBALANCER_SANDBOX_BINARIES", "REBALANCER_SANDBOX_CACHE"])
def test_sandbox_reads_its_directory_from_a_variable(monkeypatch, tmp_path, variable):
    monkeypatch.setenv(variable, str(tmp_path))
    assert tmp_path in SandboxSettings().model_dump().values()
