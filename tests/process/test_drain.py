"""By default a reload or an upgrade interrupts no transfer, and closes idle tunnels cleanly."""

import signal

import pytest

from support.backend import Listener, wait_for_close, send_until_stalled
from support.processes import is_running
from support.tls import connect_tls
from support.waiting import wait_until

UPGRADE = "Connection: Upgrade\r\nUpgrade: websocket\r\n\r\n"
CLOSE_FRAME, MASKED_CLOSE_FRAME = b"\x88\x02\x03\xe9", b"\x88\x82\0\0\0\0\x03\xe9"
ECHO = "[tcp echo]\naddress = 127.0.0.1:$port\nservice = echo"


@pytest.fixture
def listener():
    with Listener() as listening:
        yield listening


def start_proxy(start, listener, kind, settings, tls=False):
    relay = f"[tcp db]\naddress = 127.0.0.1:{'$port_tls' if tls else '$port'}\n" \
            f"tls = {'on' if tls else 'off'}\nrelay = {listener}"
    section = relay if kind == "relay" else f"[route /]\nproxy = {listener}"
    return start(f"[server]\n{settings}\n{section}", tls=tls)


def open_tunnel(daemon, listener, kind):
    """Returns the client's end and the backend's end."""
    connection = connect_tls(daemon.ports["tls"]) if daemon.tls else daemon.connect()
    if kind == "relay":
        return connection, listener.accept()
    connection.send("GET / HTTP/1.1\r\nHost: a\r\n" + (UPGRADE if kind == "websocket" else "\r\n"))
    peer = listener.accept()
    peer.read_request()
    peer.send(f"HTTP/1.1 101 X\r\n{UPGRADE}" if kind == "websocket" else
              "HTTP/1.1 200 X\r\nContent-Type: text/event-stream\r\n\r\n")
    connection.read_response(stream=True)
    return connection, peer


def check_echo(connection):
    connection.send("a")
    assert connection.read(1) == b"a"


def reload_daemon(daemon, command="reload"):
    assert daemon.run_command(command).returncode == 0


@pytest.mark.parametrize("tls", [False, True])
@pytest.mark.parametrize("kind, expected_by_client, expected_by_backend", [
    ("relay", b"", b""), ("websocket", CLOSE_FRAME, MASKED_CLOSE_FRAME),
    ("event stream", b"0\r\n\r\n", b"")])
def test_idle_tunnel_is_closed_cleanly(start, listener, kind, expected_by_client,
                                       expected_by_backend, tls):
    daemon = start_proxy(start, listener, kind, "drain_idle_timeout = 50ms", tls)
    [worker], (connection, peer) = daemon.get_worker_pids(), open_tunnel(daemon, listener, kind)
    reload_daemon(daemon)
    with connection:
        assert (connection.read_until_close(), peer.read_until_close()) == (
            expected_by_client, expected_by_backend)
    wait_until(lambda: not is_running(worker))


@pytest.mark.parametrize("frames, is_at_boundary", [
    (b"\x81\x01a\x89\0", True), (b"\x82\x7e\x01\0" + bytes(256), True),
    (b"\x82\x7f" + (70000).to_bytes(8, "big") + bytes(70000), True),
    (b"\x81\x02a", False), (b"\x82\x7e\x01", False), (CLOSE_FRAME, False)], ids=range(6))
def test_close_frame_is_sent_only_between_frames(start, listener, frames, is_at_boundary):
    daemon = start_proxy(start, listener, "websocket", "drain_idle_timeout = 50ms")
    connection, peer = open_tunnel(daemon, listener, "websocket")
    peer.send(frames)
    assert connection.read(len(frames)) == frames
    reload_daemon(daemon)
    assert connection.read_until_close() == (CLOSE_FRAME if is_at_boundary else b"")


@pytest.mark.parametrize("command", ["reload", "upgrade"])
def test_active_transfers_outlast_the_idle_timeout(start, listener, command):
    daemon = start(f"[server]\ndrain_idle_timeout = 1s\n{ECHO}\n[listen web]\n"
                   "address = 127.0.0.1:$port_web\n[route /]\napi = hash")
    active, idle = daemon.connect(), daemon.connect()
    upload = daemon.connect(daemon.ports["web"])
    upload.send("POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 1\r\nExpect: 100-continue\r\n\r\n")
    assert upload.read_response().status == 100
    check_echo(idle)
    reload_daemon(daemon, command)
    wait_until(lambda: check_echo(active) or " 200 " in daemon.stdout, "the idle session to end")
    assert wait_for_close(idle) == "closed"
    check_echo(active)
    assert upload.send_request("a").status == 200


@pytest.mark.parametrize("kind", ["relay", "websocket"])
def test_tunnel_under_back_pressure_is_not_idle(start, listener, kind):
    daemon = start_proxy(start, listener, kind, "drain_idle_timeout = 50ms")
    idle, _ = open_tunnel(daemon, listener, kind)
    connection, peer = open_tunnel(daemon, listener, kind)
    sent_count = send_until_stalled(peer, 80 << 20)
    reload_daemon(daemon)
    assert wait_for_close(idle) == "closed"
    peer.half_close()
    assert connection.read(sent_count) == bytes(sent_count)


def test_least_active_worker_gets_deadline_at_max_draining_workers(start):
    daemon = start(f"[server]\nmax_draining_workers = 1\n{ECHO}")
    [busy_worker] = daemon.get_worker_pids()
    busy_connections = [daemon.connect() for _ in range(20)]
    for connection in busy_connections:
        check_echo(connection)
    reload_daemon(daemon)
    [idle_worker], idle = set(daemon.get_worker_pids()) - {busy_worker}, daemon.connect()
    check_echo(idle)
    reload_daemon(daemon)
    daemon.wait_for_log(f"max_draining_workers .1. exceeded: worker {idle_worker} ")
    assert wait_for_close(idle) == "closed"
    wait_until(lambda: not is_running(idle_worker))
    for connection in busy_connections:
        check_echo(connection)


def test_a_stop_sets_a_deadline_for_workers_that_had_none(start):
    daemon = start(ECHO)
    connection = daemon.connect()
    check_echo(connection)
    daemon.configure(f"[server]\ndrain_timeout = 100ms\n{ECHO}")
    reload_daemon(daemon)
    check_echo(connection)
    daemon.signal(signal.SIGTERM)
    assert (daemon.wait(), wait_for_close(connection)) == (0, "reset")
