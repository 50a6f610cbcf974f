"""Every wait has a timeout, which sending a few bytes at a time does not extend."""

import select
import socket

import pytest

from support.response import Truncated
from support.waiting import TIMEOUT_SECONDS

GET = "GET / HTTP/1.1\r\nHost: a\r\n\r\n"
POST = "POST /hash HTTP/1.1\r\nHost: a\r\n"
DOWNLOAD = "GET /files/large HTTP/1.1\r\nHost: a\r\n\r\n"
SIZE = 64 << 20


@pytest.fixture(scope="module")
def daemon(start_for_module):
    daemon = start_for_module("""
        [server]
        header_timeout = 1s
        body_timeout = 1s
        write_timeout = 1s
        idle_timeout = 1s
        [route /]
        respond = ok
        [route /hash]
        api = hash
        [route /files]
        files = www
    """, files={"www/large": b""})
    with open(daemon.dir / "www/large", "wb") as large:
        large.truncate(SIZE)
    return daemon


def send_slowly(connection, fragment, count=TIMEOUT_SECONDS * 10):
    """Sends `fragment` ten times a second. Returns True once the daemon responds or closes."""
    for _ in range(int(count)):
        if select.select([connection.socket], [], [], 0.1)[0]:
            return True
        connection.send(fragment)
    return False


def test_a_connection_that_sends_nothing_is_closed(connection):
    assert connection.read_until_close() == b""


def test_an_idle_connection_is_closed_and_blank_lines_do_not_extend_its_timeout(connection):
    assert connection.send_request(GET).status == 200
    assert send_slowly(connection, "\r\n")
    assert connection.socket.recv(1) == b""


@pytest.mark.parametrize("prefix, fragment", [
    (GET[:-2] + "A: ", "b"),
    (POST + "Content-Length: 100000\r\n\r\n", "b"),
    (POST + "Transfer-Encoding: chunked\r\n\r\n", "1\r\nb\r\n"),
    (POST + "Transfer-Encoding: chunked\r\n\r\n1;", "e" * 50),
], ids=["headers", "body", "chunks", "extension"])
def test_a_slow_request_times_out(connection, prefix, fragment):
    connection.send(prefix)
    assert send_slowly(connection, fragment)
    response = connection.read_response()
    assert (response.status, response.headers["connection"]) == (408, "close")


def test_a_slow_unread_body_closes_the_connection(connection):
    assert connection.send_request(
        "POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 100000\r\n\r\n").status == 200
    assert send_slowly(connection, "b")


def test_a_steady_upload_may_exceed_the_timeout(connection):
    connection.send(POST + f"Content-Length: {22 * 4096 + 1}\r\n\r\n")
    assert not send_slowly(connection, "b" * 4096, count=22)
    assert connection.send_request("b").status == 200


def wait_for_reset(connection):
    poll = select.poll()
    poll.register(connection, select.POLLERR)
    assert poll.poll(TIMEOUT_SECONDS * 1000)


def test_a_client_that_stops_reading_is_reset(connection):
    connection.send(DOWNLOAD)
    wait_for_reset(connection.socket)
    with pytest.raises(Truncated):
        connection.read_response()


def test_a_steady_download_may_exceed_the_timeout(connection):
    """Too slow to empty the send buffer, so the socket never becomes writable meanwhile."""
    connection.socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 65536)
    connection.send(DOWNLOAD)
    fragments = connection.read_response(stream=True).fragments
    received_count = 0
    for _ in range(16):
        received_count += len(next(fragments))
        select.select([], [], [], 0.15)  # the transfer rate of a slow client
    assert received_count + sum(map(len, fragments)) == SIZE
