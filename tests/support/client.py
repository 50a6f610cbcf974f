"""One client interface over every protocol, so that each handler's tests run over all of them."""

import contextlib

from support.http2 import Session
from support.raw_connection import RawConnection
from support.tls import connect_tls, get_shared_context


def to_bytes(value):
    return value if isinstance(value, bytes) else str(value).encode()


def format_header_block(pairs):
    return b"".join(b"%s: %s\r\n" % pair for pair in pairs) + b"\r\n"


class Client:
    """A subclass implements `exchange` and `close`. It connects and reconnects on demand."""

    def __init__(self, port, scheme="http"):
        self.port = port
        self.scheme = scheme

    def open_connection(self):
        if self.scheme == "http":
            return RawConnection(self.port)
        return connect_tls(self.port, get_shared_context(self.alpn))

    def request(self, method, target, headers=(), body=None, stream=False, trailers=()):
        """`target` is sent verbatim. `headers` is a dict, or pairs that may repeat; Host is added
        if absent. `body` is text, bytes, or an iterable of fragments, which gets no automatic
        Content-Length. With `stream`, the caller reads the body from `response.fragments`.
        `trailers` is a dict, and needs a body without Content-Length."""
        pairs = headers.items() if isinstance(headers, dict) else headers
        header_pairs = [(to_bytes(name), to_bytes(value)) for name, value in pairs]
        names = {name.lower() for name, _ in header_pairs}
        if b"host" not in names:
            header_pairs.insert(0, (b"Host", b"localhost:%d" % self.port))
        if isinstance(body, (str, bytes)):
            body = [to_bytes(body)]
            if b"content-length" not in names:
                header_pairs.append((b"Content-Length", b"%d" % len(body[0])))
        trailer_pairs = [tuple(map(to_bytes, pair)) for pair in dict(trailers).items()]
        response = self.exchange(method, to_bytes(target), header_pairs, body, trailer_pairs)
        if not stream:
            response.read()
        return response

    def get(self, target, headers=(), **options):
        return self.request("GET", target, headers, **options)

    def head(self, target, headers=()):
        return self.request("HEAD", target, headers)

    def post(self, target, body, headers=(), **options):
        return self.request("POST", target, headers, body, **options)

    def put(self, target, body, headers=(), **options):
        return self.request("PUT", target, headers, body, **options)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()


class Http1Client(Client):
    alpn = "http/1.1"

    def __init__(self, port, scheme="http"):
        super().__init__(port, scheme)
        self._idle = []
        self._opened = []

    def exchange(self, method, target, header_pairs, body, trailer_pairs):
        if not self._idle:
            self._opened.append(self.open_connection())
            self._idle.append(self._opened[-1])
        connection = self._idle.pop()
        # A server may respond and close before it has read the whole request.
        with contextlib.suppress(*connection.DISCONNECT_ERRORS):
            self._send(connection, b"%s %s HTTP/1.1\r\n" % (method.encode(), target), header_pairs,
                       body, trailer_pairs)
        while (response := connection.read_response(method, stream=True)).status in (100, 102, 103):
            pass
        response.connection = connection  # the tunnel, after a 101
        response.fragments = self._release_after_body(connection, response.headers,
                                                      response.fragments)
        return response

    def close(self):
        for connection in self._opened:
            connection.close()
        self._idle, self._opened = [], []

    @staticmethod
    def _send(connection, request_line, header_pairs, body, trailer_pairs):
        chunked = body is not None and all(name.lower() != b"content-length"
                                           for name, _ in header_pairs)
        if chunked:
            header_pairs = header_pairs + [(b"Transfer-Encoding", b"chunked")]
        connection.send(request_line + format_header_block(header_pairs))
        for fragment in filter(None, body or ()):
            connection.send(b"%x\r\n%s\r\n" % (len(fragment), fragment) if chunked else fragment)
        if chunked:
            connection.send(b"0\r\n" + format_header_block(trailer_pairs))

    def _release_after_body(self, connection, headers, fragments):
        yield from fragments
        if headers.get("connection", "").lower() == "close":
            connection.close()
        else:
            self._idle.append(connection)


class Http2Client(Client):
    alpn = "h2"

    def __init__(self, port, scheme="http"):
        super().__init__(port, scheme)
        self._sessions = []

    def exchange(self, method, target, header_pairs, body, trailer_pairs):
        if self._sessions:
            self._sessions[-1].read_pending_frames()
        if not self._sessions or not self._sessions[-1].is_usable:
            self._sessions.append(Session(self.open_connection()))
        pairs = [(name.lower(), value.strip(b" \t")) for name, value in header_pairs]
        host = next(pair for pair in pairs if pair[0] == b"host")
        pairs.remove(host)
        pseudo = [(":method", method), (":scheme", self.scheme), (":authority", host[1]),
                  (":path", target)]
        trailers = [(name.lower(), value) for name, value in trailer_pairs]
        return self._sessions[-1].exchange(method, pseudo + pairs, body, trailers)

    def close(self):
        for session in self._sessions:
            session.raw_http2.connection.close()
        self._sessions = []


# Client factories by protocol. Each key is a parameter of the `protocol` fixture.
PROTOCOLS = {
    "http1": lambda daemon: Http1Client(daemon.port),
    "http1-tls": lambda daemon: Http1Client(daemon.ports["tls"], "https"),
    "http2": lambda daemon: Http2Client(daemon.port),
    "http2-tls": lambda daemon: Http2Client(daemon.ports["tls"], "https"),
}
