"""A raw connection that sends bytes verbatim and parses HTTP/1.1 strictly."""

import re
import socket
import ssl

from support.response import Headers, Response, Truncated
from support.waiting import TIMEOUT_SECONDS

STATUS_LINE = re.compile(rb"HTTP/1\.1 ([1-9]\d\d) [\t -~]*")
HEADER_LINE = re.compile(rb"([-!#$%&'*+.^_`|~0-9A-Za-z]+):[ \t]*([\t -~\x80-\xff]*?)[ \t]*")


def open_socket(address, source=None):
    """`address` is a port on 127.0.0.1, a (host, port) pair, or the path of a Unix socket. `source`
    is the loopback address to bind."""
    if isinstance(address, int):
        address = ("127.0.0.1", address)
    if isinstance(address, tuple):
        connection = socket.create_connection(address, TIMEOUT_SECONDS, source and (source, 0))
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    else:
        connection = socket.socket(socket.AF_UNIX)
        connection.settimeout(TIMEOUT_SECONDS)
        connection.connect(str(address))
    return connection


class RawConnection:
    # SSLError includes a close without close_notify.
    DISCONNECT_ERRORS = (ConnectionError, ssl.SSLError)

    def __init__(self, target):
        """`target` is a connected socket, or an address for open_socket."""
        self.socket = target if isinstance(target, socket.socket) else open_socket(target)
        self._buffer = bytearray()
        self.trailers = None  # of the last chunked body that was read

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def close(self):
        self.socket.close()

    def half_close(self):
        self.socket.shutdown(socket.SHUT_WR)

    def send(self, data):
        self.socket.sendall(data.encode() if isinstance(data, str) else data)

    def send_request(self, data, method="GET"):
        self.send(data)
        return self.read_response(method)

    def read_response(self, method="GET", stream=False):
        """Returns the next response, which may be a 1xx. `method` matters only if it is HEAD."""
        line = self._read_line()
        match = STATUS_LINE.fullmatch(line)
        assert match, f"bad status line {line!r}"
        status, headers = int(match[1]), self._read_headers()
        response = Response(status, headers, self._iterate_body(method, status, headers))
        if not stream:
            response.read()
        return response

    def read(self, count):
        return b"".join(self._iterate_bytes(count))

    def read_until_close(self):
        """Returns all data up to end of stream; b"" means that nothing more was sent."""
        return b"".join(self._iterate_until_close())

    def _fill_buffer(self):
        try:
            data = self.socket.recv(1 << 18)
        except self.DISCONNECT_ERRORS as error:
            raise Truncated(f"the connection was reset: {error}") from error
        self._buffer += data
        return bool(data)

    def _require_data(self):
        if not self._fill_buffer():
            raise Truncated(f"the connection closed early, after {bytes(self._buffer[:200])}")

    def _consume(self, limit):
        data = bytes(self._buffer[:limit])
        del self._buffer[:limit]
        return data

    def _read_line(self):
        while (end := self._buffer.find(b"\n")) < 0:
            self._require_data()
        line = self._consume(end + 1)
        assert line.endswith(b"\r\n"), f"bare LF in {line!r}"
        return line[:-2]

    def _read_headers(self):
        pairs = []
        while line := self._read_line():
            match = HEADER_LINE.fullmatch(line)
            assert match, f"bad header line {line!r}"
            pairs.append((match[1].decode(), match[2].decode("latin-1")))
        return Headers(pairs)

    def _iterate_body(self, method, status, headers):
        length, coding = headers.get("content-length"), headers.get("transfer-encoding")
        assert length is None or coding is None, "both Content-Length and Transfer-Encoding"
        assert length is None or re.fullmatch(r"0|[1-9][0-9]*", length), f"bad length {length}"
        assert coding in (None, "chunked")
        if status < 200 or status == 204:
            assert length is None and coding is None, f"framing on a {status}"
        if method == "HEAD" or status < 200 or status in (204, 304):
            return iter(())
        if coding:
            return self._iterate_chunks()
        return self._iterate_until_close() if length is None else self._iterate_bytes(int(length))

    def _iterate_bytes(self, count):
        while count:
            if not self._buffer:
                self._require_data()
            fragment = self._consume(count)
            count -= len(fragment)
            yield fragment

    def _iterate_chunks(self):
        while (line := self._read_line()) != b"0":
            assert re.fullmatch(rb"0*[1-9a-fA-F][0-9a-fA-F]*", line), f"bad chunk size {line!r}"
            yield from self._iterate_bytes(int(line, 16))
            assert self._read_line() == b"", "a chunk is longer than its size"
        self.trailers = self._read_headers()

    def _iterate_until_close(self):
        while self._buffer or self._fill_buffer():
            yield self._consume(len(self._buffer))
