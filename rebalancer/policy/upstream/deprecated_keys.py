"""Keys of older formats that remain in v1alpha2 policies.

Upstream ignores every unknown key, except in a plugin's `args`. This project ignores only the keys listed here, with a
note, since any other is more likely a misspelling of a valid key.
"""

from collections.abc import Mapping

from rebalancer.policy.diagnostics import Diagnostics, KeyPath
from rebalancer.policy.upstream.evictor import LegacyFlags

_EVICTOR_ONLY_NOTE = "It counts only in the args of DefaultEvictor."
_V1ALPHA1_KEYS = {
    **dict.fromkeys((*LegacyFlags.list_keys(), "nodeFit"), _EVICTOR_ONLY_NOTE),
    "strategies": "v1alpha2 runs only the plugins of its profiles.",
}
DEPRECATED_POLICY_KEYS = {
    **_V1ALPHA1_KEYS,
    "metadata": "A policy is not an object of the cluster.",
    "prometheus": "The server belongs under metricsProviders.",
    # The values file of upstream's chart suggests this one.
    "tracing": "Upstream takes it only as flags.",
}
DEPRECATED_PROFILE_KEYS = {
    **_V1ALPHA1_KEYS,
    **dict.fromkeys(
        ("maxNoOfPodsToEvictPerNode", "maxNoOfPodsToEvictPerNamespace"), "It counts only beside `profiles`."
    ),
}
DEPRECATED_PLUGIN_CONFIG_KEYS = {
    "enabled": "A plugin runs when it is listed under `plugins`.",
    "params": "A plugin's arguments belong under `args`.",
    "weight": "Plugins have no weights.",
}
DEPRECATED_PLUGINS_KEYS = {"evict": "DefaultEvictor's rules always apply."}
DEPRECATED_ARGUMENTS = {
    "nodeFit": "nodeFit, in the args of DefaultEvictor",
    "thresholdPriority": "priorityThreshold.value, in the args of DefaultEvictor",
    "thresholdPriorityClassName": "priorityThreshold.name, in the args of DefaultEvictor",
    "includeSoftConstraints": "constraints: [DoNotSchedule, ScheduleAnyway]",
    "podStatusPhases": "states",
}
"""Removed arguments that upstream also rejects, each mapped to the setting that replaced it."""


def remove_deprecated_keys(
    content: object, notes_by_key: Mapping[str, str], base_path: KeyPath, diagnostics: Diagnostics
) -> object:
    if not isinstance(content, dict):
        return content
    for key, value in content.items():
        if key in notes_by_key and value not in (None, {}):
            diagnostics.add_note((*base_path, key), f"has no effect, as upstream. {notes_by_key[key]}")
    return {key: value for key, value in content.items() if key not in notes_by_key}
