"""`descheduler/v1alpha2`: profiles of plugins."""

from typing import Any, Literal

from pydantic import field_validator

from rebalancer.policy.arguments import Arguments
from rebalancer.policy.diagnostics import Diagnostics, KeyPath
from rebalancer.policy.schema import Policy, Profile, Prometheus, SecretReference
from rebalancer.policy.upstream import deprecated_keys
from rebalancer.policy.upstream.deprecated_keys import remove_deprecated_keys
from rebalancer.policy.upstream.document import Document
from rebalancer.policy.upstream.evictor import DefaultEvictor, build_pod_rules
from rebalancer.policy.upstream.plugins import (
    BALANCE_PLUGINS,
    PLUGINS,
    describe_unknown_plugin,
    read_arguments,
    to_strategies,
)
from rebalancer.policy.values import Count, Section

_EVICTOR = "DefaultEvictor"
# Upstream runs no sort plugin, and its decoder skips the camel-case spellings.
_UNREAD_EXTENSION_POINTS = ("presort", "preSort", "sort", "preEvictionFilter")


class PluginConfig(Section):
    name: str
    args: dict[str, Any] = {}

    @field_validator("args")
    @classmethod
    def _remove_type_metadata(cls, args: dict[str, Any]) -> dict[str, Any]:
        """Returns `args` without `apiVersion` and `kind`, which each of upstream's argument types accepts."""
        return {key: value for key, value in args.items() if key not in ("apiVersion", "kind")}


class PluginSet(Section):
    enabled: tuple[str, ...] = ()
    disabled: tuple[str, ...] = ()


class Plugins(Section):
    """The extension points. Upstream's source spells two of them in lower case, and its README in camel case."""

    balance: PluginSet = PluginSet()
    deschedule: PluginSet = PluginSet()
    filter: PluginSet = PluginSet()
    preevictionfilter: PluginSet = PluginSet()
    pre_eviction_filter: PluginSet = PluginSet()
    presort: PluginSet = PluginSet()
    pre_sort: PluginSet = PluginSet()
    sort: PluginSet = PluginSet()


class UpstreamProfile(Section):
    name: str = ""
    plugin_config: tuple[Any, ...] = ()
    plugins: dict[str, Any] = {}


class AuthToken(Section):
    secret_reference: SecretReference


class PrometheusServer(Section):
    url: str
    auth_token: AuthToken | None = None


class MetricsProvider(Section):
    source: Literal["KubernetesMetrics", "Prometheus"]
    prometheus: PrometheusServer | None = None


class MetricsCollector(Section):
    enabled: bool = False


class DeschedulerPolicy(Document):
    profiles: tuple[Any, ...] = ()
    eviction_failure_event_notification: bool | None = None
    metrics_collector: MetricsCollector = MetricsCollector()
    metrics_providers: tuple[MetricsProvider, ...] = ()
    grace_period_seconds: Count | None = None


def read_policy(content: object, base_path: KeyPath, diagnostics: Diagnostics) -> Policy:
    document = diagnostics.validate_leniently(
        DeschedulerPolicy,
        remove_deprecated_keys(content, deprecated_keys.DEPRECATED_POLICY_KEYS, base_path, diagnostics),
        base_path,
    )
    profiles = [
        _read_profile(raw_profile, index, (*base_path, "profiles", index), diagnostics)
        for index, raw_profile in enumerate(document.profiles)
    ]
    policy = document.to_policy([profile for profile in profiles if profile], document.grace_period_seconds)
    if document.eviction_failure_event_notification is not None:
        diagnostics.add_difference(
            (*base_path, "evictionFailureEventNotification"), "has no effect; refusals are always in the report."
        )
    return policy.model_copy(
        update={"prometheus": _read_metrics_providers(document, policy, (*base_path, "metricsProviders"), diagnostics)}
    )


