import pytest

from rebalancer.cluster.selectors import parse_selector
from rebalancer.policy.export import to_yaml
from tests.support.v1alpha2_policies import (
    BALANCE_PLUGINS,
    EVERY_ARGUMENT,
    HEADER,
    LOW_UTILIZATION_ARGUMENTS,
    PROMETHEUS_ARGUMENTS,
    build_profile,
    build_prometheus_policy,
    build_upstream_policy,
)


def build_evictor_policy(**args):
    return build_upstream_policy(DefaultEvictor=args, RemoveDuplicates=None)


def build_extension_points_policy(**plugins):
    return HEADER | {"profiles": [{"pluginConfig": [{"name": "RemoveDuplicates"}], "plugins": plugins}]}


def test_every_plugin_argument_is_converted_and_round_trips(load_content):
    policy = load_content(build_upstream_policy(**EVERY_ARGUMENT)).policy
    native = EVERY_ARGUMENT | {"LowNodeUtilization": EVERY_ARGUMENT["LowNodeUtilization"] | {"pools": "none"}}
    assert len(policy.list_enabled_strategies()) == 10
    assert policy.strategies == load_content({"strategies": native}).policy.strategies
    assert load_content(to_yaml(policy)).policy == policy


def test_upstream_policy_disables_default_rate_limits_but_keeps_safety_defaults(load_content):
    loaded = load_content(build_upstream_policy(LowNodeUtilization=LOW_UTILIZATION_ARGUMENTS))
    native = {"strategies": {"LowNodeUtilization": LOW_UTILIZATION_ARGUMENTS | {"pools": "none"}}}
    native |= {"pods": {"minAge": 0}, "moves": {"rest": 0}, "limits": {"total": "unlimited"}}
    assert loaded.is_upstream
    assert loaded.policy == load_content(native).policy


def test_top_level_settings_are_converted(load_content):
    limits = {"maxNoOfPodsToEvictTotal": 0, "maxNoOfPodsToEvictPerNode": 2, "maxNoOfPodsToEvictPerNamespace": 3}
    policy = load_content(build_evictor_policy() | limits | {"gracePeriodSeconds": 0, "nodeSelector": "a=b"}).policy
    assert (policy.limits.total, policy.limits.per_node, policy.limits.per_namespace) == (0, 2, 3)
    assert (policy.moves.grace_period_seconds, policy.node_selector) == (0, parse_selector("a=b"))


STORAGE_CLASS_CONFIG = {"PodsWithPVC": {"protectedStorageClasses": [{"name": "fast"}]}}


@pytest.mark.parametrize(
    ("args", "pods"),
    [
        ({"evictLocalStoragePods": True, "evictDaemonSetPods": True}, {"allow": ["localStorage", "daemonSet"]}),
        ({"evictSystemCriticalPods": True, "evictFailedBarePods": True}, {"allow": ["systemCritical", "failedBare"]}),
        ({"ignorePvcPods": True, "ignorePodsWithoutPDB": True}, {"protect": ["withClaims", "withoutBudget"]}),
        ({"podProtections": {"defaultDisabled": ["FailedBarePods"]}}, {"allow": ["failedBare"]}),
        (
            {
                "podProtections": {
                    "extraEnabled": ["PodsWithPVC", "PodsWithResourceClaims"],
                    "config": STORAGE_CLASS_CONFIG,
                }
            },
            {"protect": ["withClaims"], "protectedStorageClasses": ["fast"]},
        ),
        ({"podProtections": {"config": STORAGE_CLASS_CONFIG}}, {}),
        ({"priorityThreshold": {"value": 0}}, {"priorityBelow": 0}),
        ({"priorityThreshold": {"name": "high"}}, {"priorityBelow": "high"}),
        ({"minReplicas": 2, "minPodAge": "1h"}, {"minReplicas": 2, "minAge": "1h"}),
        ({"noEvictionPolicy": "Preferred"}, {"allow": ["preferNoEviction"]}),
        ({"noEvictionPolicy": "Mandatory", "nodeFit": False}, {}),
        ({"nodeSelector": "a=b", "labelSelector": {}}, {"destinations": "a=b"}),
        ({"labelSelector": {"matchLabels": {"a": "b"}}}, {"labelSelector": "a=b"}),
        ({"namespaceLabelSelector": {"matchLabels": {"a": "b"}}}, {"namespaceSelector": "a=b"}),
    ],
)
def test_default_evictor_is_converted_to_pod_rules(load_content, args, pods):
    native = load_content({"strategies": {"RemoveDuplicates": {}}, "pods": {"minAge": 0} | pods})
    assert load_content(build_evictor_policy(**args)).policy.pods == native.policy.pods


