"""The generated client sends its requests through this project's transport."""

from datetime import UTC, datetime
from types import SimpleNamespace

import pytest
from kubernetes.client import EventsV1Event

from rebalancer.cluster.well_known import FIELD_MANAGER
from rebalancer.kube.nodes import set_cordon
from rebalancer.kube.transport.client import Client
from rebalancer.kube.transport.errors import NoResponseError
from tests.support.kube.kubeconfigs import TOKEN
from tests.support.kube.servers import RESPONSE_BODY


@pytest.fixture
def sent_requests():
    return []


@pytest.fixture
def client(sent_requests):
    return Client(lambda *request: sent_requests.append(request))


def test_request_uses_configured_proxy_and_credentials_and_returns_plain_json(network):
    proxy = network.start_proxy("socks5")
    assert network.create_api(proxy_url=f"socks5://{proxy.address}").client.core.read_node("n1") == RESPONSE_BODY
    (headers,) = network.server.received_requests
    assert proxy.received_requests == [network.server.address]
    assert (headers["User-Agent"], headers["Authorization"]) == (FIELD_MANAGER, f"Bearer {TOKEN}")


def test_request_without_a_response_is_not_retried(network):
    with pytest.raises(NoResponseError):
        network.create_api().client.core.create_namespaced_pod_eviction("web-1", "shop", {})
    assert len(network.server.received_requests) == 1


def test_client_ignores_unsupported_proxy_variable(set_proxy_variables):
    set_proxy_variables(HTTPS_PROXY="no-scheme:3128", HTTP_PROXY="no-scheme:3128")
    assert Client(lambda *_: RESPONSE_BODY).core.read_node("n1") == RESPONSE_BODY


def test_a_patch_keeps_the_null_that_removes_a_field(client, sent_requests):
    set_cordon(
        SimpleNamespace(client=client, call_with_retries=lambda request, *arguments: request(*arguments)), "n1", False
    )
    assert sent_requests == [("PATCH", "/api/v1/nodes/n1", {"spec": {"unschedulable": None}}, None)]


def test_whole_second_timestamp_is_serialized_with_microseconds(client, sent_requests):
    event = EventsV1Event(event_time=datetime(2027, 1, 1, tzinfo=UTC))
    client.events.create_namespaced_event("shop", event, _request_timeout=3)
    assert sent_requests[0][2:] == ({"eventTime": "2027-01-01T00:00:00.000000+00:00"}, 3)
