import msgspec

from rebalancer.cluster.history import History, UsageAdjustment

NOW = 1_800_000_000


def test_the_history_fits_a_config_map_with_the_longest_names_and_keeps_the_newest():
    history, node = History(), "n" * 253
    keys = [f"{'s' * 63}/ReplicationController/{index:0253}" for index in range(5000)]
    for age, key in enumerate(keys):
        history.last_moved_at[key] = NOW - age
        history.record_backoff(key, NOW - age, "why " * 100)
        history.usage_adjustments.append(UsageAdjustment(NOW, key, node, node, {"cpu": 10**9, "memory": 10**15}))
    pruned = history.prune_expired(NOW, cooldown_seconds=86400, backoff_seconds=3600)
    assert len(msgspec.json.encode(pruned)) < 2**20 - 50_000  # reserves space for the temporary changes
    assert keys[0] in pruned.last_moved_at.keys() & pruned.backoffs.keys()
