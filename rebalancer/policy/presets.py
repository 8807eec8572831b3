"""The built-in presets, and the merging of a policy over the preset that it `extends`."""

from pathlib import Path
from typing import Any, Literal, cast, get_args

from rebalancer.cluster.files.documents import parse_documents
from rebalancer.policy.arguments import Strategies

PresetName = Literal["default", "after-maintenance", "bin-packing", "conservative", "housekeeping"]
PRESETS: tuple[str, ...] = get_args(PresetName)
_THRESHOLD_KEYS = {"targetThresholds", "thresholds", "useDeviationThresholds", "floor", "usage"}
_TRIGGER_KEYS = ("hotThresholds", "hotDeviation", "fillIdleNodes")


def get_preset_path(name: str) -> Path:
    return Path(__file__).with_name("preset_files") / f"{name}.yaml"


def read_preset(name: str) -> dict[str, Any]:
    (document,) = parse_documents(get_preset_path(name).read_bytes(), f"the preset {name}")
    return cast(dict[str, Any], document)


def apply_preset(content: dict[str, Any]) -> dict[str, Any]:
    """Returns `content` merged over its preset, without the strategies that it sets to false.

    Invalid values keep their position, so that validation reports them under the key path in the user's file.
    """
    policy, disabled_names = dict(content), _get_disabled_strategies(content)
    if policy.get("extends") in PRESETS:
        preset = read_preset(policy.pop("extends"))
        # A disabled strategy must also be removed from the preset's profiles.
        profiles = [_remove_strategies(profile, disabled_names) for profile in preset.get("profiles", [])]
        preset["profiles"] = [profile for profile in profiles if profile["strategies"]]
        match policy:
            # `floor` is valid only with deviation thresholds, so the preset's is dropped along with them.
            case {"strategies": {"LowNodeUtilization": {"useDeviationThresholds": False}}}:
                preset["strategies"].get("LowNodeUtilization", {}).pop("floor", None)
        match policy:
            # The policy's own thresholds say when a node is hot, so the preset's other triggers must not override them.
            case {"strategies": {"LowNodeUtilization": dict(arguments)}} if arguments.keys() & _THRESHOLD_KEYS:
                for key in _TRIGGER_KEYS:
                    preset["strategies"].get("LowNodeUtilization", {}).pop(key, None)
        policy = _merge_values(preset, policy)
    if isinstance(policy.get("profiles"), list):
        policy["profiles"] = [
            _remove_strategies(profile, _get_disabled_strategies(profile)) for profile in policy["profiles"]
        ]
    return cast(dict[str, Any], _remove_strategies(policy, disabled_names))


def _merge_values(inherited: Any, override: Any) -> Any:
    """Returns `override` merged over `inherited`.

    Mappings merge recursively, None keeps the inherited value, and any other value replaces it.
    """
    if isinstance(inherited, dict) and isinstance(override, dict):
        return inherited | {key: _merge_values(inherited.get(key), value) for key, value in override.items()}
    return inherited if override is None else override


def _get_disabled_strategies(section: object) -> set[str]:
    match section:
        case {"strategies": dict(strategies)}:
            return {name for name in Strategies.list_keys() if strategies.get(name) is False}
    return set()


def _remove_strategies(section: Any, disabled_names: set[str]) -> Any:
    if not disabled_names:
        return section
    return section | {
        "strategies": {
            name: arguments for name, arguments in section["strategies"].items() if name not in disabled_names
        }
    }
