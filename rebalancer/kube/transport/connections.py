"""Creates connection pools for the API server, direct or through a proxy, and classifies connection errors."""

import re
import ssl
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import urllib3
from urllib3.exceptions import ConnectTimeoutError, ProxyError

from rebalancer.kube.transport.credentials import Credentials
from rebalancer.kube.transport.errors import KubeError, NoResponseError, UnreachableError
from rebalancer.kube.transport.proxies import Proxy
from rebalancer.kube.transport.tls import create_tls_context, get_verify_error

_MAX_CONNECTIONS = 32
# http.client and PySocks distinguish these failures only by message.
_TUNNEL_ERROR_MESSAGE = "Tunnel connection failed"
_PROXY_AUTH_ERROR_PATTERN = re.compile(f"{_TUNNEL_ERROR_MESSAGE}: 407|SOCKS5 authentication")


def create_connection_pool(credentials: Credentials) -> urllib3.PoolManager:
    configuration, proxy = credentials.configuration, credentials.proxy
    options: dict[str, Any] = {"maxsize": _MAX_CONNECTIONS}
    if configuration.host.lower().startswith("https"):
        context = _create_client_tls_context(credentials, system_roots=not configuration.ssl_ca_cert)
        options |= {"ssl_context": context, "cert_reqs": context.verify_mode}
        options["server_hostname"] = configuration.tls_server_name or None
    if proxy is None:
        return urllib3.PoolManager(**options)
    if proxy.scheme.startswith("socks"):
        from urllib3.contrib.socks import SOCKSProxyManager

        # With either scheme kubectl lets the proxy resolve the server's name, which may be known only behind it.
        user, password = proxy.login or (None, None)
        return SOCKSProxyManager(f"socks5h://{proxy.address}", user, password, **options)
    if proxy.scheme == "https":
        options["proxy_ssl_context"] = _create_client_tls_context(credentials, system_roots=True)
    login = ":".join(proxy.login) if proxy.login else None
    headers = urllib3.make_headers(proxy_basic_auth=login, proxy_basic_auth_encoding="utf-8")
    return urllib3.ProxyManager(f"{proxy.scheme}://{proxy.address}", proxy_headers=headers, **options)


def _create_client_tls_context(credentials: Credentials, system_roots: bool) -> ssl.SSLContext:
    configuration = credentials.configuration
    if configuration.verify_ssl:
        context = create_tls_context(configuration.ssl_ca_cert, system_roots=system_roots)
    else:
        context = urllib3.util.create_urllib3_context(cert_reqs=ssl.CERT_NONE)
    try:
        # Without a password, OpenSSL would prompt for that of an encrypted key.
        if credentials.key_pair:
            with TemporaryDirectory() as directory:  # OpenSSL reads a key only from a file.
                (path := Path(directory, "client.pem")).write_text(credentials.key_pair, encoding="utf-8")
                context.load_cert_chain(path, password="")
        elif configuration.cert_file:
            context.load_cert_chain(configuration.cert_file, configuration.key_file, password="")
    except OSError:
        raise KubeError("the client certificate and key should be a matching pair, in unencrypted PEM") from None
    return context


def classify_connection_error(error: Exception, request: str, origin: str, proxy: Proxy | None) -> KubeError:
    """Returns the `KubeError` for `error`, whose type indicates whether `request` may have been executed and is
    retryable.
    """
    peer = origin
    if isinstance(error, ProxyError):
        error, peer = error.original_error, str(proxy)
    if reason := get_verify_error(error):
        return KubeError(f"the certificate of {peer} is not trusted: {reason}")
    if _PROXY_AUTH_ERROR_PATTERN.search(str(error)):
        return build_proxy_auth_error(proxy)
    cause = str(error.__cause__ or error.__context__ or error) or type(error).__name__
    # urllib3 also classifies a refused connection as a timeout. It raises ProxyError for a connection that broke after
    # the request was sent too, so a ProxyError alone is inconclusive.
    is_unsent = isinstance(error, ConnectTimeoutError) or _TUNNEL_ERROR_MESSAGE in str(error)
    route = f"{origin} through {proxy}" if proxy else origin
    return (UnreachableError if is_unsent else NoResponseError)(f"{request}: no response from {route}: {cause}")


def build_proxy_auth_error(proxy: Proxy | None) -> KubeError:
    problem = "refused the user and password" if proxy and proxy.login else "needs a user and password"
    return KubeError(f"{proxy or 'a proxy'} {problem}")
