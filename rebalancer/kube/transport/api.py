"""Requests to the API server, with rate limiting, timeouts, and retries where they are safe."""

import logging
import re
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from email.utils import parsedate_to_datetime
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeVar
from urllib.parse import urlencode, urlsplit

import msgspec
import tenacity
import urllib3

from rebalancer.cluster.snapshot import DEFAULT_MINOR_VERSION, parse_minor_version
from rebalancer.cluster.well_known import FIELD_MANAGER
from rebalancer.errors import RebalancerError
from rebalancer.kube.transport.connections import (
    build_proxy_auth_error,
    classify_connection_error,
    create_connection_pool,
)
from rebalancer.kube.transport.credentials import Credentials
from rebalancer.kube.transport.errors import ApiStatusError, KubeError, NoResponseError, Status, suppress_not_found

if TYPE_CHECKING:
    from rebalancer.kube.transport.client import Client

Json = dict[str, Any]

JSON_CONTENT_TYPE = "application/json"
LEASE_API_PATH = "/apis/coordination.k8s.io/v1"
_PRINTABLE_TEXT = re.compile(r"[A-Za-z][ -~]*")
_MAX_IMMEDIATE_CONFLICT_RETRIES = 5
_CONNECT_TIMEOUT_SECONDS = 5
_VERSION_RETRY_TIMEOUT_SECONDS = 4
_SERVER_STARTUP_SECONDS = 10
_backoff = tenacity.wait_exponential(multiplier=0.2, max=4) + tenacity.wait_random(0, 0.2)

_ResultT = TypeVar("_ResultT")

log = logging.getLogger(__name__)


class Retrier:
    """Calls a function with the retry policy of `retrying`."""

    def __init__(self, retrying: tenacity.Retrying) -> None:
        self._retrying = retrying

    def __call__(self, function: Callable[..., _ResultT], *arguments: Any, **options: Any) -> _ResultT:
        try:
            return self._retrying(function, *arguments, **options)
        except KubeError as error:
            # tenacity's frames refer to the error. That cycle would keep every caller's local variables in memory.
            traceback.clear_frames(error.__traceback__)
            raise


def create_retrier(
    timeout: float, should_retry: Callable[[KubeError], bool] = lambda error: error.is_transient
) -> Retrier:
    """Returns a retrier for the errors that satisfy `should_retry`, with backoff that respects Retry-After.

    It retries at least once, and for about `timeout` seconds.
    """

    def compute_delay(state: tenacity.RetryCallState) -> float:
        error = state.outcome.exception() if state.outcome else None
        # A conflict with another writer does not mean that the server is busy, so there is no need to wait.
        if (
            isinstance(error, ApiStatusError)
            and error.code == 409
            and state.attempt_number <= _MAX_IMMEDIATE_CONFLICT_RETRIES
        ):
            return 0
        return max(_backoff(state), min(error.retry_after, timeout) if isinstance(error, KubeError) else 0)

    retrying = tenacity.Retrying(
        retry=tenacity.retry_if_exception(lambda error: isinstance(error, KubeError) and should_retry(error)),
        wait=compute_delay,
        stop=tenacity.stop_after_delay(timeout) & tenacity.stop_after_attempt(2),
        before_sleep=lambda state: log.debug("retrying after: %s", state.outcome and state.outcome.exception()),
        reraise=True,
    )
    return Retrier(retrying)


def is_retryable_write_error(error: KubeError) -> bool:
    """Returns whether `error` is a write conflict or is transient, so the read and the write should be repeated."""
    return error.is_transient or (isinstance(error, ApiStatusError) and error.code == 409)


