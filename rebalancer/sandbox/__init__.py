"""A temporary real control plane on loopback, for the demo, rehearsals and tests."""

from rebalancer.sandbox.api import Api, ApiError, Json, SandboxError, wait_until
from rebalancer.sandbox.binaries import install_packages
from rebalancer.sandbox.cluster_builder import populate_cluster
from rebalancer.sandbox.objects import App, Node
from rebalancer.sandbox.session import Sandbox

__all__ = [
    "Api",
    "ApiError",
    "App",
    "Json",
    "Node",
    "Sandbox",
    "SandboxError",
    "install_packages",
    "populate_cluster",
    "wait_until",
]