def test_each_profile_keeps_its_own_evictor(load_content):
    profiles = [
        build_profile(DefaultEvictor={"minReplicas": 3}, RemoveDuplicates={}),
        build_profile(RemoveFailedPods={}),
    ]
    policy = load_content(HEADER | {"profiles": profiles}).policy
    enabled = [(type(arguments).__name__, pods.min_replicas) for arguments, pods in policy.list_enabled_strategies()]
    assert enabled == [("RemoveDuplicates", 3), ("RemoveFailedPods", 0)]
    assert load_content(to_yaml(policy)).policy == policy


@pytest.mark.parametrize("spelling", ["preEvictionFilter", "preevictionfilter"])
def test_both_spellings_of_the_pre_eviction_filter_are_read(load_content, spelling):
    content = build_extension_points_policy(
        balance={"enabled": ["RemoveDuplicates"]}, **{spelling: {"enabled": ["DefaultEvictor"]}}
    )
    assert load_content(content).policy == load_content(build_evictor_policy()).policy


def test_configured_but_disabled_plugin_adds_a_note_and_does_not_run(load_content):
    loaded = load_content(build_extension_points_policy(deschedule={"enabled": ["RemoveFailedPods"]}))
    assert loaded.policy.strategies.remove_duplicates is None
    assert loaded.notes == ["profiles[0]: configured but not enabled, so not run: RemoveDuplicates."]


@pytest.mark.parametrize("metrics", [{"source": "KubernetesMetrics"}, {"metricsServer": True}])
def test_metrics_utilization_means_measured_usage(load_content, metrics):
    policy = load_content(
        build_upstream_policy(LowNodeUtilization=LOW_UTILIZATION_ARGUMENTS | {"metricsUtilization": metrics})
    ).policy
    assert policy.strategies.low_node_utilization.usage == "measured"


def test_prometheus_token_is_used_only_if_configured(load_content):
    without_token = load_content(build_prometheus_policy(url="https://p.example"))
    assert (without_token.policy.prometheus.token_file, without_token.policy.prometheus.token_secret) == ("", None)
    assert any("no token is sent" in line for line in without_token.differences)
    with_token = load_content(
        build_prometheus_policy(url="https://p.example", authToken={"secretReference": {"namespace": "a", "name": "b"}})
    )
    assert with_token.policy.prometheus.token_secret.name == "b"
    assert with_token.policy.queries_prometheus()


@pytest.mark.parametrize(
    ("content", "difference"),
    [
        (build_evictor_policy(), "nodeFit is always on"),
        (build_evictor_policy(nodeSelector="a=b"), "upstream ignores it without nodeFit"),
        (
            build_evictor_policy(evictSystemCriticalPods=True, priorityThreshold={"value": 5}),
            "the priority threshold applies",
        ),
        (
            build_upstream_policy(**{BALANCE_PLUGINS[3]: {"topologyBalanceNodeFit": False}}),
            "topologyBalanceNodeFit: is always on",
        ),
        (build_upstream_policy(HighNodeUtilization={"thresholds": {"cpu": 5}}), "no MostAllocated scheduler"),
        (build_upstream_policy(RemoveDuplicates={"excludeOwnerKinds": ["Deployment"]}), "excluding Deployment works"),
    ],
)
def test_difference_is_listed_only_for_affected_policies(load_content, content, difference):
    assert difference in "\n".join(load_content(content).differences)
    assert difference not in "\n".join(load_content(build_evictor_policy(nodeFit=True)).differences)


