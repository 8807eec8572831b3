"""A real Prometheus on loopback, and generated cAdvisor series to backfill it with."""

import contextlib
import struct
from functools import cache

import urllib3

from rebalancer.sandbox import install_packages
from rebalancer.sandbox.processes import ProcessGroup, find_free_ports

CPU_METRIC, MEMORY_METRIC = "container_cpu_usage_seconds_total", "container_memory_working_set_bytes"
_POOL = urllib3.PoolManager(retries=False)


@contextlib.contextmanager
def run_prometheus(series=()):
    """Starts Prometheus, stores `series` in it, and yields its URL.

    Each of `series` is a dict of labels and a list of (Unix time, value). The first must have the oldest sample, since
    Prometheus rejects a sample that is over an hour older than its first.
    """
    (port,) = find_free_ports(1)
    url = f"http://127.0.0.1:{port}"

    def is_ready():
        with contextlib.suppress(urllib3.exceptions.HTTPError):
            return _POOL.request("GET", f"{url}/-/ready").status == 200

    with contextlib.closing(ProcessGroup(install_packages(["prometheus"]))) as processes:
        (processes.directory / "prometheus.yml").write_text("scrape_configs: []")
        processes.start_process(
            "prometheus", {"web.listen-address": f"127.0.0.1:{port}", "enable-feature": "remote-write-receiver"}
        )
        processes.wait_until_ready("prometheus", is_ready)
        if message := _encode_write_request(series):
            response = _POOL.request("POST", f"{url}/api/v1/write", body=_encode_snappy_literal(message))
            assert response.status == 204, response.data
        yield url


def build_container_series(pod, start_time, usages, interval_seconds=60, **labels):
    """Returns the two series of a container of `pod`. `usages` has the millicores and MiB for each interval."""
    labels = {"namespace": "default", "pod": pod, "container": "main", **labels}
    cpu_seconds, cpu_samples, memory_samples = 0, [(start_time, 0)], []
    for index, (cpu, memory) in enumerate(usages, 1):
        cpu_seconds += cpu * interval_seconds / 1000
        cpu_samples.append((start_time + index * interval_seconds, cpu_seconds))
        memory_samples.append((start_time + index * interval_seconds, memory * 2**20))
    return [({"__name__": CPU_METRIC, **labels}, cpu_samples), ({"__name__": MEMORY_METRIC, **labels}, memory_samples)]


def _encode_write_request(series):
    """Returns the protobuf `prometheus.WriteRequest` for `series`."""
    return b"".join(
        _encode_field(1, b"".join([*map(_encode_label, sorted(labels.items())), *map(_encode_sample, samples)]))
        for labels, samples in series
    )


@cache
def _encode_label(label):
    name, value = label
    return _encode_field(1, _encode_field(1, name.encode()) + _encode_field(2, value.encode())) if value else b""


@cache
def _encode_sample(sample):
    timestamp, value = sample
    return _encode_field(2, struct.pack("<BdB", 0x09, value, 0x10) + _encode_varint(round(timestamp * 1000)))


def _encode_field(number, payload):
    return bytes([number << 3 | 2]) + _encode_varint(len(payload)) + payload


def _encode_varint(value):
    encoded = bytearray()
    while value > 0x7F:
        encoded.append(value & 0x7F | 0x80)
        value >>= 7
    return bytes([*encoded, value])


def _encode_snappy_literal(data):
    """Returns `data` as a snappy block of one literal, which needs no compressor."""
    return _encode_varint(len(data)) + struct.pack("<BI", 63 << 2, len(data) - 1) + data
