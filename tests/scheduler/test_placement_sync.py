"""A service caches its `Placement` between passes.

After any pod changes, it must produce the same plan as a new one.
"""

import math
from random import Random

from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from rebalancer.analysis.dry_run import plan_dry_run
from rebalancer.planner.pass_constraints import PassConstraints
from rebalancer.policy.schema import Policy
from rebalancer.scheduler.placement import Placement
from tests.support.planner.random_clusters import build_random_case


@given(st.integers(0, 2**32))
def test_synced_placement_produces_the_same_plan_as_a_new_placement(seed):
    (cluster, policy), random = build_random_case(seed), Random(seed)
    snapshot, policy = cluster.build_snapshot(), Policy.model_validate(policy)
    cached_placement = Placement(snapshot)
    for _ in range(3):
        cached_placement.sync_with_snapshot()
        assert plan_dry_run(snapshot, policy, PassConstraints(), "", math.inf, cached_placement) == plan_dry_run(
            snapshot, policy, PassConstraints()
        )
        for pod in random.sample(list(snapshot.pods.values()), len(snapshot.pods) // 3):
            rescheduled_pod = replace(pod, uid=f"{pod.uid}+", node=random.choice(cluster.nodes).name)
            changed_pod = random.choice(
                [None, rescheduled_pod, replace(pod, ready_since=None), replace(pod, deleted_at=1)]
            )
            del snapshot.pods[pod.uid]
            snapshot.pods |= {changed_pod.uid: changed_pod} if changed_pod else {}
