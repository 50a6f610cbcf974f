"""Backends for the proxy and the relay: a bare listener, and a scriptable HTTP server."""

import concurrent.futures
import contextlib
import dataclasses
import hashlib
import itertools
import json
import re
import socket
import ssl
import struct
import threading

from support.ports import find_free_port
from support.raw_connection import RawConnection
from support.response import Headers, Truncated
from support.waiting import TIMEOUT_SECONDS

_path_counter = itertools.count()


@dataclasses.dataclass
class Request:
    method: str
    target: str
    headers: Headers
    fragments: object  # yields the body; raises Truncated


class Peer(RawConnection):
    """The backend's side of a connection, with a strict request parser."""

    number = 0  # index among the listener's connections

    def read_request(self):
        """Returns the next request, or None at end of stream."""
        if not self._buffer and not self._fill_buffer():
            return None
        line = self._read_line()
        match = re.fullmatch(rb"([-!#$%&'*+.^_`|~0-9A-Za-z]+) (/[!-~\x80-\xff]*) HTTP/1\.1", line)
        assert match, f"bad request line {line!r}"
        headers = self._read_headers()
        has_body = "content-length" in headers or "transfer-encoding" in headers
        fragments = self._iterate_body("GET", 200, headers) if has_body else iter(())
        return Request(match[1].decode(), match[2].decode("latin-1"), headers, fragments)

    def respond(self, body=b"", status=200, headers=""):
        body = body.encode() if isinstance(body, str) else body
        self.send(f"HTTP/1.1 {status} X\r\n{headers}Content-Length: {len(body)}\r\n\r\n".encode() +
                  body)

    def send_chunk(self, data):
        self.send(b"%x\r\n%s\r\n" % (len(data), data))


def reset(connection):
    connection.socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    connection.close()


def wait_for_close(connection):
    """Reads to end of stream, and returns "closed" or "reset"."""
    try:
        connection.read_until_close()
    except Truncated:
        return "reset"
    return "closed"


def send_until_stalled(connection, limit):
    """Returns the byte count sent before a 0.5 s stall, which must occur below `limit`."""
    sent = 0
    connection.socket.settimeout(0.5)
    with contextlib.suppress(TimeoutError):
        while sent < limit:
            sent += connection.socket.send(bytes(min(1 << 20, limit - sent)))
    connection.socket.settimeout(TIMEOUT_SECONDS)
    assert sent < limit, f"no backpressure after {limit} bytes"
    return sent


class Listener:
    """Listens on a free port of `host`, or on the Unix socket `path`. str() is its address."""

    def __init__(self, host="127.0.0.1", port=None, path=None, backlog=256):
        self.port = None if path else port or find_free_port()
        self.text = f"unix:{path}" if path else \
            f"[{host}]:{self.port}" if ":" in host else f"{host}:{self.port}"
        family = socket.AF_UNIX if path else socket.AF_INET6 if ":" in host else socket.AF_INET
        self.socket = socket.create_server(str(path) if path else (host, self.port), family=family,
                                           backlog=backlog)
        if path:
            path.chmod(0o666)
        self.socket.settimeout(TIMEOUT_SECONDS)
        self.peers = []

    def __str__(self):
        return self.text

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def accept(self):
        connection = self.socket.accept()[0]
        connection.settimeout(TIMEOUT_SECONDS)
        if connection.family != socket.AF_UNIX:
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        peer = Peer(connection)
        peer.number = len(self.peers)
        self.peers.append(peer)
        return peer

    def close(self):
        for each in [self.socket] + [peer.socket for peer in self.peers]:
            with contextlib.suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)  # unblocks threads in accept or recv
            each.close()


@contextlib.contextmanager
def open_saturated_listener():
    """Yields a listener whose backlog is full, so that connect() neither succeeds nor fails."""
    with Listener(backlog=0) as listener, RawConnection(listener.port):
        yield listener


class Backend(Listener):
    """Responds with a JSON description of each request, unless its target has a handler."""

    def __init__(self, name="app", tls=None, **options):
        super().__init__(**options)
        self.name, self.tls = name, tls
        self.requests, self.handlers, self.errors = [], {}, []
        self.socket.settimeout(None)
        self._acceptor = threading.Thread(target=self._accept_all, daemon=True)
        self._acceptor.start()

    def add_handler(self, handler, path=None):
        """Registers `handler(peer, request)` for `path`. Returns the path, and a function that
        waits for the handler's first return value."""
        path = path or f"/handler-{next(_path_counter)}"
        future = concurrent.futures.Future()

        def run_handler(peer, request):
            result = handler(peer, request)
            if not future.done():
                future.set_result(result)
        self.handlers[path] = run_handler
        return path, lambda: future.result(TIMEOUT_SECONDS)

    def count(self, target):
        return sum(request.target == target for request in self.requests)

    def describe_request(self, peer, request):
        digest, size = hashlib.sha256(), 0
        for fragment in request.fragments:
            digest.update(fragment)
            size += len(fragment)
        peer.respond(json.dumps(dict(
            name=self.name, connection=peer.number, method=request.method, target=request.target,
            headers=request.headers.pairs, size=size, sha256=digest.hexdigest())))

    def close(self):
        with contextlib.suppress(OSError):
            self.socket.shutdown(socket.SHUT_RDWR)
        self._acceptor.join()
        super().close()
        assert not self.errors

    def _accept_all(self):
        with contextlib.suppress(OSError):
            while True:
                threading.Thread(target=self._serve, args=[self.accept()], daemon=True).start()

    def _serve(self, peer):
        try:
            if self.tls:
                peer.socket = self.tls.wrap_socket(peer.socket, server_side=True)
            while request := peer.read_request():
                self.requests.append(request)
                self.handlers.get(request.target, self.describe_request)(peer, request)
        except AssertionError as error:
            self.errors.append(error)
        except (OSError, ValueError, ssl.SSLError, Truncated):
            pass
        finally:
            peer.close()


def get_received_headers(response):
    """Returns the request headers from a Backend's JSON response."""
    assert response.status == 200, response
    return Headers(response.json()["headers"])
