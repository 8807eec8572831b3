"""Builds Argo Rollout manifests."""

from rebalancer.sandbox.objects import build_manifest


def build_rollout(name):
    status = {"observedGeneration": "7", "phase": "Healthy", "currentPodHash": "a", "stableRS": "a"}
    fields = {"metadata": {"generation": 7}, "spec": {"replicas": 3}, "status": status}
    return build_manifest("argoproj.io/v1alpha1", "Rollout", name, "default", **fields)
