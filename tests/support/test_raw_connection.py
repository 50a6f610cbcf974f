"""Every other test relies on RawConnection to detect a malformed or truncated response."""

import socket

import pytest

from support.raw_connection import RawConnection
from support.response import Truncated

OK = b"HTTP/1.1 200 OK\r\n"
CHUNKED = OK + b"Transfer-Encoding: chunked\r\n\r\n"


def parse_response(data):
    client_socket, server_socket = socket.socketpair()
    with server_socket:
        server_socket.sendall(data)
    with RawConnection(client_socket) as connection:
        return connection.read_response()


@pytest.mark.parametrize("data", [
    OK + b"Content-Length: 3\r\n\r\nabcdef",
    CHUNKED + b"1\r\na\r\n2\r\nbc\r\n0\r\n\r\n",
    OK + b"\r\nabc",
])
def test_each_framing_is_parsed(data):
    assert parse_response(data).body == b"abc"


@pytest.mark.parametrize("data", [b"", OK, OK + b"Content-Length: 3\r\n\r\nab",
                                  CHUNKED + b"1\r\na\r\n"])
def test_truncated_response_is_detected(data):
    with pytest.raises(Truncated):
        parse_response(data)


@pytest.mark.parametrize("data", [
    b"HTTP/1.1 200 OK\n\r\n",
    OK + b"A : b\r\n\r\n",
    OK + b"A: b\rc\r\n\r\n",
    OK + b"Content-Length: 0\r\nContent-Length: 0\r\n\r\n",
    OK + b"Content-Length: 0\r\nTransfer-Encoding: chunked\r\n\r\n",
    b"HTTP/1.1 204 No Content\r\nContent-Length: 0\r\n\r\n",
    CHUNKED + b"1\r\nab\r\n0\r\n\r\n",
])
def test_malformed_response_is_detected(data):
    with pytest.raises(AssertionError):
        parse_response(data)