class Api:
    """The thread-safe connection to one API server. Every request is sent by `open_request`.

    Writes use the generated methods under `client`. Reads that a dry run also needs are made by path.
    """

    def __init__(
        self, credentials_loader: Callable[[], Credentials], requests_per_second: float, timeout: float
    ) -> None:
        self._load_credentials, self._lock, self._login_lock = credentials_loader, threading.Lock(), threading.Lock()
        self._request_interval, self._next_request_time = 1 / requests_per_second, 0.0
        self.timeout = timeout
        """The read timeout of one request in seconds, and also the time for which a request is retried."""
        self.minor_version = DEFAULT_MINOR_VERSION
        # Time is counted on the monotonic clock, so that a step of this machine's clock does not disturb a pass.
        self._clock_offset = time.time() - time.monotonic()
        self._startup_deadline = 0.0
        self._create_pool(credentials_loader())

    def _create_pool(self, credentials: Credentials) -> None:
        self._pool = create_connection_pool(credentials)
        self.credentials = credentials
        address = urlsplit(credentials.configuration.host)
        self.server = address.netloc.rpartition("@")[2]
        self.origin = f"{self.credentials.context or 'in-cluster'} ({self.server})"

    def _refresh_credentials(self, expired_credentials: Credentials) -> None:
        """Replaces `expired_credentials`, once for all the threads that received a 401 or found them expired.

        A credential plugin may be slow or open a browser.
        """
        with self._login_lock:
            if self.credentials is expired_credentials:
                try:
                    new_credentials = (
                        expired_credentials.run_plugin() if expired_credentials.plugin else self._load_credentials()
                    )
                except RebalancerError as error:
                    raise KubeError(f"{self.origin} no longer accepts the credentials, and {error}") from None
                # Someone may have run `kubectl config use-context` since the pass began.
                if new_credentials.configuration.host != expired_credentials.configuration.host:
                    raise KubeError(
                        f"the token for {self.origin} expired, and the kubeconfig now names another cluster"
                    )
                self._create_pool(new_credentials)

    def fetch_server_version(self) -> None:
        """Reads the server's version and clock offset, with a short timeout so that a wrong address fails fast."""

        def request_version() -> None:
            with self.open_request("GET", "/version") as response:
                self.minor_version = (
                    parse_minor_version(self._decode_response(response).get("gitVersion", "")) or DEFAULT_MINOR_VERSION
                )
                if date := response.headers.get("Date"):
                    skew = parsedate_to_datetime(date).timestamp() + 0.5 - self.get_server_time()
                    self._clock_offset += skew if abs(skew) > 2 else 0

        create_retrier(min(_VERSION_RETRY_TIMEOUT_SECONDS, self.timeout))(request_version)

    def get_server_time(self) -> float:
        """Returns the Unix time by the server's clock, which is the source of the timestamps in objects."""
        return time.monotonic() + self._clock_offset

    def close(self) -> None:
        self._pool.clear()

    @cached_property
    def client(self) -> "Client":
        from rebalancer.kube.transport.client import Client

        return Client(self.request_json_once)

    def call_with_retries(self, request: Callable[..., Json], *arguments: Any, **options: Any) -> Json:
        """Calls `request` with `arguments` and `options`, retrying transient failures. `request` must be idempotent."""
        return create_retrier(self.timeout)(request, *arguments, **options)

    def request_json(self, method: str, path: str, body: Json | None = None) -> Json:
        return self.call_with_retries(self.request_json_once, method, path, body)

    def request_json_once(self, method: str, path: str, body: Json | None = None, timeout: float | None = None) -> Json:
        with self.open_request(method, path, body, timeout=timeout) as response:
            return self._decode_response(response)

    def find_object(self, path: str) -> Json | None:
        """Returns the object at `path`, or None if it does not exist."""
        with suppress_not_found():
            return self.request_json("GET", path)
        return None

    def _decode_response(self, response: urllib3.BaseHTTPResponse) -> Json:
        try:
            return msgspec.json.decode(response.data, type=Json)
        except msgspec.DecodeError:
            raise NoResponseError(
                f"{self.origin} returned a response that is not from a Kubernetes API server"
            ) from None

    @contextmanager
    def open_request(
        self,
        method: str,
        path: str,
        body: Json | None = None,
        query: Json | None = None,
        accept: str = JSON_CONTENT_TYPE,
        timeout: float | None = None,
    ) -> Iterator[urllib3.BaseHTTPResponse]:
        """Sends a `method` request to `path` and yields the response with its body unread.

        Raises `KubeError` on failure.
        """
        request = (method, f"{path}?{urlencode(query)}" if query else path, body, accept, timeout or self.timeout)
        try:
            credentials = self.credentials
            if credentials.expiry_time and time.time() > credentials.expiry_time:
                self._refresh_credentials(credentials)
                credentials = self.credentials
            response = self._send_request(*request)
            if response.status == 401:  # The token has expired, and the request was not executed.
                response.close()
                self._refresh_credentials(credentials)
                response = self._send_request(*request)
            with response:
                if response.status == 407:
                    raise build_proxy_auth_error(credentials.proxy)
                if response.status >= 300:
                    status_error = _build_status_error(f"{method} {path}", response)
                    # A server that has just restarted returns 403 until it has loaded its RBAC roles.
                    status_error.is_transient |= status_error.code == 403 and time.monotonic() < self._startup_deadline
                    raise status_error
                yield response
        except (urllib3.exceptions.HTTPError, OSError) as error:
            self._startup_deadline = time.monotonic() + _SERVER_STARTUP_SECONDS
            raise classify_connection_error(error, f"{method} {path}", self.origin, self.credentials.proxy) from None

    def _send_request(
        self, method: str, path: str, body: Json | None, accept: str, timeout: float
    ) -> urllib3.BaseHTTPResponse:
        configuration = self.credentials.configuration
        # The server takes the field manager's name from the user agent.
        headers = urllib3.HTTPHeaderDict([("Accept", accept), ("User-Agent", FIELD_MANAGER), *self.credentials.headers])
        headers["Content-Type"] = "application/merge-patch+json" if method == "PATCH" else JSON_CONTENT_TYPE
        # Compression helps even on loopback: a list shrinks about 20-fold, and TLS costs both sides more than gzip
        # does.
        headers["Accept-Encoding"] = "gzip"
        with self._lock:
            if token := configuration.get_api_key_with_prefix("BearerToken"):
                headers["Authorization"] = token.strip()
        if not path.startswith(LEASE_API_PATH):  # A renewal that queued behind other requests would come too late.
            self._wait_for_rate_limit()
        return self._pool.request(
            method,
            configuration.host + path,
            body=None if body is None else msgspec.json.encode(body),
            headers=headers,
            timeout=urllib3.Timeout(connect=min(_CONNECT_TIMEOUT_SECONDS, timeout), read=timeout),
            retries=False,
            preload_content=False,
        )

    def _wait_for_rate_limit(self) -> None:
        with self._lock:
            # After an idle period, up to one second's quota of requests can be sent as a burst.
            self._next_request_time = max(self._next_request_time, time.monotonic() - 1) + self._request_interval
            delay = self._next_request_time - time.monotonic()
        time.sleep(max(0, delay))


def _build_status_error(request: str, response: urllib3.BaseHTTPResponse) -> ApiStatusError:
    body = response.data.decode(errors="replace")
    try:
        status = msgspec.json.decode(body, type=Status)
    except msgspec.DecodeError:  # A throttling response is plain text, and a list's error is protobuf.
        status = Status(message=max(_PRINTABLE_TEXT.findall(body), key=len, default=response.reason or ""))
    status.code = response.status
    retry_after = response.headers.get("Retry-After", "")
    return ApiStatusError(request, status, int(retry_after) if retry_after.isdecimal() else 0)