def set_keys(content, *key_path, **keys):
    section = content
    for key in key_path:
        section = section[key]
    section.update(keys)
    return content


POLICIES_BY_DEPRECATED_KEY = {
    "evictLocalStoragePods": set_keys(build_evictor_policy(), evictLocalStoragePods=True),
    "ignorePvcPods": set_keys(build_evictor_policy(), ignorePvcPods=True),
    "strategies": set_keys(build_evictor_policy(), strategies={"PodLifeTime": {"enabled": True}}),
    "tracing": set_keys(build_evictor_policy(), tracing={"sampleRate": 1}),
    "profiles[0].nodeFit": set_keys(build_evictor_policy(), "profiles", 0, nodeFit=True),
    "profiles[0].pluginConfig[1].enabled": set_keys(
        build_evictor_policy(), "profiles", 0, "pluginConfig", 1, enabled=False
    ),
    "profiles[0].plugins.evict": set_keys(
        build_evictor_policy(), "profiles", 0, "plugins", evict={"enabled": ["DefaultEvictor"]}
    ),
}


@pytest.mark.parametrize("key_path", POLICIES_BY_DEPRECATED_KEY)
def test_deprecated_key_has_no_effect_and_adds_a_note(load_content, key_path):
    loaded = load_content(POLICIES_BY_DEPRECATED_KEY[key_path])
    assert loaded.policy == load_content(build_evictor_policy()).policy
    assert [note.partition(", as upstream")[0] for note in loaded.notes] == [f"{key_path}: has no effect"]


def test_helm_values_with_both_formats_and_no_version_run_their_profiles(load_content):
    mixed_format_policy = {key: POLICIES_BY_DEPRECATED_KEY["strategies"][key] for key in ("profiles", "strategies")}
    assert (
        load_content({"deschedulerPolicy": mixed_format_policy}).policy == load_content(build_evictor_policy()).policy
    )


@pytest.mark.parametrize("args", [None, {}, {"nodeAffinityType": []}, {"nodeAffinityType": None}])
def test_node_affinity_without_arguments_uses_the_native_default(load_content, args):
    loaded = load_content(build_upstream_policy(RemovePodsViolatingNodeAffinity=args))
    assert (
        loaded.policy.strategies
        == load_content({"strategies": {"RemovePodsViolatingNodeAffinity": {}}}).policy.strategies
    )
    assert any("upstream fails to start" in line for line in loaded.differences)


def test_type_metadata_in_plugin_arguments_is_accepted(load_content):
    def build_arguments(kind):
        return {"apiVersion": "descheduler/v1alpha2", "kind": kind}

    policy = build_upstream_policy(
        DefaultEvictor=build_arguments("DefaultEvictorArgs"), RemoveDuplicates=build_arguments("RemoveDuplicatesArgs")
    )
    assert load_content(policy).policy == load_content(build_evictor_policy()).policy


@pytest.mark.parametrize("extension_point", ["presort", "preSort", "sort", "preEvictionFilter"])
def test_plugins_under_an_unread_extension_point_are_not_run(load_content, extension_point):
    balance, unread = {"enabled": ["RemoveDuplicates"]}, {"enabled": ["DefaultEvictor", "PodLifeTime", "Custom"]}
    loaded = load_content(build_extension_points_policy(balance=balance, **{extension_point: unread}))
    assert loaded.policy == load_content(build_extension_points_policy(balance=balance)).policy
    assert sum(f"never reads {extension_point}" in note for note in loaded.notes) == 2


