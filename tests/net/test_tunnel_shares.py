"""Idle tunnels cannot use the capacity that HTTP requests and other [tcp] sections need."""

import contextlib
import resource

import pytest

from support.backend import Listener
from support.response import Truncated
from support.tls import connect_tls
from support.waiting import wait_until
from support.raw_connection import RawConnection

GET = "GET /ok HTTP/1.1\r\nHost: a\r\n\r\n"
UPGRADE = "Connection: Upgrade\r\nUpgrade: websocket\r\n\r\n"
OTHER_SERVICES = ("[tcp other]\naddress = 127.0.0.1:$port_other\nservice = echo\n"
                  "[listen web]\naddress = 127.0.0.1:$port\n[route /ok]\nrespond = ok\n")


def open_echo_sessions(connect, limit=1000):
    """Opens sessions until one is rejected, and returns the others."""
    connections = []
    with contextlib.suppress(*RawConnection.DISCONNECT_ERRORS, Truncated):
        while len(connections) < limit:
            connection = connect()
            connection.send("a")
            connection.read(1)
            connections.append(connection)
    return connections


def check_other_services(daemon):
    assert len(open_echo_sessions(lambda: daemon.connect(daemon.ports["other"]), 2)) == 2
    assert daemon.connect().send_request(GET).status == 200


@pytest.mark.parametrize("limit", ["max_connections = 32", "connection_memory = 4MiB", "nofile"])
def test_idle_tcp_clients_leave_a_share(start, limit):
    daemon = start(f"[server]\n{'' if limit == 'nofile' else limit}\n{OTHER_SERVICES}"
                   "[tcp full]\naddress = 127.0.0.1:$port_tls\ntls = on\nservice = echo",
                   tls=True, launch=False)
    descriptor_limit = 128 if limit == "nofile" else 1024
    daemon.launch(preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE,
                                                        (descriptor_limit, descriptor_limit)))
    with contextlib.ExitStack() as stack:
        def connect():
            return stack.enter_context(connect_tls(daemon.ports["tls"]))
        connections = open_echo_sessions(connect)
        assert len(connections) >= 24
        daemon.wait_for_log(r"\[tcp full\] rejected a connection: the section has its full share")
        check_other_services(daemon)
        connections[0].close()
        wait_until(lambda: open_echo_sessions(connect, 1))


def test_a_single_section_gets_every_connection(start):
    daemon = start("[server]\nmax_connections = 16\n"
                   "[tcp echo]\naddress = 127.0.0.1:$port\nservice = echo")
    assert len(open_echo_sessions(daemon.connect)) == 16


@pytest.mark.parametrize("request_end, response", [
    (UPGRADE, f"HTTP/1.1 101 X\r\n{UPGRADE}"),
    ("\r\n", "HTTP/1.1 200 X\r\nContent-Type: text/event-stream\r\n\r\n")],
    ids=["websocket", "event stream"])
def test_idle_streams_leave_a_share(start, request_end, response):
    with Listener() as listener:
        daemon = start(f"[server]\nmax_connections = 16\n{OTHER_SERVICES}"
                       f"[route /]\nproxy = {listener}")
        statuses = []
        for _ in range(13):
            connection = daemon.connect()
            connection.send(f"GET / HTTP/1.1\r\nHost: a\r\n{request_end}")
            peer = listener.accept()
            peer.read_request()
            peer.send(response)
            statuses.append(connection.read_response(stream=True).status)
        assert statuses.index(503) == 12
        check_other_services(daemon)
