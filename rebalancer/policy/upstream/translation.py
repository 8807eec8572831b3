"""Translates an upstream policy of either version, standalone or in Helm values, to a native one."""

from rebalancer.policy.diagnostics import Diagnostics
from rebalancer.policy.schema import Policy
from rebalancer.policy.search import RawPolicy
from rebalancer.policy.upstream import v1alpha2
from rebalancer.policy.upstream.deprecated_keys import remove_deprecated_keys
from rebalancer.policy.upstream.differences import list_behavior_differences

_V1ALPHA1, _V1ALPHA2 = "descheduler/v1alpha1", "descheduler/v1alpha2"
_HELM_VERSION_KEY = "deschedulerPolicyAPIVersion"


def translate_policy(raw_policy: RawPolicy, diagnostics: Diagnostics) -> Policy:
    content, base_path, is_helm_values = raw_policy.content, raw_policy.key_path, raw_policy.form == "values"
    if is_helm_values:
        # Without an explicit version, the chart's default applies, which is inferred from the keys in the values.
        is_v1alpha1 = "strategies" in content and not content.get("profiles")
        version = raw_policy.helm_values.get(_HELM_VERSION_KEY) or (_V1ALPHA1 if is_v1alpha1 else _V1ALPHA2)
        version_path = (*base_path[:-1], _HELM_VERSION_KEY)
    else:
        version, version_path = content.get("apiVersion"), (*base_path, "apiVersion")
    if version not in (_V1ALPHA1, _V1ALPHA2):
        diagnostics.add_error(version_path, f"should be {_V1ALPHA2} or {_V1ALPHA1}; no other version can be read")
        return Policy()

    expected_key, other_version_key = ("strategies", "profiles") if version == _V1ALPHA1 else ("profiles", "strategies")
    if content.get(other_version_key) and not content.get(expected_key):
        diagnostics.add_error(
            (*base_path, other_version_key), f"belongs to the other version of the format; {version} has {expected_key}"
        )
        return Policy()
    if version == _V1ALPHA1:
        from rebalancer.policy.upstream.v1alpha1 import read_policy

        content = remove_deprecated_keys(
            content, {other_version_key: "v1alpha1 runs only its strategies."}, base_path, diagnostics
        )
        policy = read_policy(content, base_path, diagnostics, is_helm_values)
    else:
        policy = v1alpha2.read_policy(content, base_path, diagnostics)

    if not policy.list_enabled_strategies() and not diagnostics.errors:
        diagnostics.add_error((*base_path, expected_key), "no strategy is enabled")
    if is_helm_values:
        _add_helm_diagnostics(raw_policy, expected_key, diagnostics)
    diagnostics.differences[:0] = list_behavior_differences(policy)
    return policy


def _add_helm_diagnostics(raw_policy: RawPolicy, key: str, diagnostics: Diagnostics) -> None:
    if diagnostics.errors and (key == "strategies" or not raw_policy.content.get(key)):
        diagnostics.add_error(
            raw_policy.key_path,
            f"Helm merges these values over the chart's default {key}, which are not in this file. "
            "If it relies on them, use the output of `helm template` or the ConfigMap in the cluster",
        )
    options = raw_policy.helm_values.get("cmdOptions")
    if isinstance(options, dict) and options.get("dry-run", False) not in (False, "false"):
        key_path = (*raw_policy.key_path[:-1], "cmdOptions", "dry-run")
        diagnostics.add_note(key_path, "is not part of the policy: pods WILL be evicted unless you pass --dry-run.")
