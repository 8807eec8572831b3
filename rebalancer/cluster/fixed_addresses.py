"""The annotations that request a fixed address from a network plugin. Two pods cannot have one concurrently."""

import re

from rebalancer.cluster.api.meta import Labels

_REDACTED = "redacted"
_ANY_VALUE = re.compile(r"\S")
# Multus takes a list of network names, or JSON selection elements, which may request addresses.
_MULTUS_ADDRESS = re.compile(r'"(ips|mac|infiniband-guid)"\s*:\s*(\[\s*)?"[^"]', re.IGNORECASE)
_VALUE_PATTERNS = {
    "cni.projectcalico.org/ipAddrs": _ANY_VALUE,
    "cni.projectcalico.org/ipAddrsNoIpam": _ANY_VALUE,
    "cni.projectcalico.org/floatingIPs": _ANY_VALUE,
    "ipam.antrea.io/pod-ips": _ANY_VALUE,
    "k8s.v1.cni.cncf.io/networks": _MULTUS_ADDRESS,
    "v1.multus-cni.io/default-network": _MULTUS_ADDRESS,
}
FIXED_ADDRESS_ANNOTATIONS = frozenset(_VALUE_PATTERNS)
"""The keys that are read from pods as well as from pod templates."""
# Kube-OVN's keys start with a provider's name. It writes the assigned addresses to every pod under these same keys,
# so only a template shows a request.
_KUBE_OVN_VALUE_PATTERNS = {
    "ip_address": _ANY_VALUE,
    "mac_address": _ANY_VALUE,
    "ip_pool": re.compile(r"\d+\.\d+\.\d+\.\d+|:"),  # A list of addresses, as opposed to an IPPool's name.
}


def extract_fixed_addresses(annotations: Labels) -> Labels:
    """Returns the entries of `annotations` that request a fixed address, with their values redacted."""
    return {key: _REDACTED for key, value in annotations.items() if _requests_fixed_address(key, value)}


def _requests_fixed_address(key: str, value: str) -> bool:
    pattern = _VALUE_PATTERNS.get(key) or _KUBE_OVN_VALUE_PATTERNS.get(key.partition(".kubernetes.io/")[2])
    return pattern is not None and (value == _REDACTED or pattern.search(value) is not None)
