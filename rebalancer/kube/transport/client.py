"""The `kubernetes` client's generated API classes, configured to send their requests through `Api`.

The client builds each request's path and body. `Api` handles authentication, rate limiting and conversion of failures
to `KubeError`, as it does for every other request. Importing this module takes most of a second, so only `Api.client`
imports it, which neither a dry run nor a pass without moves accesses.
"""

from collections.abc import Callable
from datetime import datetime
from functools import cached_property
from typing import Any, NamedTuple

import kubernetes.client
from kubernetes.client import ApiClient, Configuration, CoreV1Api, EventsV1Api

RequestSender = Callable[[str, str, Any, float | None], Any]
"""Sends one request, given its method, path, body and timeout, and returns the decoded response."""


class Client:
    """The API groups that a live pass uses. Each call is sent once, and returns the response as plain JSON."""

    def __init__(self, send: RequestSender) -> None:
        self._api_client = _ApiClient(send)
        self.core = CoreV1Api(self._api_client)
        self.events = EventsV1Api(self._api_client)

    @cached_property
    def apps(self) -> Any:
        """The `apps/v1` group. Only a rollback needs it, so it is imported on first use."""
        return kubernetes.client.AppsV1Api(self._api_client)


class _Response(NamedTuple):
    """The subset of the response interface that the generated methods use."""

    data: Any

    def read(self) -> None:
        """Does nothing, since `Api` has already read the body."""


class _ApiClient(ApiClient):  # type: ignore[misc]
    def __init__(self, send: RequestSender) -> None:
        # With no host, each URL that the client builds is only a path, and its own connection pool is never used.
        super().__init__(Configuration(host=""))
        self._send_request = send

    def call_api(
        self, method: str, url: str, header_params: Any, body: Any, post_params: Any, _request_timeout: float | None
    ) -> _Response:
        return _Response(self._send_request(method, url, body, _request_timeout))

    def response_deserialize(self, response_data: _Response, response_types_map: Any) -> _Response:
        """Returns `response_data` unchanged: building a model takes longer than the request."""
        return response_data

    def sanitize_for_serialization(self, obj: Any) -> Any:
        # The API server rejects an Event's time without six decimals. The client omits them if zero.
        if isinstance(obj, datetime):
            return obj.isoformat(timespec="microseconds")
        return super().sanitize_for_serialization(obj)
