"""Every flag as a setting. A flag takes precedence over its REBALANCER_* environment variable."""

import os
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, ValidationError
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from rebalancer.cluster.durations import parse_duration
from rebalancer.cluster.selectors import parse_selector
from rebalancer.errors import InputError
from rebalancer.report.render import Format


def _parse_seconds(text: str) -> float:
    try:
        return parse_duration(text)
    except InputError as error:
        raise ValueError(error) from None


def _check_selector(text: str) -> str:
    try:
        selector = parse_selector(text)
    except InputError as error:
        raise ValueError(error) from None
    if not selector:  # An unset shell variable must not select every pod.
        raise ValueError("it is empty; give a label selector such as app=web")
    return text


_YEAR_SECONDS = 365 * 86400
_MODE_DEFAULTS: dict[str, Any] = {"once": False, "every": None, "descheduling_interval": None, "schedule": None}
_NAME_PATTERN = "[a-z0-9]([-a-z0-9.]*[a-z0-9])?"
Duration = Annotated[float, BeforeValidator(_parse_seconds), Field(gt=0, le=_YEAR_SECONDS)]
ExpandedPath = Annotated[Path, BeforeValidator(os.path.expanduser)]
StringTuple = Annotated[
    tuple[str, ...], NoDecode, BeforeValidator(lambda value: (value,) if isinstance(value, str) else value)
]


class Settings(BaseSettings):
    """The validated value of every option, with its default. Durations are in seconds."""

    model_config = SettingsConfigDict(env_prefix="REBALANCER_", env_ignore_empty=True, validate_default=False)

    once: bool = False
    dry_run: bool = False
    every: Duration | None = None
    descheduling_interval: Annotated[float, BeforeValidator(_parse_seconds), Field(le=_YEAR_SECONDS)] | None = None
    schedule: str | None = None
    time_zone: str | None = None

    policy: ExpandedPath | None = None
    namespace: Annotated[str, Field(pattern=f"^{_NAME_PATTERN}$")] | None = None
    all_namespaces: bool = False
    label_selector: Annotated[str, AfterValidator(_check_selector)] = ""
    max_evictions: Annotated[int, Field(ge=0)] | None = None
    plan: ExpandedPath | None = None
    without_node: StringTuple = ()
    with_node: StringTuple = ()
    timeout: Duration = 600
    replacement_timeout: Duration = 180
    min_ready: Annotated[float, BeforeValidator(_parse_seconds), Field(le=_YEAR_SECONDS)] = 15
    usage_window: Annotated[float, BeforeValidator(_parse_seconds), Field(le=_YEAR_SECONDS)] = 45
    wait: bool = False
    partial: bool = False
    ignore_pause: bool = False
    ignore_disturbance: bool = False

    kubeconfig: ExpandedPath | None = None
    context: str | None = None
    as_user: str | None = None
    as_group: StringTuple = ()
    as_uid: str | None = None
    snapshot: ExpandedPath | None = None
    service_account_dir: ExpandedPath | None = None
    lease: Annotated[str, Field(pattern=f"^{_NAME_PATTERN}/{_NAME_PATTERN}$")] = "kube-system/rebalancer"
    lease_duration: Annotated[Duration, Field(ge=1, le=30)] = 15
    qps: Annotated[float, Field(ge=1, le=10_000)] = 50
    request_timeout: Duration = 30

    output: Format = "table"
    detailed_exit_code: bool = False
    log_format: Literal["text", "json"] = "text"
    verbose: bool = False
    listen: str = "127.0.0.1:10258"
    pushgateway: str = ""
    metrics_file: ExpandedPath | None = None


def load_settings(flags: dict[str, Any]) -> Settings:
    flag_values = {name: value for name, value in flags.items() if name in Settings.model_fields}
    # A mode flag overrides every mode variable, so `--once` works in a shell in the service's pod.
    mode_resets = (
        _MODE_DEFAULTS | ({} if "schedule" in flag_values else {"time_zone": None})
        if flag_values.keys() & _MODE_DEFAULTS
        else {}
    )
    if flag_values.get("all_namespaces"):
        if "namespace" in flag_values:
            raise InputError("give --namespace or --all-namespaces, not both")
        flag_values["namespace"] = None
    try:
        settings = Settings(**mode_resets | flag_values)
    except ValidationError as error:
        messages = []
        for detail in error.errors():
            name, message = str(detail["loc"][0]), detail["msg"].removeprefix("Value error, ")
            if detail["type"] == "string_pattern_mismatch":
                message = "it should be NAMESPACE/NAME" if name == "lease" else "it is not a valid namespace name"
            elif detail.get("ctx", {}).get("le") == _YEAR_SECONDS:
                message = "it should be at most 365d"
            flag = "--selector" if name == "label_selector" else f"--{name.replace('_', '-')}"
            messages.append(f"{flag if name in flag_values else 'REBALANCER_' + name.upper()}: {message}")
        raise InputError("\n".join(messages)) from None
    if (interval := settings.descheduling_interval) is None:
        return settings
    if settings.every:
        raise InputError("--descheduling-interval is upstream's name for --every: give one of them")
    return settings.model_copy(update={"every": interval} if interval else {"once": True})
