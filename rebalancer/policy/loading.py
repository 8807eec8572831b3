"""Loads a policy file of any supported form, or a preset."""

import os
from dataclasses import dataclass
from pathlib import Path

from rebalancer.cluster.files.documents import read_text
from rebalancer.errors import InputError
from rebalancer.policy.arguments import HighNodeUtilization, LowNodeUtilization
from rebalancer.policy.diagnostics import Diagnostics, KeyPath, format_key_path
from rebalancer.policy.other_files import describe_template_placeholder
from rebalancer.policy.presets import PRESETS, get_preset_path, read_preset
from rebalancer.policy.schema import PodRules, Policy
from rebalancer.policy.search import RawPolicy, find_policy

MAX_BYTES = 4 * 2**20


@dataclass(frozen=True)
class LoadedPolicy:
    """A valid policy in the native form, with the diagnostics about its file."""

    policy: Policy
    origin: str
    """The path, `preset NAME`, or `built-in`."""
    is_upstream: bool
    differences: list[str]
    """The ways in which this file runs differently from upstream."""
    notes: list[str]
    """Other warnings, such as keys that have no effect."""
    preset: str | None = None
    """The name of the preset that was loaded (`default` for the built-in policy), or None for a file."""


def load_policy(path: Path | None) -> LoadedPolicy:
    """Loads the policy file or preset named by `path`, or the built-in policy if `path` is None.

    Raises `InputError` with every error in the file.
    """
    file, origin, preset = _resolve_policy_path(path)
    raw_policy, diagnostics = find_policy(read_text(file, MAX_BYTES), origin), Diagnostics()
    _reject_templates(raw_policy.content, raw_policy.key_path, diagnostics)
    diagnostics.raise_errors(origin)

    if raw_policy.form == "native":
        policy = _read_native_policy(raw_policy, diagnostics)
    else:
        from rebalancer.policy.upstream.translation import translate_policy

        policy = translate_policy(raw_policy, diagnostics)
    diagnostics.raise_errors(origin)

    if raw_policy.form != "native" and (raw_policy.key_path or raw_policy.has_other_documents):
        location = format_key_path(raw_policy.key_path) or f"document {raw_policy.document_number}"
        diagnostics.add_note(
            (), f"Only the policy at {location} is read: not the schedule, flags or values kept elsewhere."
        )
    _add_suspicious_value_notes(policy, diagnostics)
    differences, notes = list(dict.fromkeys(diagnostics.differences)), list(dict.fromkeys(diagnostics.notes))
    return LoadedPolicy(policy, origin, raw_policy.form != "native", differences, notes, preset)


def _resolve_policy_path(path: Path | None) -> tuple[Path, str, str | None]:
    """Returns the file to read for `path`, its display name, and its preset name if it is a preset.

    A file takes precedence over a preset of the same name.
    """
    if path is None:
        return get_preset_path("default"), "built-in", "default"
    # Unlike Path's methods, these functions never raise, so `read_text` reports an unreadable path.
    exists, is_directory = os.path.exists(path), os.path.isdir(path)  # noqa: PTH110, PTH112
    if str(path) in PRESETS and (is_directory or not exists):
        return get_preset_path(str(path)), f"preset {path}", str(path)
    if not exists and str(path) == path.stem:
        raise InputError(f"cannot read {path}: No such file or preset; the presets are {', '.join(PRESETS)}")
    return path, str(path), None


def _reject_templates(value: object, key_path: KeyPath, diagnostics: Diagnostics) -> None:
    if isinstance(value, dict | list):
        for segment, item in value.items() if isinstance(value, dict) else enumerate(value):
            _reject_templates(item, (*key_path, segment), diagnostics)
    # PromQL's label_replace has a ${1} of its own.
    elif isinstance(value, str) and (
        message := describe_template_placeholder(value.replace("${", "") if "query" in key_path else value)
    ):
        diagnostics.add_error(key_path, message)


