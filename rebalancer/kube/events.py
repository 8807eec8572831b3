"""Posts an Event for each move, so that an app's owners can see why their pod was evicted."""

import logging
from datetime import UTC, datetime

from kubernetes import client as models

from rebalancer.cluster.api.meta import OwnerReference
from rebalancer.cluster.well_known import FIELD_MANAGER
from rebalancer.errors import RebalancerError
from rebalancer.kube.transport.api import Api
from rebalancer.report.schema.result import MoveReport

_MAX_FAILURES = 3
_TIMEOUT_SECONDS = 3

log = logging.getLogger(__name__)


class EventRecorder:
    """Posts the Events of one pass. A failure is only logged, and posting stops after `_MAX_FAILURES`."""

    def __init__(self, api: Api) -> None:
        self._api, self._failure_count = api, 0

    def post_event(self, subject: OwnerReference, move: MoveReport) -> None:
        if self._failure_count >= _MAX_FAILURES:
            return
        is_success = move.outcome in ("landed", "unverified")
        event = models.EventsV1Event(
            metadata=models.V1ObjectMeta(generate_name="rebalancer-"),
            event_time=datetime.now(UTC),
            regarding=models.V1ObjectReference(
                api_version=subject.api_version,
                kind=subject.kind,
                namespace=move.namespace,
                name=subject.name,
                uid=subject.uid,
            ),
            reporting_controller=FIELD_MANAGER,
            reporting_instance=FIELD_MANAGER,
            action=move.strategy,
            reason="Rebalanced" if is_success else "RebalanceFailed",
            type="Normal" if is_success else "Warning",
            note=_format_note(move)[:900],
        )
        try:
            self._api.client.events.create_namespaced_event(move.namespace, event, _request_timeout=_TIMEOUT_SECONDS)
        except RebalancerError as error:
            self._failure_count += 1
            log.warning("could not post an Event: %s", error)


def _format_note(move: MoveReport) -> str:
    action = f"Evicted {move.pod} from {move.source}" if move.evicted else f"Could not move {move.pod}"
    # `move.detail` already describes the replacement, so the node is named only when there is no detail.
    outcome_text = move.detail or (move.landed and f"its replacement is on {move.landed}")
    note = f"{action} ({move.strategy}: {move.reason})."
    return f"{note} {outcome_text[0].upper()}{outcome_text[1:]}." if outcome_text else note
