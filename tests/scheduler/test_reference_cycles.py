import gc
import random
import weakref

import pytest

from tests.support.scheduler.random_clusters import generate_cluster_manifests
from tests.support.scheduler.random_pods import PodGenerator
from tests.support.scheduler.scheduler_fixture import SchedulerFixture


@pytest.fixture
def disabled_gc():
    was_enabled = gc.isenabled()
    gc.disable()
    yield
    if was_enabled:
        gc.enable()


@pytest.mark.usefixtures("disabled_gc")
@pytest.mark.parametrize("node_count", [12, 120])
def test_used_placement_and_scheduler_are_freed_by_reference_counting(node_count):
    rng = random.Random(node_count)
    manifests = generate_cluster_manifests(rng, node_count)
    generator, fixture = PodGenerator(rng, manifests, 34), SchedulerFixture(*manifests)
    for index in range(60):
        document = generator.generate_pod(f"p{index}")
        fixture.get_possible_nodes(document)
        document["spec"]["nodeName"] = rng.choice(generator.node_names)
        fixture.placement.put_pod(fixture.decode_pod(document))
    references = {
        type(component).__name__: weakref.ref(component)
        for root in (fixture.placement, fixture.scheduler)
        for component in (root, *vars(root).values())
        if type(component).__module__.startswith("rebalancer.") and hasattr(component, "__weakref__")
    }
    assert references.keys() >= {"Placement", "Scheduler", "NodeTable", "ResourceScores", "TermResolver"}

    del fixture

    assert [name for name, reference in references.items() if reference() is not None] == []
