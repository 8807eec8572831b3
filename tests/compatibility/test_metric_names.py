"""Prometheus metrics keep their version 1 names, types, label names and label values."""

import msgspec
from prometheus_client.parser import text_string_to_metric_families

from rebalancer.report.schema.result import Result
from rebalancer.service.metrics import ServiceMetrics, export_pass_metrics
from tests.support.documents import read_fixture


def parse_series(exposition):
    return {
        (family.type, sample.name, *sorted(sample.labels.items()))
        for family in text_string_to_metric_families(exposition)
        for sample in family.samples
    }


def load_live_result():
    return msgspec.json.decode(read_fixture("reports/live.json"), type=Result)


def test_metrics_file_has_every_series(tmp_path):
    metrics_path = tmp_path / "metrics.prom"
    export_pass_metrics(load_live_result(), None, pushgateway="", text_file=metrics_path)
    assert parse_series(read_fixture("metrics-pass.prom")) <= parse_series(metrics_path.read_text())


def test_service_exposes_every_series():
    metrics = ServiceMetrics()
    metrics.record_pass(load_live_result(), None, 2)
    assert parse_series(read_fixture("metrics-service.prom")) <= parse_series(metrics.render_exposition())
