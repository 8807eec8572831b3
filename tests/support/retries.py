"""Lets a test retry requests without waiting, through tenacity's own extension points."""

from contextlib import contextmanager
from functools import partial
from random import Random
from unittest.mock import patch

import tenacity
from tenacity.stop import stop_base


class StopAfterIdleTime(stop_base):
    """Stops after `seconds` of accumulated sleep time between attempts, since no wall-clock time elapses."""

    def __init__(self, seconds):
        self.seconds = seconds

    def __call__(self, retry_state):
        return retry_state.idle_for >= self.seconds


@contextmanager
def patch_retry_sleep(sleep):
    """Patches tenacity to wait between attempts by calling `sleep`, with deterministic jitter."""
    retrying = partial(tenacity.Retrying, sleep=sleep)
    with (
        patch.multiple(tenacity, Retrying=retrying, stop_after_delay=StopAfterIdleTime),
        patch("random.random", Random(0).random),
    ):
        yield
