"""The HTTP server behind /healthz, /readyz and /metrics."""

import contextlib
import re
import socket
import socketserver
import threading
from collections.abc import Callable, Iterator, Mapping
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler

from rebalancer.errors import InputError, RebalancerError

HttpResponse = tuple[HTTPStatus, str]
Routes = Mapping[str, Callable[[], HttpResponse]]

LOOPBACK = "127.0.0.1"
# Plain text, with the format version that Prometheus 3 requires.
_CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
_ADDRESS_PATTERN = re.compile(r"(?:\[(?P<v6>[0-9A-Fa-f:.]+)\]|(?P<host>[A-Za-z0-9._-]*)):(?P<port>[0-9]{1,5})")


class _Handler(BaseHTTPRequestHandler):
    """Handles one GET request with a plain-text response."""

    server: "_Server"
    timeout = 10  # A client that sends nothing must not keep its thread.

    def do_GET(self) -> None:
        routes = self.server.routes
        route = routes.get(self.path.partition("?")[0])
        status, text = route() if route else (HTTPStatus.NOT_FOUND, f"Try {', '.join(routes)}.\n")
        body = text.encode()
        self.send_response(status)
        self.send_header("Content-Type", _CONTENT_TYPE)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def handle(self) -> None:
        with contextlib.suppress(ConnectionError):  # A probe that disconnected needs no traceback.
            super().handle()

    def log_message(self, format: str, *args: object) -> None:
        """Suppresses request logging, since probes would fill the log."""


class _Server(socketserver.ThreadingTCPServer):
    """Listens on IPv4 or IPv6, and gives each request a thread."""

    allow_reuse_address = True
    daemon_threads = True

    def __init__(self, host: str, port: int, routes: Routes) -> None:
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        self.routes = routes
        super().__init__((host, port), _Handler)


@contextlib.contextmanager
def serve_routes(listen_address: str, routes: Routes) -> Iterator[int]:
    """Serves `routes` on `listen_address` until the block exits, and yields the port.

    A bare `:PORT` listens on loopback.
    """
    match = _ADDRESS_PATTERN.fullmatch(listen_address.strip())
    if match is None or int(match["port"]) > 65535:
        raise InputError(
            f"--listen {listen_address[:80]!r} should be HOST:PORT, such as 127.0.0.1:10258 or [::1]:10258."
        )
    try:
        server = _Server(match["v6"] or match["host"] or LOOPBACK, int(match["port"]), routes)
    except OSError as error:
        raise RebalancerError(f"Cannot listen on {match[0]}: {error.strerror}. Choose another --listen.") from None
    with server:
        threading.Thread(target=server.serve_forever, args=(0.1,), name="endpoints", daemon=True).start()
        try:
            yield server.server_address[1]
        finally:
            server.shutdown()
