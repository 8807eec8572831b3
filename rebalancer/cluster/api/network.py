"""The NetworkPolicy fields that determine which labels a pod's traffic depends on."""

from typing import Annotated

from msgspec import field

from rebalancer.cluster.api.meta import ApiStruct, LabelSelector, Object


class Peer(ApiStruct, frozen=True):
    pod_selector: Annotated[LabelSelector | None, 1] = None


class IngressRule(ApiStruct, frozen=True):
    peers: Annotated[tuple[Peer, ...], 2] = field(default=(), name="from")


class EgressRule(ApiStruct, frozen=True):
    peers: Annotated[tuple[Peer, ...], 2] = field(default=(), name="to")


class NetworkPolicySpec(ApiStruct, frozen=True):
    pod_selector: Annotated[LabelSelector, 1] = LabelSelector()
    ingress: Annotated[tuple[IngressRule, ...], 2] = ()
    egress: Annotated[tuple[EgressRule, ...], 3] = ()


class NetworkPolicy(Object, frozen=True):
    spec: Annotated[NetworkPolicySpec, 2] = NetworkPolicySpec()

    @property
    def pod_selectors(self) -> list[LabelSelector]:
        """The policy's own pod selector and those of its peers, which may select pods in other namespaces."""
        rules: tuple[IngressRule | EgressRule, ...] = self.spec.ingress + self.spec.egress
        peers = [peer.pod_selector for rule in rules for peer in rule.peers if peer.pod_selector is not None]
        return [self.spec.pod_selector, *peers]