SECRET_REFERENCE = {"secretReference": {"namespace": "a", "name": "b"}}
INVALID_POLICIES_BY_MESSAGE = {
    "apiVersion: should be descheduler/v1alpha2": build_evictor_policy() | {"apiVersion": "descheduler/v1beta1"},
    "profiles: no strategy is enabled": HEADER,
    "strategies: belongs to the other version": HEADER | {"strategies": {"RemoveDuplicates": {}}},
    "unknown plugin 'Kubevirt'": build_extension_points_policy(filter={"enabled": ["Kubevirt"]}),
    "unknown plugin 'MakeRoomForPendingPods'": build_extension_points_policy(
        deschedule={"enabled": ["MakeRoomForPendingPods"]}
    ),
    "did you mean RemoveDuplicates?": build_extension_points_policy(balance={"enabled": ["RemoveDuplicate"]}),
    "belongs under plugins.balance": build_extension_points_policy(deschedule={"enabled": ["RemoveDuplicates"]}),
    "both enabled and disabled": build_extension_points_policy(
        balance={"enabled": ["RemoveDuplicates"], "disabled": ["RemoveDuplicates"]}
    ),
    "configured twice": HEADER | {"profiles": [{"pluginConfig": [{"name": "DefaultEvictor"}] * 2}]},
    "args.thresholds: is required": build_upstream_policy(LowNodeUtilization={"targetThresholds": {"cpu": 5}}),
    "args.pools: upstream's LowNodeUtilization has no such": build_upstream_policy(
        LowNodeUtilization=LOW_UTILIZATION_ARGUMENTS | {"pools": "auto"}
    ),
    "takes only exclude": build_upstream_policy(
        LowNodeUtilization=LOW_UTILIZATION_ARGUMENTS | {"evictableNamespaces": {"include": ["a"]}}
    ),
    "include or exclude, not both": build_upstream_policy(
        RemoveDuplicates={"namespaces": {"include": ["a"], "exclude": ["b"]}}
    ),
    "[0].args.thresholds: is required": build_upstream_policy(HighNodeUtilization={}),
    "evictLocalStoragePod: unknown key": build_evictor_policy() | {"evictLocalStoragePod": True},
    "upstream refuses it too; use constraints": build_upstream_policy(
        **{BALANCE_PLUGINS[3]: {"includeSoftConstraints": True}}
    ),
    "excludedTaints, not both": build_upstream_policy(
        RemovePodsViolatingNodeTaints={"includedTaints": ["a"], "excludedTaints": ["b"]}
    ),
    "without its effect": build_upstream_policy(RemovePodsViolatingNodeTaints={"excludedTaints": ["a=b:NoSchedule"]}),
    "podRestartThreshold: should be greater": build_upstream_policy(
        RemovePodsHavingTooManyRestarts={"podRestartThreshold": 0}
    ),
    "needs one of maxPodLifeTimeSeconds": build_upstream_policy(PodLifeTime={}),
    "conditions[0]: needs one of": build_upstream_policy(PodLifeTime={"conditions": [{}]}),
    "by name or by value": build_evictor_policy(priorityThreshold={"name": "a", "value": 1}),
    "older booleans": build_evictor_policy(ignorePvcPods=True, podProtections={"extraEnabled": ["PodsWithPVC"]}),
    "listed twice": build_evictor_policy(podProtections={"extraEnabled": ["PodsWithPVC"] * 2}),
    "needs the source Prometheus": build_upstream_policy(LowNodeUtilization=PROMETHEUS_ARGUMENTS),
    "metricsProviders[0].prometheus: a token is sent only over https": build_prometheus_policy(
        url="http://p", authToken=SECRET_REFERENCE
    ),
}


@pytest.mark.parametrize("expected_message", INVALID_POLICIES_BY_MESSAGE)
def test_invalid_upstream_policy_is_rejected_with_exactly_one_error(get_load_error, expected_message):
    _, only_error = get_load_error(INVALID_POLICIES_BY_MESSAGE[expected_message]).splitlines()
    assert expected_message in only_error


def test_errors_at_every_level_are_reported_with_upstream_key_paths(get_load_error):
    content = build_upstream_policy(
        DefaultEvictor={"nodefit": True}, LowNodeUtilization=LOW_UTILIZATION_ARGUMENTS | {"numberOfNodes": -1}
    )
    assert get_load_error(content | {"maxNoOfPodsToEvictTotal": "all"}).splitlines()[1:] == [
        "  maxNoOfPodsToEvictTotal: should be a whole number",
        "  profiles[0].pluginConfig[0].args.nodefit: unknown key; did you mean nodeFit?",
        "  profiles[0].pluginConfig[1].args.numberOfNodes: should be greater than or equal to 0",
    ]
