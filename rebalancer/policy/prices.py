"""The policy's `prices` section."""

from typing import Annotated

from pydantic import Field

from rebalancer.cluster.capacity_types import CapacityType
from rebalancer.policy.values import Name, Section, create_error_override

_Price = Annotated[
    float, Field(gt=0, le=1e12, strict=True), create_error_override("a number greater than 0, such as 0.192")
]
_Currency = Annotated[str, Field(pattern=r"^[A-Z]{3}$"), create_error_override("a currency code, such as USD or EUR")]


class InstancePrices(Section):
    """The hourly price of one instance type, by capacity type."""

    on_demand: _Price | None = Field(None, description="For on-demand nodes, and nodes with no capacity type label.")
    spot: _Price | None = Field(None, description="For spot and preemptible nodes.")
    reserved: _Price | None = Field(None, description="For nodes in a capacity reservation.")

    def get_price(self, capacity_type: CapacityType | None) -> float | None:
        return {"spot": self.spot, "reserved": self.reserved}.get(capacity_type or "", self.on_demand)


class Prices(Section):
    """The hourly prices of nodes."""

    currency: _Currency = Field("USD", description="The currency of the prices, for reports and metrics.")
    hourly: dict[Name, InstancePrices] = Field(
        {}, description="By the value of the node label node.kubernetes.io/instance-type."
    )