def _read_profile(content: object, index: int, base_path: KeyPath, diagnostics: Diagnostics) -> Profile | None:
    profile = diagnostics.validate_leniently(
        UpstreamProfile,
        remove_deprecated_keys(content, deprecated_keys.DEPRECATED_PROFILE_KEYS, base_path, diagnostics),
        base_path,
    )
    evictor, evictor_path = DefaultEvictor(), base_path
    configured: dict[str, Arguments | None] = {}
    for config_index, entry in enumerate(profile.plugin_config):
        key_path = (*base_path, "pluginConfig", config_index)
        entry = remove_deprecated_keys(entry, deprecated_keys.DEPRECATED_PLUGIN_CONFIG_KEYS, key_path, diagnostics)
        if not (config := diagnostics.validate_section(PluginConfig, entry, key_path)):
            continue
        if config.name in configured:
            diagnostics.add_error(key_path, f"{config.name} is configured twice in this profile; keep one")
        elif config.name == _EVICTOR:
            configured[_EVICTOR], evictor_path = None, (*key_path, "args")
            evictor = diagnostics.validate_section(DefaultEvictor, config.args, evictor_path) or evictor
        elif config.name in PLUGINS:
            configured[config.name] = read_arguments(config.name, config.args, (*key_path, "args"), diagnostics)
        else:
            diagnostics.add_error((*key_path, "name"), describe_unknown_plugin(config.name, _EVICTOR))

    enabled = _read_enabled_plugins(profile.plugins, (*base_path, "plugins"), diagnostics)
    if unused_names := [name for name in configured if name not in (*enabled, _EVICTOR)]:
        diagnostics.add_note(base_path, f"configured but not enabled, so not run: {', '.join(unused_names)}.")
    for name in enabled:
        if name not in configured:
            configured[name] = read_arguments(name, {}, (*base_path, "pluginConfig", name, "args"), diagnostics)
            diagnostics.add_difference(
                base_path, f"{name} has no pluginConfig and runs with its defaults; upstream fails to start."
            )
    strategies = {name: arguments for name in enabled if (arguments := configured[name])}
    if not strategies:
        diagnostics.add_note(base_path, "has no effect, since it enables no strategy.")
        return None
    pods = build_pod_rules(evictor, evictor_path, diagnostics)
    name = profile.name or f"profile-{index + 1}"
    return Profile.model_construct(name=name, strategies=to_strategies(strategies), pods=pods)


def _read_enabled_plugins(content: object, base_path: KeyPath, diagnostics: Diagnostics) -> list[str]:
    plugins = diagnostics.validate_leniently(
        Plugins,
        remove_deprecated_keys(content, deprecated_keys.DEPRECATED_PLUGINS_KEYS, base_path, diagnostics),
        base_path,
    )
    enabled: dict[str, None] = {}
    for extension_point, (_, plugin_set) in zip(Plugins.list_keys(), plugins, strict=True):
        disabled = set(plugin_set.disabled)
        for index, name in enumerate(plugin_set.enabled):
            key_path = (*base_path, extension_point, "enabled", index)
            expected_point = "filter" if name == _EVICTOR else "balance" if name in BALANCE_PLUGINS else "deschedule"
            if extension_point in _UNREAD_EXTENSION_POINTS:
                if name != _EVICTOR:
                    diagnostics.add_note(key_path, f"has no effect, as upstream, which never reads {extension_point}.")
            elif name not in (*PLUGINS, _EVICTOR):
                diagnostics.add_error(key_path, describe_unknown_plugin(name, _EVICTOR))
            elif not extension_point.lower().endswith(expected_point):
                diagnostics.add_error(key_path, f"{name} belongs under plugins.{expected_point}")
            elif name in disabled:
                diagnostics.add_error(key_path, f"{name} is both enabled and disabled (upstream runs it); keep one")
            elif name != _EVICTOR:
                enabled[name] = None
        if disabled:
            diagnostics.add_note(
                (*base_path, extension_point, "disabled"),
                "has no effect, as upstream; DefaultEvictor's rules always apply.",
            )
    return list(enabled)


def _read_metrics_providers(
    document: DeschedulerPolicy, policy: Policy, base_path: KeyPath, diagnostics: Diagnostics
) -> Prometheus | None:
    sources = [provider.source for provider in document.metrics_providers]
    if len(set(sources)) < len(sources):
        diagnostics.add_error(base_path, "a source is listed twice")
    if "KubernetesMetrics" in sources and document.metrics_collector.enabled:
        diagnostics.add_error(base_path, "give the source KubernetesMetrics or the older metricsCollector, not both")
    has_metrics_provider = "KubernetesMetrics" in sources or document.metrics_collector.enabled
    uses_measured_usage = any(
        getattr(arguments, "usage", "") == "measured" for arguments, _ in policy.list_enabled_strategies()
    )
    if uses_measured_usage and not has_metrics_provider:
        diagnostics.add_difference(
            base_path, "lacks KubernetesMetrics, so upstream fails to measure usage; the metrics API is read here."
        )
    if has_metrics_provider and not uses_measured_usage:
        diagnostics.add_note(base_path, "no strategy uses the metrics API, since none names it in metricsUtilization.")
    if policy.queries_prometheus() and "Prometheus" not in sources and not diagnostics.errors:
        diagnostics.add_error(base_path, "needs the source Prometheus, since metricsUtilization names it")

    prometheus = None
    for index, provider in enumerate(document.metrics_providers):
        key_path = (*base_path, index, "prometheus")
        if (provider.source == "Prometheus") != bool(provider.prometheus):
            diagnostics.add_error(key_path, "source: Prometheus and prometheus.url must be set together")
        elif server := provider.prometheus:
            secret = server.auth_token.secret_reference if server.auth_token else None
            prometheus = diagnostics.validate_section(Prometheus, {"url": server.url, "tokenSecret": secret}, key_path)
            if not policy.queries_prometheus():
                diagnostics.add_note(
                    key_path, "has no effect, since no strategy names Prometheus in metricsUtilization."
                )
            elif not secret:
                diagnostics.add_difference(
                    key_path, "no token is sent; upstream sends its service account's. Set authToken for one."
                )
    return prometheus
