"""Certificates, a TLS server and proxies, all on loopback.

The proxies forward to that server regardless of the requested host.
"""

import base64
import contextlib
import json
import select
import socket
import socketserver
import ssl
import threading
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler
from ipaddress import ip_address

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

UNRESOLVABLE_HOST = "api.cluster.invalid"
"""A hostname that does not resolve, so a client can reach it only through a test proxy."""
RESPONSE_BODY = {"gitVersion": "v1.34.0", "data": {"result": [{"metric": {"node": "n1"}, "value": [0, "0.5"]}]}}


class Certificate:
    """A certificate without key identifiers, as in older clusters. Only `key_pair_path` contains the private key."""

    def __init__(self, directory, name, issuer=None, is_ca=False):
        self.key, self.name = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string(f"CN={name}")
        signer, now, one_day = issuer or self, datetime.now(UTC), timedelta(days=1)
        hosts = [x509.DNSName(UNRESOLVABLE_HOST), x509.IPAddress(ip_address("127.0.0.1"))]
        builder = x509.CertificateBuilder(
            signer.name, self.name, self.key.public_key(), 1, now - one_day, now + one_day
        )
        extension = x509.BasicConstraints(True, None) if is_ca else x509.SubjectAlternativeName(hosts)
        certificate_pem = (
            builder.add_extension(extension, is_ca).sign(signer.key, hashes.SHA256()).public_bytes(Encoding.PEM)
        )
        self.pem_path, self.key_pair_path = directory / f"{name}.crt", directory / f"{name}.pem"
        self.pem_path.write_bytes(certificate_pem)
        self.key_pair_path.write_bytes(
            certificate_pem + self.key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
        )


class Server(socketserver.ThreadingTCPServer):
    daemon_threads = True

    def __init__(self, handler, certificate=None, target=None, login=None):
        super().__init__(("127.0.0.1", 0), handler)
        self.target, self.login, self.received_requests = target, login, []
        self.port = self.server_address[1]
        self.address = f"127.0.0.1:{self.port}"
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certificate.key_pair_path)
            self.socket = context.wrap_socket(self.socket, server_side=True)
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def relay_connection(self, client):
        with socket.create_connection(self.target.server_address) as server, contextlib.suppress(OSError):
            while True:
                readable_socket = select.select([client, server], [], [])[0][0]
                if not (data := readable_socket.recv(65536)):
                    return
                (server if readable_socket is client else client).sendall(data)


class StubHandler(BaseHTTPRequestHandler):
    """Responds to GET as both an API server and Prometheus, and closes the connection on POST without a response."""

    def do_GET(self):
        self.server.received_requests.append(self.headers)
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps(RESPONSE_BODY).encode())

    def do_POST(self):
        self.server.received_requests.append(self.headers)

    def log_message(self, *_):
        pass


class HttpProxy(StubHandler):
    def authenticate_client(self):
        expected_authorization = (
            self.server.login and f"Basic {base64.b64encode(':'.join(self.server.login).encode()).decode()}"
        )
        if self.headers["Proxy-Authorization"] != expected_authorization:
            self.send_error(407)
            return False
        return True

    def do_GET(self):
        if self.authenticate_client():
            super().do_GET()

    def do_CONNECT(self):
        if self.authenticate_client():
            self.server.received_requests.append(self.path)
            self.send_response(200 if self.server.target else 502)
            self.end_headers()
            if self.server.target:
                self.server.relay_connection(self.connection)


class SocksProxy(socketserver.StreamRequestHandler):
    def read_length_prefixed(self):
        return self.rfile.read(self.rfile.read(1)[0])

    def handle(self):
        self.rfile.read(1)
        method = 2 if self.server.login else 0
        if method not in self.read_length_prefixed():
            self.wfile.write(b"\5\xff")
            return
        self.wfile.write(bytes([5, method]))
        if self.server.login:
            self.rfile.read(1)
            is_rejected = (
                self.read_length_prefixed().decode(),
                self.read_length_prefixed().decode(),
            ) != self.server.login
            self.wfile.write(bytes([1, is_rejected]))
            if is_rejected:
                return
        is_hostname = self.rfile.read(4)[3] == 3
        host = self.read_length_prefixed().decode() if is_hostname else ip_address(self.rfile.read(4))
        self.server.received_requests.append(f"{host}:{int.from_bytes(self.rfile.read(2))}")
        self.wfile.write(b"\5\0\0\1" + bytes(6))
        self.server.relay_connection(self.connection)
