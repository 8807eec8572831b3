"""Runs a dry-run pass in the test process, so that a test can compare plans."""

import threading

from rebalancer.runner.run_pass import run_pass

STOP = threading.Event()


def compute_plan(settings, session=None):
    result = run_pass(settings, STOP, session=session)
    return result.moves, result.held, result.nodes, result.findings
