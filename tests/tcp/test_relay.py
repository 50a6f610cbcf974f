"""`relay`, and what every [tcp] section shares."""

import concurrent.futures
import contextlib
import json
import os
import random
import re
import signal
import socket
import subprocess

import pytest

from support.backend import (Listener, open_saturated_listener, reset, send_until_stalled,
                             wait_for_close)
from support.daemon import run_reactord
from support.ports import find_free_port, is_listening
from support.processes import is_running
from support.proxy_protocol import LOCAL, make_v1_header, make_v2_header
from support.response import Truncated
from support.waiting import TIMEOUT_SECONDS, wait_until

SECTION = "[tcp db]\naddress = 127.0.0.1:$port\n"


@pytest.fixture
def listener():
    with Listener() as listening:
        yield listening


@pytest.fixture
def start_relay(start):
    def started(*backends, keys="", server=""):
        listed = ", ".join(map(str, backends))
        return start(f"[server]\n{server}\n{SECTION}relay = {listed}\n{keys}")
    return started


@pytest.fixture(params=["client first", "backend first"])
def endpoints(request, start_relay, listener):
    connection, peer = start_relay(listener).connect(), listener.accept()
    with peer:
        yield (connection, peer) if request.param == "client first" else (peer, connection)


def is_rejected(daemon, first=b""):
    """The reset may come before connect has returned."""
    with contextlib.suppress(ConnectionError, Truncated), daemon.connect() as connection:
        connection.send(first + b"?")
        return connection.read(1) != b"?"
    return True


def test_either_end_may_send_first_and_half_close(endpoints):
    one, other = endpoints
    one.send("greeting")
    assert other.read(8) == b"greeting"
    one.half_close()
    assert other.read_until_close() == b""
    response_data = random.Random(2).randbytes(8 << 20)
    with concurrent.futures.ThreadPoolExecutor() as pool:
        received = pool.submit(one.read_until_close)
        other.send(response_data)
        other.close()
        assert received.result() == response_data


def test_full_duplex_transfer(endpoints):
    sent = [random.Random(seed).randbytes(12 << 20) for seed in (1, 2)]
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        for end, data in zip(endpoints, sent):
            pool.submit(lambda end, data: (end.send(data), end.half_close()), end, data)
        assert list(pool.map(lambda end: end.read_until_close(), reversed(endpoints))) == sent


def test_urgent_data_in_a_bulk_stream_neither_ends_nor_stalls_it(endpoints):
    one, other = endpoints
    with concurrent.futures.ThreadPoolExecutor() as pool:
        received = pool.submit(other.read_until_close)
        one.send(bytes(2 << 20))
        one.socket.send(b"!", socket.MSG_OOB)
        one.send(b"x" * (1 << 20))
        one.half_close()
        assert received.result() == bytes(2 << 20) + b"x" * (1 << 20)


def test_final_bytes_and_reset_are_forwarded(endpoints):
    one, other = endpoints
    other.send("!")
    one.read(1)
    one.send("go away")
    reset(one)
    assert (other.read(7), wait_for_close(other)) == (b"go away", "reset")


@pytest.mark.parametrize("client_reads", [True, False])
def test_slow_reader_applies_back_pressure_beyond_write_timeout(start_relay, listener,
                                                                client_reads):
    endpoints = [start_relay(listener, server="write_timeout = 50ms").connect(),
                 listener.accept()]
    writer, reader = reversed(endpoints) if client_reads else endpoints
    sent = send_until_stalled(writer, 80 << 20)
    writer.half_close()
    assert len(reader.read_until_close()) == sent
    endpoints[1].close()


def test_client_may_half_close_before_backend_connects(start_relay, listener):
    with open_saturated_listener() as saturated:
        connection = start_relay(f"127.0.0.1:{find_free_port()}", saturated, listener,
                                 keys="connect_timeout = 200ms").connect()
        connection.send("question")
        connection.half_close()
        with listener.accept() as peer:
            assert peer.read_until_close() == b"question"
            peer.send("response_data")
        assert connection.read_until_close() == b"response_data"


