"""Builds GPU nodes, spot nodes and the apps that use them."""

from tests.support.objects import App, Node

GPU = "nvidia.com/gpu"
CAPACITY_TYPE = "karpenter.sh/capacity-type"


def build_gpu_node(name, gpu_count=8, resource=GPU, **fields):
    return Node(name, resources={resource: str(gpu_count)}, **fields)


def build_gpu_app(name, replica_nodes, gpu_count=1, cpu=100, resource=GPU, **fields):
    resources = {"requests": {"cpu": f"{cpu}m", resource: str(gpu_count)}, "limits": {resource: str(gpu_count)}}
    return App(name, replica_nodes, cpu, container={"resources": resources}, **fields)


def build_typed_nodes(**capacity_types):
    """Returns a node for each keyword argument, whose value is its capacity type."""
    return [Node(name, labels={CAPACITY_TYPE: capacity_type}) for name, capacity_type in capacity_types.items()]
