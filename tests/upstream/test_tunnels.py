"""A WebSocket's upgrade, and the raw bytes after it."""

import concurrent.futures
import random

import pytest

from support.backend import Listener, wait_for_close, reset, send_until_stalled
from support.processes import is_running
from support.waiting import wait_until

HANDSHAKE_REQUEST = "GET /chat HTTP/1.1\r\nHost: a\r\nSec-WebSocket-Key: k\r\n"
UPGRADE = "Connection: Upgrade\r\nUpgrade: websocket\r\n"
HANDSHAKE_RESPONSE = f"HTTP/1.1 101 Switching Protocols\r\n{UPGRADE}Sec-WebSocket-Accept: a\r\n\r\n"


@pytest.fixture(scope="module")
def listener():
    with Listener() as listening:
        yield listening


@pytest.fixture(scope="module")
def daemon(listener, start_for_module):
    return start_for_module(f"[route /]\nproxy = {listener}\nmax_body = 1k")


def open_tunnel(connection, listener, headers=UPGRADE, from_client="", from_backend=""):
    connection.send(f"{HANDSHAKE_REQUEST}{headers}\r\n{from_client}")
    peer = listener.accept()
    received = peer.read_request().headers
    assert (received["connection"], received["upgrade"]) == ("Upgrade", "websocket")
    assert received["sec-websocket-key"] == "k"
    peer.send(HANDSHAKE_RESPONSE + from_backend)
    response = connection.read_response()
    assert (response.status, response.headers["sec-websocket-accept"]) == (101, "a")
    assert (response.headers["connection"], response.headers["upgrade"]) == ("Upgrade", "websocket")
    return peer


@pytest.fixture(params=["client first", "backend first"])
def endpoints(request, connection, listener):
    with open_tunnel(connection, listener) as peer:
        yield (connection, peer) if request.param == "client first" else (peer, connection)


@pytest.mark.parametrize("headers", [
    "Connection: keep-alive, Upgrade\r\nUpgrade: websocket\r\n",
    "connection:UPGRADE\r\nupgrade: WebSocket\r\n",
    "Connection: keep-alive\r\nUpgrade: websocket\r\nConnection: upgrade\r\n",
    "Connection: close,\tupgrade\r\nUpgrade: h2c, websocket\r\nContent-Length: 0\r\n"])
def test_upgrade_header_variants_are_accepted_and_early_data_is_forwarded(connection, listener,
                                                                          headers):
    with open_tunnel(connection, listener, headers, "early", "eager") as peer:
        assert (peer.read(5), connection.read(5)) == (b"early", b"eager")


def test_half_close_leaves_other_direction_open(endpoints):
    one, other = endpoints
    one.send("question")
    one.half_close()
    assert other.read_until_close() == b"question"
    response_data = random.Random(1).randbytes(8 << 20)
    with concurrent.futures.ThreadPoolExecutor() as pool:
        received = pool.submit(one.read_until_close)
        other.send(response_data)
        other.half_close()
        assert received.result() == response_data


def test_reset_is_forwarded(endpoints):
    reset(endpoints[0])
    assert wait_for_close(endpoints[1]) == "reset"


def test_slow_reader_applies_back_pressure_without_loss(endpoints):
    one, other = endpoints
    other.half_close()
    sent = send_until_stalled(one, 80 << 20)
    one.half_close()
    assert len(other.read_until_close()) == sent


def test_rejected_upgrade_does_not_open_a_tunnel(connection, listener):
    connection.send(f"{HANDSHAKE_REQUEST}{UPGRADE}\r\nGET /a#b HTTP/1.1\r\nHost: a\r\n\r\n")
    peer = listener.accept()
    peer.read_request()
    peer.respond("no", 403)
    assert (connection.read_response().status, connection.read_response().status) == (403, 400)
    assert peer.read_until_close() == b""


def test_upgrade_to_another_protocol_is_rejected(connection, listener):
    connection.send(f"{HANDSHAKE_REQUEST}{UPGRADE}\r\n")
    listener.accept().send(HANDSHAKE_RESPONSE.replace("websocket", "h2c"))
    assert connection.read_response().status == 502


def test_only_stream_timeout_closes_an_idle_tunnel(start, listener):
    daemon = start(f"""
        [server]
        idle_timeout = 500ms
        body_timeout = 100ms
        [route /]
        proxy = {listener}
        response_timeout = 500ms
        [route quick.test/]
        proxy = {listener}
        stream_timeout = 700ms
        """)
    lasting, brief = daemon.connect(), daemon.connect()
    peer = open_tunnel(lasting, listener)
    brief.send(f"{HANDSHAKE_REQUEST}{UPGRADE}\r\n".replace("Host: a", "Host: quick.test"))
    listener.accept().send(HANDSHAKE_RESPONSE)
    assert (brief.read_response().status, wait_for_close(brief)) == (101, "reset")
    lasting.send("still here")
    assert peer.read(10) == b"still here"
    peer.close()


@pytest.mark.parametrize("drain_timeout", ["1h", "200ms"])
def test_tunnel_outlives_a_reload_until_the_drain_deadline(start, listener, drain_timeout):
    daemon = start(f"[server]\ndrain_timeout = {drain_timeout}\n[route /]\nproxy = {listener}")
    connection, idle, [worker] = daemon.connect(), daemon.connect(), daemon.get_worker_pids()
    peer = open_tunnel(connection, listener)
    assert idle.send_request("OPTIONS * HTTP/1.1\r\nHost: a\r\n\r\n").status == 204
    assert daemon.run_command("reload").returncode == 0
    if drain_timeout == "1h":
        assert idle.read_until_close() == b""  # the grace for idle connections is over
        connection.send("ping")
        peer.send(peer.read(4).upper())
        assert connection.read(4) == b"PING"
        connection.close()
        peer.close()
    else:
        assert (wait_for_close(connection), wait_for_close(peer)) == ("reset", "reset")
    wait_until(lambda: not is_running(worker))
