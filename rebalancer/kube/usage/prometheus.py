"""Sends Prometheus queries. No redirect or proxy is followed, so the token reaches only its URL."""

import base64
import math
import ssl
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import msgspec
import urllib3

from rebalancer.cluster.usage import QUERY_NODE_CAPACITY, QUERY_RESOURCE, Usage
from rebalancer.kube.transport.api import Api, create_retrier
from rebalancer.kube.transport.errors import KubeError, NoResponseError
from rebalancer.kube.transport.tls import create_tls_context, get_verify_error

_TOKEN_KEY = "prometheusAuthToken"
_RETRY_TIMEOUT_SECONDS = 1
# Before it had `infos`, Prometheus returned its hints about a complete result as warnings with this prefix.
_INFO_PREFIX = "PromQL info:"


class Endpoint(NamedTuple):
    """The URL of Prometheus, and the sources of its token and CA."""

    url: str
    token_file: str = ""
    token_secret: tuple[str, str] | None = None
    """The Secret's namespace and name."""
    ca_file: str = ""


class Sample(msgspec.Struct):
    """One element of an instant vector."""

    metric: dict[str, str]
    value: tuple[float, str]

    def parse_value(self) -> float:
        """Returns the value, or infinity if it is not a number."""
        try:
            return float(self.value[1])
        except ValueError:
            return math.inf


class _Vector(msgspec.Struct):
    result: list[Sample]


class _QueryResponse(msgspec.Struct, rename="camel"):
    data: _Vector | None = None
    error: str = ""
    warnings: list[str] | None = None
    """Thanos, Mimir and remote reads report a failed store here, and return the rest of the data."""
    is_partial: bool = False
    """VictoriaMetrics' flag for the same."""


def create_query_runner(api: Api, endpoint: Endpoint) -> Callable[[str], list[Sample]]:
    """Returns a function that runs an instant query at `endpoint`. Both raise `KubeError` on failure."""
    token, tls_context = _read_token(api, endpoint), _create_endpoint_tls_context(api, endpoint)
    retrier = create_retrier(_RETRY_TIMEOUT_SECONDS)
    return partial(retrier, _send_query, endpoint.url, token, tls_context, api.timeout)


def query_prometheus(api: Api, endpoint: Endpoint, query: str) -> Usage:
    """Returns the node usage that `query` yields at `endpoint`. A failure sets `Usage.error_message`.

    A sample names its node in the label `instance`, as upstream expects, or in `node`.
    """
    try:
        samples = create_query_runner(api, endpoint)(query)
    except KubeError as error:
        return Usage(error_message=f"the Prometheus query failed ({error})")
    nodes = {}
    for sample in samples:
        fraction, name = sample.parse_value(), sample.metric.get("node") or sample.metric.get("instance")
        if not name or name in nodes or fraction < 0 or fraction > 1:
            return Usage(
                error_message="the query must return one sample from 0 to 1 for each node, named by `instance`"
            )
        if not math.isnan(fraction):
            nodes[name] = {QUERY_RESOURCE: round(fraction * QUERY_NODE_CAPACITY)}
    return Usage(nodes) if nodes else Usage(error_message="the Prometheus query returned no samples")


def _read_token(api: Api, endpoint: Endpoint) -> str:
    try:
        if endpoint.token_secret:
            secret = api.request_json("GET", "/api/v1/namespaces/{}/secrets/{}".format(*endpoint.token_secret))
            token = base64.b64decode(secret["data"][_TOKEN_KEY]).decode()
        else:
            token = Path(endpoint.token_file).read_text(encoding="utf-8-sig") if endpoint.token_file else ""
    except KeyError:
        raise KubeError(f"the token's Secret has no key {_TOKEN_KEY}") from None
    except OSError as error:
        raise KubeError(f"cannot read {endpoint.token_file}: {error.strerror}") from None
    except UnicodeError:
        raise KubeError("the token is not text") from None
    if not (token.strip().isascii() and token.strip().isprintable()):
        raise KubeError("the token is not one line of plain text")
    return token.strip()


def _create_endpoint_tls_context(api: Api, endpoint: Endpoint) -> ssl.SSLContext | None:
    """Returns the TLS context for `endpoint`, or None for HTTP. Without `ca_file`, it also trusts the cluster's CA.

    The kubeconfig's client certificate and insecure-skip-tls-verify are not used.
    """
    if not endpoint.url.lower().startswith("https"):
        return None
    return create_tls_context(
        endpoint.ca_file or api.credentials.configuration.ssl_ca_cert, system_roots=not endpoint.ca_file
    )


def _send_query(url: str, token: str, tls_context: ssl.SSLContext | None, timeout: float, query: str) -> list[Sample]:
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    try:
        with urllib3.PoolManager(retries=False, timeout=timeout, ssl_context=tls_context) as pool:
            response = pool.request("GET", f"{url.rstrip('/')}/api/v1/query", fields={"query": query}, headers=headers)
        body = msgspec.json.decode(response.data, type=_QueryResponse)
    except urllib3.exceptions.HTTPError as error:
        if reason := get_verify_error(error):
            raise KubeError(f"its certificate is not trusted: {reason}; check prometheus.caFile and the url") from None
        raise NoResponseError(f"no response: {error.__cause__ or type(error).__name__}") from None
    except msgspec.DecodeError:
        raise KubeError(f"it returned HTTP {response.status} without an instant vector") from None

    def redact_token(message: str) -> str:
        """A gateway may quote the token that it rejects."""
        return (message.replace(token, "(the token)") if token else message)[:200]

    if body.data is None:
        raise KubeError(f"it returned HTTP {response.status}: {redact_token(body.error)}")
    if warnings := [warning for warning in body.warnings or () if not warning.startswith(_INFO_PREFIX)]:
        raise KubeError(f"it returned a warning, so the result may be incomplete: {redact_token(warnings[0])}")
    if body.is_partial:
        raise KubeError("it returned isPartial, so the result is incomplete")
    return body.data.result
