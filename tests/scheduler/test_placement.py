import random

import pytest
from msgspec.structs import replace

from tests.support.scheduler.random_clusters import generate_cluster_manifests
from tests.support.scheduler.random_pods import PodGenerator
from tests.support.scheduler.scheduler_fixture import SchedulerFixture


def get_rejections_and_scores(fixture, document):
    simulation = fixture.simulate_scheduling(document)
    rejections = {name: mask.tolist() for name, mask in simulation.get_rejections().items()}
    # A plugin that scores 0 on every node is equivalent to a skipped plugin.
    return rejections, {
        plugin: plugin_scores
        for plugin, plugin_scores in fixture.get_plugin_scores(document).items()
        if any(plugin_scores)
    }


def apply_random_state(rng, document, node_names):
    node, state = rng.choice(node_names), rng.choice(("live", "live", "live", "terminating", "finished", "nominated"))
    deletion_metadata = {"deletionTimestamp": "2026-01-01T00:00:00Z"} if state == "terminating" else {}
    status = {"finished": {"phase": "Failed"}, "nominated": {"nominatedNodeName": node}}.get(state, {})
    spec = document["spec"] | {"nodeName": "" if state == "nominated" else node}
    return document | {"metadata": document["metadata"] | deletion_metadata, "spec": spec, "status": status}


@pytest.mark.parametrize(("seed", "node_count"), [(1, 6), (2, 12), (3, 30), (4, 120)])
def test_incrementally_updated_placement_matches_a_rebuilt_placement(seed, node_count):
    rng = random.Random(seed)
    objects = generate_cluster_manifests(rng, node_count)
    generator, incremental, documents_by_uid = PodGenerator(rng, objects, 34), SchedulerFixture(*objects), {}
    for step in range(1, 8 * node_count + 1):
        document = apply_random_state(
            rng, generator.generate_pod(f"p{rng.randrange(2 * node_count)}"), generator.node_names
        )
        decoded_pod, action = incremental.decode_pod(document), rng.random()
        if action < 0.7:
            # The placement has a fast path for updates that change only a pod's state.
            incremental.placement.put_pod(replace(decoded_pod, deleted_at=rng.choice((None, 1))))
            incremental.placement.put_pod(decoded_pod)
            documents_by_uid[decoded_pod.uid] = document
        elif action < 0.8:
            incremental.placement.discard_pod(decoded_pod.uid)
            documents_by_uid.pop(decoded_pod.uid, None)
        else:
            with incremental.placement.assume_pod(decoded_pod.uid, rng.choice((decoded_pod, None))):
                incremental.get_plugin_scores(generator.generate_pod("passing"))
        if step % (2 * node_count) == 0:
            rebuilt = SchedulerFixture(*objects, *documents_by_uid.values())
            for incoming in [generator.generate_pod("new") for _ in range(10)]:
                assert get_rejections_and_scores(incremental, incoming) == get_rejections_and_scores(rebuilt, incoming)
            assert [node_pods.keys() for node_pods in incremental.placement.pods_by_node] == [
                node_pods.keys() for node_pods in rebuilt.placement.pods_by_node
            ]
            assert (
                incremental.placement.requested_without_terminating["cpu"].tolist()
                == rebuilt.placement.requested_without_terminating["cpu"].tolist()
            )
