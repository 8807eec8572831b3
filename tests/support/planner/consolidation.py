"""Builds policies and apps for tests of HighNodeUtilization, and reads their plans."""

from tests.support.objects import App
from tests.support.planner.clusters import (
    build_policy,
)

UNLIMITED = {"total": "unlimited"}


def build_consolidation_policy(other_strategies=None, limits=UNLIMITED, moves=None, **arguments):
    return build_policy(
        {"HighNodeUtilization": arguments, **(other_strategies or {})}, limits=limits, moves=moves or {}
    )


def build_single_replica_apps(node, *cpu_requests, **fields):
    return [App(f"{node}{'abcdefghijkl'[index]}", [node], cpu, **fields) for index, cpu in enumerate(cpu_requests)]


def get_freed_nodes(plan):
    return [node.name for node in plan.result.empty if node.freed]
