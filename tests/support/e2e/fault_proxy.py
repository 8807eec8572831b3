"""A loopback proxy for the sandbox's API server, which injects faults or runs callbacks on matching requests."""

import contextlib
import http.client
import json
import math
import re
import socket
import ssl
import struct
import sys
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler

from rebalancer.sandbox.api import LOOPBACK
from rebalancer.sandbox.server import LoopbackServer

ALWAYS = math.inf
EVICTION, DRY_RUN_EVICTION = r"POST \S+/eviction(?!.*dryRun)", r"POST \S+/eviction.*dryRun"
TAINT, UNTAINT = r"PATCH /api/v1/nodes/(?!\S*dryRun).*steering", r"PATCH /api/v1/nodes/(?!.*steering)"
DETACH, REATTACH = r'PATCH \S+/pods/.*detached-from":"', r'PATCH \S+/pods/.*detached-from":null'
LOWER_COST = r'PATCH \S+/pods/.*deletion-cost-was":"'
POD_READ = r"GET /api/v1/namespaces/\S+/pods/"
POD_LIST = r"GET /api/v1/pods\?limit"
POD_WATCH = r"GET /api/v1/pods\?watch"


@dataclass(slots=True)
class Rule:
    """Applies `action` to up to `max_hits` requests that match `pattern`, after skipping the first `skip_count`."""

    pattern: str
    action: object
    max_hits: float
    skip_count: int
    hit_count: int = 0

    def try_match(self, line):
        if self.hit_count >= self.max_hits or not re.match(self.pattern, line):
            return False
        self.skip_count -= 1
        self.hit_count += self.skip_count < 0
        return self.skip_count < 0


class Exchange(BaseHTTPRequestHandler):
    """One proxied request. An action receives it, and must relay, reject, reset or hang it."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        self._upstream = None
        with contextlib.suppress(OSError, http.client.HTTPException):
            super().handle()
        if self._upstream:
            self._upstream.close()

    def handle_request(self):
        if not self.server.has_tls:
            _, token, rest = self.path.split("/", 2)
            self.path, self.headers["Authorization"] = f"/{rest}", f"Bearer {token}"
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.select_action(f"{self.command} {self.path} {self.body.decode()}")(self)

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = handle_request

    def log_message(self, *_):
        pass

    def fetch_response(self):
        """Sends the request to the API server, and returns the response."""
        if not (self._upstream and self._upstream.sock):
            self._upstream = self.server.connect_upstream()
        self._upstream.request(self.command, self.path, self.body or None, dict(self.headers))
        return self._upstream.getresponse()

    def relay_response(self, response=None):
        response = response or self.fetch_response()
        forwarded_headers = ("Content-Type", "Content-Encoding", "Retry-After")
        self.start_response(response.status, {name: response.headers[name] for name in forwarded_headers})
        while chunk := response.read1():
            self.write_chunk(chunk)
        response.close()
        self.write_chunk(b"")

    def start_response(self, code, headers):
        self.send_response(code)
        for name, value in {**headers, "Transfer-Encoding": "chunked"}.items():
            if value:
                self.send_header(name, value)
        self.end_headers()

    def write_chunk(self, chunk):
        self.wfile.write(b"%x\r\n%s\r\n" % (len(chunk), chunk))

    def send_text(self, code, text, retry_after=None):
        self.start_response(code, {"Retry-After": retry_after})
        self.write_chunk(text.encode())
        self.write_chunk(b"")

    def reset_connection(self):
        self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self.close_connection = True

    def hang_connection(self):
        """Sends nothing, until the client closes the connection."""
        self.close_connection = True
        self.rfile.read(1)


class FaultProxy(LoopbackServer):
    """Relays each request to the API server, unless a rule matches, in which case the rule's action handles it."""

    def __init__(self, control_plane, has_tls=True):
        self.rules, self.request_lines, self._errors = [], [], []
        self._port, self._tls_context = control_plane.port, ssl.create_default_context(cafile=control_plane.cert)
        # Each watch needs a connection of its own, and TLS 1.2 resumes a session with no key exchange.
        self._tls_context.maximum_version, self._session = ssl.TLSVersion.TLSv1_2, None
        self._lock = threading.Lock()
        super().__init__(Exchange, control_plane.cert if has_tls else None, control_plane.key)
        self.has_tls, address = has_tls, f"{LOOPBACK}:{self.server_port}"
        # A client sends no token over plain HTTP, so there the token is the first part of the path.
        self.kubeconfig = control_plane.write_kubeconfig(
            server=f"https://{address}" if has_tls else f"http://{address}/{control_plane.user_token}"
        )

    def __exit__(self, *_):
        self.close()
        if self._errors:
            raise ExceptionGroup("a rule's action failed", self._errors)

    def handle_error(self, *_):
        self._errors.append(sys.exception())

    def add_rule(self, pattern, action, max_hits=1, skip_count=0):
        """Adds and returns a `Rule`. `pattern` is matched against `METHOD path?query body`."""
        self.rules.append(Rule(pattern, action, max_hits, skip_count))
        return self.rules[-1]

    def count_requests(self, pattern):
        return sum(bool(re.match(pattern, line)) for line in self.request_lines)

    def connect_upstream(self):
        upstream = http.client.HTTPConnection(LOOPBACK, self._port)
        upstream.connect()
        upstream.sock = self._tls_context.wrap_socket(upstream.sock, server_hostname=LOOPBACK, session=self._session)
        self._session = self._session or upstream.sock.session
        return upstream

    def select_action(self, line):
        with self._lock:
            self.request_lines.append(line)
            return next((rule.action for rule in self.rules if rule.try_match(line)), Exchange.relay_response)


def build_status(code, message="injected"):
    return {"kind": "Status", "apiVersion": "v1", "status": "Failure", "code": code, "message": message}


def reject_with_status(code, **fields):
    return lambda exchange: exchange.send_text(code, json.dumps(build_status(code) | fields))


def deny_admission(reason):
    """Returns an action that denies the request with `reason`, as an admission webhook does."""
    return reject_with_status(400, message=f'admission webhook "guard.example.com" denied the request: {reason}')


def throttle_request(exchange):
    exchange.send_text(429, "Too many requests, please try again later.\n", retry_after="1")


def drop_response(exchange):
    exchange.fetch_response().read()
    exchange.reset_connection()


def truncate_response(exchange):
    response = exchange.fetch_response()
    body = response.read()
    exchange.start_response(response.status, {})
    exchange.write_chunk(body[: len(body) // 2])
    exchange.reset_connection()


def expire_watch(exchange):
    exchange.send_text(
        200, json.dumps({"type": "ERROR", "object": build_status(410, "too old resource version")}) + "\n"
    )


def call_before(callback):
    """Returns an action that calls `callback` before the API server receives the request."""

    def handle_exchange(exchange):
        callback()
        exchange.relay_response()

    return handle_exchange


def call_after(callback):
    """Returns an action that calls `callback` after the API server responds, and before the client receives the
    response.
    """

    def handle_exchange(exchange):
        response = exchange.fetch_response()
        callback()
        exchange.relay_response(response)

    return handle_exchange
