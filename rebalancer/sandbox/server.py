"""A small HTTPS server for the fakes that the API server calls."""

import ssl
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from rebalancer.sandbox.api import LOOPBACK

_SHUTDOWN_POLL_SECONDS = 0.02


class LoopbackServer(ThreadingHTTPServer):
    """Serves on a free port of loopback, on a thread of its own, until it is closed."""

    request_queue_size = 128

    def __init__(self, handler: type[BaseHTTPRequestHandler], cert: Path | None, key: Path | None) -> None:
        """Starts serving `handler`, over plain HTTP if `cert` is None."""
        super().__init__((LOOPBACK, 0), handler)
        if cert:
            tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            tls.load_cert_chain(cert, key)
            self.socket = tls.wrap_socket(self.socket, server_side=True, do_handshake_on_connect=False)
        threading.Thread(target=self.serve_forever, args=(_SHUTDOWN_POLL_SECONDS,), daemon=True).start()

    def close(self) -> None:
        self.shutdown()
        self.server_close()

    def handle_error(self, *_: object) -> None:
        """Ignores request errors, since the API server may close a connection at any time."""
