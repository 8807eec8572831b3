"""Every response of the Eviction API, and how `evict_pod` handles it."""

from types import SimpleNamespace

import msgspec
import pytest

from rebalancer.kube.evictions import EvictionStatus, UnknownOutcomeError, classify_eviction_error, evict_pod
from rebalancer.kube.transport.api import Api
from rebalancer.kube.transport.errors import ApiStatusError, NoResponseError, Status, UnreachableError
from tests.support.retries import patch_retry_sleep

POD = SimpleNamespace(namespace="shop", name="web-1", uid="u1", key="shop/web-1")
RUNNING, TERMINATING = {"metadata": {"uid": "u1"}}, {"metadata": {"uid": "u1", "deletionTimestamp": "now"}}
RECREATED = {"metadata": {"uid": "u2"}}
NO_RESPONSE = NoResponseError("no answer")


@pytest.fixture(autouse=True)
def zero_retry_delay():
    with patch_retry_sleep(lambda seconds: None):
        yield


def build_error(code, message="", kind="", cause=None, retry_after=0):
    details = {"kind": kind, "causes": [{"reason": cause}] if cause else []}
    status = msgspec.convert({"code": code, "message": message, "details": details}, Status)
    return ApiStatusError("POST eviction", status, retry_after)


PDB_EXHAUSTED = build_error(
    429, "Cannot evict pod as it would violate the pod's disruption budget.", cause="DisruptionBudget"
)
PDB_STALE = build_error(429, "Cannot evict pod", cause="DisruptionBudget", retry_after=10)
RETRIED, RAISED = "retried", "raised"
RESPONSES = {
    "name differs from the URL": (
        build_error(400, "name in URL does not match name in Eviction object"),
        EvictionStatus.DENIED,
    ),
    "namespace terminating": (build_error(403, kind="pods", cause="NamespaceTerminating"), EvictionStatus.DENIED),
    "negative budget, or too many disrupted pods": (
        build_error(403, kind="poddisruptionbudget"),
        EvictionStatus.BLOCKED_BY_PDB,
    ),
    "RBAC": (build_error(403, 'User "x" cannot create resource "pods/eviction"', kind="pods"), RAISED),
    "pod gone": (build_error(404, kind="pods"), EvictionStatus.NOT_FOUND),
    "namespace gone": (build_error(404, kind="namespaces"), EvictionStatus.NOT_FOUND),
    "precondition": (
        build_error(409, "the UID in the precondition does not match", kind="Pod"),
        EvictionStatus.NOT_FOUND,
    ),
    "budget allows nothing": (PDB_EXHAUSTED, EvictionStatus.BLOCKED_BY_PDB),
    "budget still being processed": (PDB_STALE, RETRIED),
    "priority and fairness": (build_error(429, "Too many requests, please try again later.", retry_after=1), RETRIED),
    "shutting down": (
        build_error(429, "The apiserver is shutting down, please try again later.", retry_after=5),
        RETRIED,
    ),
    "two budgets": (
        build_error(500, "This pod has more than one PodDisruptionBudget, which the eviction"),
        EvictionStatus.DENIED,
    ),
    "budget conflicts, as 409": (build_error(409, kind="poddisruptionbudgets"), EvictionStatus.BLOCKED_BY_PDB),
    "budget conflicts, as 504": (build_error(504, "couldn't update PodDisruptionBudget", retry_after=10), RETRIED),
    "timeout": (build_error(504, "request did not complete within requested timeout"), RETRIED),
    "webhook": (
        build_error(429, 'admission webhook "drain.example.com" denied the request: later'),
        EvictionStatus.DENIED,
    ),
    "admission policy": (
        build_error(422, "ValidatingAdmissionPolicy 'x' with binding 'x' denied request"),
        EvictionStatus.DENIED,
    ),
}


@pytest.mark.parametrize(("error", "expected"), RESPONSES.values(), ids=RESPONSES)
def test_each_error_response_is_classified(error, expected):
    result = classify_eviction_error(error)
    assert (result.status if result else RETRIED if error.is_transient else RAISED) == expected


class FakeApi(Api):
    """Returns `responses` in order; None is a 201. With a timeout of 0, a request is attempted twice."""

    timeout = 0

    def __init__(self, responses, pod):
        self.responses, self.pod, self.bodies = responses, pod, []

    def request_json_once(self, method, path, body, timeout):
        if method == "GET":
            if self.pod is None:
                raise build_error(404)
            return self.pod
        self.bodies.append(body)
        if error := self.responses[len(self.bodies) - 1]:
            raise error
        return {}


@pytest.mark.parametrize(
    ("responses", "pod", "expected_status"),
    [
        ([None], RUNNING, EvictionStatus.EVICTED),
        ([NO_RESPONSE], TERMINATING, EvictionStatus.EVICTED),
        ([NO_RESPONSE], None, EvictionStatus.EVICTED),
        ([NO_RESPONSE], RECREATED, EvictionStatus.EVICTED),
        ([build_error(504)], TERMINATING, EvictionStatus.EVICTED),
        ([NO_RESPONSE, None], RUNNING, EvictionStatus.EVICTED),
        ([NO_RESPONSE, build_error(404)], RUNNING, EvictionStatus.EVICTED),
        ([build_error(429), NO_RESPONSE], TERMINATING, EvictionStatus.EVICTED),
        ([UnreachableError("refused"), PDB_EXHAUSTED], RUNNING, EvictionStatus.BLOCKED_BY_PDB),
        ([build_error(500), PDB_EXHAUSTED], RUNNING, EvictionStatus.BLOCKED_BY_PDB),
        ([PDB_STALE, PDB_STALE], RUNNING, EvictionStatus.BLOCKED_BY_PDB),
    ],
)
def test_pod_is_read_before_eviction_is_retried(responses, pod, expected_status):
    server = FakeApi(responses, pod)
    assert evict_pod(server, POD, None, lambda: True).status is expected_status
    assert [body["deleteOptions"] for body in server.bodies] == [{"preconditions": {"uid": "u1"}}] * len(responses)


@pytest.mark.parametrize(
    "responses", [[NO_RESPONSE, NO_RESPONSE], [NO_RESPONSE, PDB_EXHAUSTED], [build_error(504), build_error(500)]]
)
def test_possibly_in_flight_request_raises_unknown_outcome(responses):
    with pytest.raises(UnknownOutcomeError, match="shop/web-1"):
        evict_pod(FakeApi(responses, RUNNING), POD, None, lambda: True)


def test_cancelled_eviction_is_not_retried():
    assert evict_pod(FakeApi([build_error(429)], RUNNING), POD, None, lambda: False).status is EvictionStatus.CANCELLED
