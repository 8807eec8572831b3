"""The `run_cli` fixture, which `tests/conftest.py` makes available to every test."""

import logging
import sys

import pytest

from rebalancer.cli import main
from tests.support.e2e.cluster import CommandResult


@pytest.fixture
def run_cli(monkeypatch, capfd):
    """Returns a function that runs the CLI entry point in this process.

    Its keyword arguments set REBALANCER_* variables.
    """
    monkeypatch.setattr(logging.root, "handlers", [])
    monkeypatch.setattr(main.gc, "disable", lambda: None)
    monkeypatch.setattr(main.gc, "freeze", lambda: None)

    def invoke_main(*args, **variables):
        with monkeypatch.context() as patch, pytest.raises(SystemExit) as exit_info:
            patch.setattr(sys, "argv", ["rebalance", *map(str, args)])
            for name, value in variables.items():
                patch.setenv(f"REBALANCER_{name}", str(value))
            main.main()
        return CommandResult(exit_info.value.code, *capfd.readouterr())

    yield invoke_main
    logging.captureWarnings(False)
    logging.getLogger("rebalancer").setLevel(logging.NOTSET)
