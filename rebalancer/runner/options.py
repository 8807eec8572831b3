"""Derives the options and constraints of a pass from the `Settings`."""

import os
import socket
from typing import NamedTuple

from rebalancer.cluster.selectors import parse_selector
from rebalancer.planner.brakes import Overrides
from rebalancer.planner.pass_constraints import PassConstraints
from rebalancer.runner.settings import Settings


class PassOptions(NamedTuple):
    """The settings of a live pass. Durations are in seconds."""

    lease: str
    lease_duration: int
    wait: bool
    timeout: float
    replacement_timeout: float
    min_ready: float
    overrides: Overrides
    partial: bool = False
    """Whether a drain moves the pods that it can, even though others are held."""
    usage_window: float = 0
    """How long measured usage must last before the pass acts on it. 0 acts on one sample."""


def build_constraints(settings: Settings) -> PassConstraints:
    own_pod = socket.gethostname() if "KUBERNETES_SERVICE_HOST" in os.environ else ""
    return PassConstraints(
        settings.namespace,
        settings.max_evictions,
        own_pod_name=own_pod,
        label_selector=parse_selector(settings.label_selector),
    )


def build_overrides(settings: Settings) -> Overrides:
    return Overrides(settings.ignore_pause, settings.ignore_disturbance)


def build_pass_options(settings: Settings) -> PassOptions:
    return PassOptions(
        settings.lease,
        round(settings.lease_duration),
        settings.wait,
        settings.timeout,
        settings.replacement_timeout,
        settings.min_ready,
        build_overrides(settings),
        settings.partial,
        settings.usage_window,
    )
