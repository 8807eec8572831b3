"""Exports metrics to a Pushgateway or a text file, for a pass that exits before any scrape.

Failures are only logged.
"""

import logging
from pathlib import Path

from prometheus_client import CollectorRegistry, generate_latest, write_to_textfile
from prometheus_client.parser import text_string_to_metric_families

from rebalancer.errors import RebalancerError
from rebalancer.kube.pushgateway import post_metrics

log = logging.getLogger(__name__)


def push_metrics(registry: CollectorRegistry, gateway_url: str) -> None:
    try:
        post_metrics(gateway_url, generate_latest(registry))
    except RebalancerError as error:
        log.warning("%s", error)


def write_metrics_file(registry: CollectorRegistry, path: Path) -> None:
    try:
        write_to_textfile(str(path), registry)
    except OSError as error:
        log.warning("Could not write metrics to %s: %s", path, error.strerror)


def read_sample(path: Path, name: str) -> float | None:
    """Returns the value of the sample `name` that a previous pass wrote to `path`, or None."""
    try:
        families = text_string_to_metric_families(path.read_text(encoding="utf-8"))
        return next((sample.value for family in families for sample in family.samples if sample.name == name), None)
    except (OSError, ValueError):
        return None
