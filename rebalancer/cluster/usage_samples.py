"""The NodeMetrics and PodMetrics of metrics.k8s.io, from the API or from a file."""

from datetime import datetime

from msgspec import Struct

from rebalancer.cluster.quantities import CPU, MEMORY, Amounts, Quantity, parse_measured_amount

MAX_SAMPLE_AGE_SECONDS = 300


class _SampleMetadata(Struct, gc=False):
    name: str
    namespace: str = ""


class _ResourceUsage(Struct, gc=False, frozen=True):
    cpu: Quantity | None = None
    memory: Quantity | None = None


class _Container(Struct, gc=False):
    usage: _ResourceUsage = _ResourceUsage()


class Sample(_Container, kw_only=True):
    """A node's sample has a usage of its own. A pod's has one for each container."""

    metadata: _SampleMetadata
    timestamp: datetime
    containers: list[_Container] | None = None

    def compute_total_usage(self) -> Amounts | None:
        cpu = memory = 0
        for container in self.containers or [self]:
            usage = container.usage
            if usage.cpu is None or usage.memory is None:
                return None
            cpu += parse_measured_amount(CPU, usage.cpu)
            memory += parse_measured_amount(MEMORY, usage.memory)
        return {CPU: cpu, MEMORY: memory}