def test_unreachable_backend_resets_client_and_is_logged(start_relay):
    daemon = start_relay(f"127.0.0.1:{find_free_port()}")
    assert is_rejected(daemon)
    daemon.wait_for_log(r"\[tcp db\] cannot relay for 127.0.0.1: backend .*: Connection refused")


def test_least_connections_balancing(start_relay, listener):
    with Listener() as other:
        daemon = start_relay(listener, other)
        daemon.connect(), listener.accept()
        for _ in range(3):
            connection, peer = daemon.connect(), other.accept()
            reset(connection)
            wait_for_close(peer)
        listener.close()


def test_health_checks_move_new_connections_to_the_standby(start_relay, listener):
    port = find_free_port()
    daemon = start_relay(f"127.0.0.1:{port}", listener, keys="balance = first\nhealth_check = on\n"
                         "health_interval = 20ms\nsend_proxy_protocol = v2")
    assert listener.accept().read_until_close() == LOCAL
    daemon.wait_for_log(f"backend 127.0.0.1:{port} is unhealthy: Connection refused")
    with Listener(port=port) as primary:
        daemon.wait_for_log("is healthy again")
        daemon.connect().half_close()
        wait_until(lambda: primary.accept().read_until_close() != LOCAL)


@pytest.mark.parametrize("host", ["127.0.0.1", "::1"])
def test_health_check_sends_own_addresses_in_proxy_v1(start_relay, host):
    with Listener(host) as listener:
        start_relay(listener, keys="health_check = on\nsend_proxy_protocol = v1")
        peer = listener.accept()
        ports = peer.socket.getpeername()[1], listener.port
        assert peer.read_until_close() == make_v1_header(host, host, ports)


def test_idle_timeout_closes_both_connections(start_relay, listener):
    daemon = start_relay(listener, keys="idle_timeout = 200ms")
    assert (wait_for_close(daemon.connect()), wait_for_close(listener.accept())) == ("reset",
                                                                                     "reset")
    wait_until(lambda: " 408 " in daemon.stdout)


def test_max_connections_applies_across_workers(start):
    daemon = start(f"[server]\nworkers = 3\n{SECTION}service = echo\nmax_connections = 5")
    connections = []
    for _ in range(5):
        connections.append(daemon.connect())
        connections[-1].send("a")
        assert connections[-1].read(1) == b"a"
    assert all(is_rejected(daemon) for _ in range(10))
    daemon.wait_for_log(r"max_connections \(5\) reached")
    connections[0].close()
    wait_until(lambda: not is_rejected(daemon))


def open_echo_connection(daemon):
    connection = daemon.connect()
    connection.send("a")
    assert connection.read(1) == b"a"
    return connection


def test_max_connections_counts_sessions_from_before_a_reload(start):
    daemon = start(f"{SECTION}service = echo")
    connection = open_echo_connection(daemon)
    daemon.configure(f"{SECTION}service = echo\nmax_connections = 1")
    assert daemon.run_command("reload").returncode == 0
    wait_until(lambda: is_rejected(daemon))
    connection.close()
    wait_until(lambda: not is_rejected(daemon))


def test_max_connections_excludes_the_sessions_of_a_killed_worker(start):
    daemon = start(f"{SECTION}service = echo\nmax_connections = 1")
    daemon.expect_crash = True
    with open_echo_connection(daemon):
        assert is_rejected(daemon)
        (worker,) = daemon.get_worker_pids()
        os.kill(worker, signal.SIGKILL)
        wait_until(lambda: not is_rejected(daemon))


def test_allow_and_deny_use_proxy_protocol_address(start):
    daemon = start(f"[server]\ntrusted_proxies = 127.0.0.1\n{SECTION}service = echo\n"
                   "proxy_protocol = on\nallow = 10.0.0.0/8, 2001:db8::/32\ndeny = 10.6.6.6")
    results = {"10.0.0.1": False, "10.6.6.6": True, "11.0.0.1": True}
    assert {client: is_rejected(daemon, make_v2_header(client)) for client in results} == results
    assert not is_rejected(daemon, make_v1_header("2001:db8::1", "::1"))
    wait_until(lambda: re.search(r"^10\.6\.6\.6 .* 403 ", daemon.stdout, re.M))


