"""NodeDeclaredFeatures keeps a pod off nodes whose kubelet lacks a feature that it needs. It is on from 1.36."""

from rebalancer.cluster.api.pods import PodSpec
from rebalancer.scheduler.arrays import Mask
from rebalancer.scheduler.nodes import NodeTable


def filter_nodes(nodes: NodeTable, spec: PodSpec) -> Mask:
    return nodes.match_features(_get_required_features(spec))


def _get_required_features(spec: PodSpec) -> frozenset[str]:
    containers = spec.containers + spec.init_containers
    rules = [rule for container in containers for rule in container.restart_policy_rules]
    requirements = {
        "RestartAllContainersOnContainerExits": any(rule.action == "RestartAllContainers" for rule in rules),
        "UserNamespacesHostNetworkSupport": spec.host_network and not spec.host_users,
        "VolumeBindMountOptions": any(
            mount.bind_mount_options for container in containers for mount in container.volume_mounts
        ),
    }
    return frozenset(feature for feature, is_required in requirements.items() if is_required)
