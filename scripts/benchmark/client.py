"""The benchmark's own requests: those that validate responses, and those that wrk cannot send."""

import http.client
import socket
import ssl
from dataclasses import dataclass, field
from typing import Callable, Optional
from urllib.parse import unquote

from benchmark.model import TrialError, Trial

TIMEOUT_SECONDS = 30


@dataclass(frozen=True)
class Request:
    target: str
    method: str = "GET"
    headers: dict[str, str] = field(default_factory=dict)
    body_file: Optional[str] = None  # below the row's root
    statuses: tuple[int, ...] = (200,)
    # Validates the response body. By default, the body must equal the file that `target` names.
    validate_body: Optional[Callable[[Trial, bytes], bool]] = None

    def encode_headers(self, trial: Trial) -> bytes:
        headers = {"Host": f"localhost:{trial.port}"} | self.headers
        if self.body_file:
            headers["Content-Length"] = str((trial.root / self.body_file).stat().st_size)
        lines = [f"{self.method} {self.target} HTTP/1.1", *map(": ".join, headers.items())]
        return "\r\n".join([*lines, "", ""]).encode()

    def encode(self, trial: Trial) -> bytes:
        body = (trial.root / self.body_file).read_bytes() if self.body_file else b""
        return self.encode_headers(trial) + body

    def read_expected_body(self, trial: Trial) -> bytes:
        return (trial.root / unquote(self.target.partition("?")[0][1:])).read_bytes()


def connect(trial: Trial, source: Optional[str] = None) -> socket.socket:
    connection = socket.create_connection(("127.0.0.1", trial.port), TIMEOUT_SECONDS,
                                          (source, 0) if source else None)
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    if not trial.tls:
        return connection
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = False
    context.verify_mode = ssl.CERT_NONE  # the certificate is the benchmark's own
    return context.wrap_socket(connection, server_hostname="localhost")


def receive_response(trial: Trial, connection: socket.socket, request: Request) -> bytes:
    """Reads one response, validates its status and body, and returns the body."""
    with http.client.HTTPResponse(connection, method=request.method) as response:
        response.begin()
        body = response.read()
    if response.status not in request.statuses:
        raise TrialError(f"{request.target[:60]} returned status {response.status}")
    if not (request.validate_body(trial, body) if request.validate_body
            else body == request.read_expected_body(trial)):
        raise TrialError(f"{request.target[:60]} returned an unexpected body")
    return body


def verify(trial: Trial, request: Request) -> bytes:
    with connect(trial) as connection:
        connection.sendall(request.encode(trial))
        return receive_response(trial, connection, request)


def receive_until(connection: socket.socket, suffix: bytes) -> None:
    """A faster `receive_response`, for a small response whose body is known."""
    data = b""
    while not data.endswith(suffix):
        fragment = connection.recv(1 << 16)
        data += fragment
        if not fragment or not b"HTTP/1.1 200".startswith(data[:12]):
            raise TrialError(f"unexpected or truncated response: {data[:40]!r}")