@pytest.mark.parametrize("version, make", [("v1", make_v1_header), ("v2", make_v2_header)])
def test_send_proxy_protocol_forwards_client_address(start_relay, listener, version, make):
    daemon = start_relay(listener, keys=f"send_proxy_protocol = {version}")
    connection = daemon.connect()
    connection.send("hello")
    connection.half_close()
    ports = connection.socket.getsockname()[1], daemon.port
    with listener.accept() as peer:
        assert peer.read_until_close() == make("127.0.0.1", "127.0.0.1", ports) + b"hello"


def test_bytes_are_logged_and_counted(start_relay, listener):
    daemon = start_relay(listener, server="access_log_format = json",
                         keys="[route /]\napi = metrics\n"
                         "[listen admin]\naddress = 127.0.0.1:$port_admin")
    with daemon.connect() as connection, listener.accept() as peer:
        connection.send("abc")
        peer.send(peer.read(3) * 4)
        connection.read(12)
    entry = json.loads(wait_until(lambda: daemon.stdout))
    assert (entry["bytes_received"], entry["bytes_sent"], entry["status"]) == (3, 12, 200)
    metrics = daemon.connect(
        daemon.ports["admin"]).send_request("GET / HTTP/1.1\r\nHost: a\r\n\r\n").text
    for line in ('bytes_total{tcp="db",direction="received"} 3', 'connections{tcp="db"} 0',
                 'bytes_total{tcp="db",direction="sent"} 12',
                 'connections_ended_total{tcp="db",outcome="closed"} 1'):
        assert f"reactord_tcp_{line}\n" in metrics


def test_connection_outlives_a_reload(start_relay, listener):
    daemon = start_relay(listener)
    [worker] = daemon.get_worker_pids()
    with daemon.connect() as connection, listener.accept() as peer:
        assert daemon.run_command("reload").returncode == 0
        connection.send("a")
        assert peer.read(1) == b"a" and is_running(worker)
    wait_until(lambda: not is_running(worker))


def test_redis_through_the_relay(start_relay, temp_directory):
    port = find_free_port()
    command = ["redis-server", "--bind", "127.0.0.1", "--port", str(port), "--save", ""]
    with subprocess.Popen(command, cwd=temp_directory, stdout=subprocess.DEVNULL) as redis:
        try:
            wait_until(lambda: is_listening(port))
            daemon = start_relay(f"localhost:{port}")
            for options in "-n 5000 -t incr", "-n 4800 -t incr -P 16", "-n 200 -t incr -k 0 -c 1", \
                    "-n 100 -t set,get -d 500000 -c 5":
                subprocess.run(["redis-benchmark", "-q", "-p", str(daemon.port), *options.split()],
                               check=True, capture_output=True, timeout=TIMEOUT_SECONDS)
            connection = daemon.connect()
            connection.send("GET counter:__rand_int__\r\nSTRLEN key:__rand_int__\r\nQUIT\r\n")
            assert connection.read_until_close() == b"$5\r\n10000\r\n:500000\r\n+OK\r\n"
        finally:
            redis.kill()


@pytest.mark.parametrize("keys, cause", [
    ("", "needs exactly one of"), ("service = echo\nrelay = a:1", "needs exactly one of"),
    ("relay = https://a", "write a:443 with no scheme"), ("relay = localhost:$port", "own address"),
    ("service = echo\nconnect_timeout = 1s", "needs relay"),
    ("service = echo\nallow = 10.0.0.1/8", "the network 10.0.0.0/8"),
    ("service = echo\n[listen web]\naddress = :$port\n[route /]\nrespond = a", "overlaps"),
    ("service = echo\n[route /]\nrespond = a", "there is no listener"),
    ("service = echo\n[listen web]\naddress = :$port_web", "there is no route")])
def test_config_error_names_its_cause(start, keys, cause):
    result = run_reactord("check", "--config", start(SECTION + keys, launch=False).config)
    assert result.returncode == 1 and cause in result.stderr