def _read_native_policy(raw_policy: RawPolicy, diagnostics: Diagnostics) -> Policy:
    policy = diagnostics.validate_section(Policy, raw_policy.content, raw_policy.key_path)
    if policy is None:
        # If `version` or `extends` is invalid, the other errors are probably consequences and are dropped.
        root_cause_paths = [(*raw_policy.key_path, "version"), (*raw_policy.key_path, "extends")]
        diagnostics.errors = [
            error for error in diagnostics.errors if error[0] in root_cause_paths
        ] or diagnostics.errors
        return Policy()
    preset = raw_policy.content.get("extends")
    if not policy.list_enabled_strategies():
        advice = "" if preset else "add `extends: default` to keep the built-in ones, or "
        diagnostics.add_error(
            (*raw_policy.key_path, "strategies"), f"no strategy is on; {advice}name one, such as RemoveDuplicates"
        )
    if preset:
        _add_inheritance_notes(raw_policy, policy, diagnostics)
    if policy.queries_prometheus() and not policy.prometheus:
        diagnostics.add_error(
            (*raw_policy.key_path, "prometheus"), "is required by usage: history and usage: prometheus"
        )
    if policy.prometheus and not policy.queries_prometheus():
        diagnostics.add_note(
            (*raw_policy.key_path, "prometheus"),
            "has no effect, since no strategy has usage: history or usage: prometheus.",
        )
    for index, profile in enumerate(policy.profiles):
        key_path = (*raw_policy.key_path, "profiles", index)
        if not profile.strategies.list_enabled_strategies():
            diagnostics.add_note(key_path, "has no effect, since it names no strategy.")
        if profile.pods and (dropped_fields := policy.pods.model_fields_set - profile.pods.model_fields_set):
            keys = ", ".join(sorted(str(PodRules.model_fields[name].alias) for name in dropped_fields))
            diagnostics.add_note(
                (*key_path, "pods"), f"replaces the entire top-level pods section, so these do not apply to it: {keys}."
            )
    return policy


def _add_inheritance_notes(raw_policy: RawPolicy, policy: Policy, diagnostics: Diagnostics) -> None:
    """Adds a note for each override of a preset's strategy whose effect depends on other inherited settings."""
    name, content = raw_policy.content["extends"], raw_policy.content
    inherited_profiles = read_preset(name).get("profiles", []) if content.get("profiles") is None else []
    for strategy, overrides in (content.get("strategies") or {}).items():
        if not overrides:
            continue
        key_path = (*raw_policy.key_path, "strategies", strategy)
        for profile in inherited_profiles:
            if strategy in profile["strategies"]:
                diagnostics.add_note(
                    key_path,
                    f"the profile `{profile['name']}` of the preset {name} runs this strategy too, unchanged. "
                    "Give `profiles` to replace that, or `profiles: []` to drop it.",
                )
        arguments = policy.strategies.low_node_utilization if strategy == "LowNodeUtilization" else None
        if arguments and arguments.use_deviation_thresholds and "useDeviationThresholds" not in overrides:
            for key in sorted(overrides.keys() & {"thresholds", "targetThresholds"}):
                diagnostics.add_note(
                    (*key_path, key),
                    f"are percentage points from the pool's mean, since the preset {name} has "
                    "useDeviationThresholds: true.",
                )


def _add_suspicious_value_notes(policy: Policy, diagnostics: Diagnostics) -> None:
    if 0 in (policy.limits.total, policy.limits.per_node, policy.limits.per_namespace):
        diagnostics.add_note((), "An eviction limit is 0, so nothing will be evicted. For no limit, leave it out.")
    for arguments, _ in policy.list_enabled_strategies():
        if isinstance(arguments, LowNodeUtilization | HighNodeUtilization):
            effective_thresholds = getattr(arguments, "target_thresholds", arguments.thresholds)
            if 0 < max(effective_thresholds.values(), default=0) < 1:
                diagnostics.add_note(
                    (), f"{type(arguments).__name__}: thresholds are percentages, so 0.5 is 0.5%, not half."
                )
