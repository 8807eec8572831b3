"""The state that persists between passes: one ConfigMap, with a key per section so that writers do not conflict."""

from datetime import UTC, datetime
from typing import Annotated, Any, TypeVar

import msgspec

from rebalancer.cluster.history import History
from rebalancer.errors import RebalancerError
from rebalancer.kube.recorded_scales import RecordedScale
from rebalancer.kube.transport.api import Api, create_retrier, is_retryable_write_error
from rebalancer.kube.transport.errors import suppress_not_found
from rebalancer.report.schema.pass_summary import PassSummary, prepend_summary

T = TypeVar("T")

STATE_VERSION = "1"
_MAX_FORMATTABLE_TIME = datetime(9999, 1, 1, tzinfo=UTC).timestamp()


class TemporaryChanges(msgspec.Struct, omit_defaults=True):
    """The temporary changes that must be rolled back.

    Each is recorded before it is made, in case the pass is killed.
    """

    taints: set[str] = set()
    """The nodes that may have a steering taint."""
    detached: set[str] = set()
    """Pods that may be detached, as `namespace/name`. Other pods in the same namespace may be detached too.

    Detached pods are found by their annotation, so a pass records only the first in each namespace, or `namespace/`.
    """
    surges: set[RecordedScale] = set()
    """Only release 0.1 wrote these."""

    @property
    def namespaces(self) -> set[str]:
        """The namespaces that may have detached pods."""
        return {pod.partition("/")[0] for pod in self.detached}

    def __bool__(self) -> bool:
        return bool(self.taints or self.detached or self.surges)


class RollingProgress(msgspec.Struct, rename="camel"):
    """The progress of a rolling drain."""

    request: str
    """The node names or the selector that the drain was started with."""
    remaining_nodes: Annotated[list[str], msgspec.Meta(min_length=1)] = msgspec.field(name="toGo")
    timestamp: float = msgspec.field(name="at")
    has_run_command: bool = False
    """Whether the user's command has run for the first node in `remaining_nodes`."""
    ready_counts: dict[str, int] = {}
    """For each workload with a pod that was left Pending, by its key, the number of ready pods that it must regain."""
    awaited_node: str = ""
    """The node that those pods were evicted from."""


class State(msgspec.Struct):
    """The state from previous passes that a pass reads before it starts."""

    temporary_changes: TemporaryChanges
    history: History
    paused_until: float


class StateStore:
    """Reads and writes the state ConfigMap, which is named after the Lease and is in the same namespace."""

    def __init__(self, api: Api, lease_name: str) -> None:
        namespace, _, name = lease_name.partition("/")
        self._api, self._name = api, f"{name}-state"
        self.lease_name, self.qualified_name = lease_name, f"{lease_name}-state"
        # A pass that moves nothing also reads and writes the state, so this avoids the generated client.
        self._collection_path = f"/api/v1/namespaces/{namespace}/configmaps"
        self._path = f"{self._collection_path}/{self._name}"

    def read_state(self) -> State:
        return self._decode_state(self._read_data())

    def _decode_state(self, data: dict[str, str]) -> State:
        return State(
            self._decode_key(data, "borrowed", TemporaryChanges, "{}"),
            self._decode_key(data, "history", History, "{}"),
            min(self._decode_key(data, "pausedUntil", float, "0"), _MAX_FORMATTABLE_TIME),
        )

    def read_passes(self) -> list[PassSummary]:
        return self._decode_key(self._read_data(), "passes", list[PassSummary], "[]")

    def read_rolling_progress(self) -> RollingProgress | None:
        data = self._read_data()
        return self._decode_key(data, "rollingDrain", RollingProgress, "") if "rollingDrain" in data else None

    def _read_data(self) -> dict[str, str]:
        config_map = self._api.find_object(self._path) or {}
        data: dict[str, str] = config_map.get("data", {})
        if data.get("version", STATE_VERSION) != STATE_VERSION:
            raise RebalancerError(
                f"the ConfigMap {self.qualified_name} was written by a newer release; upgrade this one"
            )
        return data

    def _decode_key(self, data: dict[str, str], key: str, value_type: type[T], default: str) -> T:
        try:
            return msgspec.json.decode(data.get(key, default), type=value_type)
        except msgspec.DecodeError as error:
            raise RebalancerError(
                f"the key {key} of the ConfigMap {self.qualified_name} is malformed ({error});"
                " delete that ConfigMap, then run `rebalance cleanup`"
            ) from None

    def add_pass(self, summary: PassSummary) -> None:
        self._write_key("passes", prepend_summary(self.read_passes(), summary))

    def write_rolling_progress(self, progress: RollingProgress | None) -> None:
        self._write_key("rollingDrain", progress)

    def write_temporary_changes(self, temporary_changes: TemporaryChanges) -> None:
        self._write_key("borrowed", temporary_changes)

    def write_history(self, history: History) -> State:
        """Writes `history`, and returns the whole state from the server's response, which avoids a read."""
        return self._decode_state(self._write_key("history", history))

    def write_pause(self, paused_until: float) -> None:
        self._write_key("pausedUntil", round(paused_until))

    def _write_key(self, key: str, value: Any) -> dict[str, str]:
        """Sets `key` to `value`, or removes it if `value` is None, and returns all keys.

        Creates a missing ConfigMap.
        """
        text = None if value is None else msgspec.json.encode(value, order="deterministic").decode()
        data = {"version": STATE_VERSION, key: text}

        def attempt_write() -> Any:
            with suppress_not_found():
                return self._api.request_json_once("PATCH", self._path, {"data": data})
            if text is None:
                return {}
            config_map = {"metadata": {"name": self._name}, "data": data}
            return self._api.request_json_once("POST", self._collection_path, config_map)

        return dict(create_retrier(self._api.timeout, is_retryable_write_error)(attempt_write).get("data", {}))
