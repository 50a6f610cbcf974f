"""Limits on connections, and on the memory that one client can make a worker use."""

import contextlib
import os
import select
import signal

from support.backend import Listener

GET = "GET / HTTP/1.1\r\nHost: a\r\n\r\n"
LIMIT = 16
LIMITED_INI = f"""
    [server]
    max_connections = {LIMIT}
    header_timeout = 5m
    [route /]
    respond = ok
"""


def test_more_requests_at_once_than_one_poll_reports_all_get_responses(start):
    daemon = start("[route /]\nrespond = ok")
    connections = [daemon.connect() for _ in range(1500)]
    assert all(connection.send_request(GET).status == 200 for connection in connections)
    worker, = daemon.get_worker_pids()
    os.kill(worker, signal.SIGSTOP)
    try:
        for connection in connections:
            connection.send(GET)
        for connection in connections[::2]:
            connection.close()
    finally:
        os.kill(worker, signal.SIGCONT)
    assert all(connection.read_response().text == "ok" for connection in connections[1::2])


def test_the_longest_idle_connection_is_closed_at_the_limit(start):
    daemon = start(LIMITED_INI)
    connections = []
    for _ in range(LIMIT + 1):
        connections.append(daemon.connect())
        assert connections[-1].send_request(GET).status == 200
    assert connections[0].read_until_close() == b""
    assert all(connection.send_request(GET).status == 200 for connection in connections[1:])


def test_a_new_connection_is_rejected_while_all_are_busy_and_they_finish(start):
    with Listener() as backend:
        daemon = start(LIMITED_INI + f"    [route /app]\n    proxy = {backend}")
        busy, peers = [], []
        for _ in range(LIMIT):
            busy.append(daemon.connect())
            busy[-1].send(GET.replace("/", "/app", 1))
            peers.append(backend.accept())
        rejection = daemon.connect().send_request(GET)
        assert (rejection.status, rejection.headers["retry-after"]) == (503, "1")
        assert rejection.text.endswith("too many connections\n")
        for peer in peers:
            peer.read_request()
            peer.respond()
        assert all(connection.read_response().status == 200 for connection in busy)


def test_a_client_that_never_reads_is_no_longer_read(start):
    daemon = start(f"[route /]\nrespond = {'x' * 1000}")
    connection = daemon.connect()
    connection.socket.setblocking(False)
    requests, sent_count = GET.encode() * 10_000, 0
    while select.select([], [connection.socket], [], 0.5)[1]:
        with contextlib.suppress(BlockingIOError):
            sent_count += connection.socket.send(requests[sent_count % len(GET):])
        assert sent_count < 64 << 20, "the daemon still reads although its output is congested"
    assert daemon.connect().send_request(GET).status == 200
    connection.socket.setblocking(True)
    assert all(connection.read_response().status == 200 for _ in range(10_000))
