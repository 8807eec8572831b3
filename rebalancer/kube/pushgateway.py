"""Sends metrics to a Prometheus Pushgateway.

prometheus_client has a push of its own, but that takes no credentials from a URL, and follows redirects with them.
"""

import re
from urllib.parse import unquote

import urllib3

from rebalancer.errors import RebalancerError
from rebalancer.kube.transport.tls import create_tls_context

JOB_NAME = "rebalancer"
PUSH_TIMEOUT_SECONDS = 5

# The credentials run to the last @, so that no part of a password with a raw / or # is taken for the host and logged.
_URL = re.compile(r"(?P<scheme>https?://)?(?:(?P<credentials>.*)@)?(?P<address>.*)", re.IGNORECASE | re.DOTALL)


def post_metrics(gateway_url: str, metrics: bytes) -> None:
    """Posts `metrics` to `gateway_url`. Raises `RebalancerError` on failure.

    A POST replaces only the metrics that it names, so the time of the last success persists after a failed pass.
    """
    parts = _URL.match(gateway_url.strip())
    assert parts is not None
    url = f"{parts['scheme'] or 'http://'}{parts['address'].rstrip('/')}"
    if "/metrics/job/" not in url:
        url += f"/metrics/job/{JOB_NAME}"
    headers = {"Content-Type": "text/plain; version=0.0.4"}
    if parts["credentials"]:
        headers |= urllib3.make_headers(basic_auth=unquote(parts["credentials"]), basic_auth_encoding="utf-8")
    tls_context = create_tls_context(None, system_roots=True) if url.lower().startswith("https") else None
    try:
        with urllib3.PoolManager(retries=False, timeout=PUSH_TIMEOUT_SECONDS, ssl_context=tls_context) as pool:
            response = pool.request("POST", url, body=metrics, headers=headers, preload_content=False)
            response.close()
    except (urllib3.exceptions.HTTPError, OSError, ValueError) as error:
        raise RebalancerError(f"Could not push metrics to {url!r}: {error}") from None
    if response.status >= 300:
        raise RebalancerError(f"Could not push metrics to {url!r}: it returned HTTP {response.status}.")
