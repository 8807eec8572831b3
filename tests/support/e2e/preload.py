"""Preloads the modules and caches that every `rebalance` needs, once, in the fork server."""

import gc
import importlib
import pkgutil

import kubernetes.client

import rebalancer
from rebalancer.cluster.kinds import BUILT_IN_KINDS
from rebalancer.kube.protobuf.decoding import get_decoder
from rebalancer.policy.loading import load_policy

for module in pkgutil.walk_packages(rebalancer.__path__, "rebalancer."):
    if not module.name.endswith("__main__"):
        importlib.import_module(module.name)
kubernetes.client.AppsV1Api()
for kind in BUILT_IN_KINDS:
    get_decoder(kind)
load_policy(None)
# A garbage collection in a fork would otherwise copy every page that it inherited.
gc.freeze()
