"""`service = echo` and `service = sha256`."""

import concurrent.futures
import hashlib
import random
import re

import pytest

from support.backend import wait_for_close, reset, send_until_stalled
from support.slow_disk import SlowDisk

DATA = random.Random(3).randbytes(6 << 20)


@pytest.fixture(scope="module")
def daemon(start_for_module):
    return start_for_module("""
        [tcp echo]
        address = 127.0.0.1:$port_echo
        service = echo
        [TCP digest]
        address = 127.0.0.1:$port_digest
        service = SHA256
        [listen admin]
        address = 127.0.0.1:$port
        [route /]
        api = metrics
        """)


def exchange_data(daemon, service, data):
    with daemon.connect(daemon.ports[service]) as connection, \
            concurrent.futures.ThreadPoolExecutor() as pool:
        event_received = pool.submit(connection.read_until_close)
        connection.send(data)
        connection.half_close()
        return event_received.result()


def format_digest_line(data):
    return hashlib.sha256(data).hexdigest().encode() + b"\n"


@pytest.mark.parametrize("size", [0, 3, 256 << 10, len(DATA)])
def test_echo_and_sha256_output(daemon, size):
    assert exchange_data(daemon, "echo", DATA[:size]) == DATA[:size]
    assert exchange_data(daemon, "digest", DATA[:size]) == format_digest_line(DATA[:size])


def test_echo_applies_back_pressure(daemon):
    connection = daemon.connect(daemon.ports["echo"])
    sent = send_until_stalled(connection, 80 << 20)
    connection.half_close()
    assert len(connection.read_until_close()) == sent


def test_hashing_uses_thread_pool_and_survives_client_resets(daemon, connection):
    def slices():
        metrics = connection.send_request("GET / HTTP/1.1\r\nHost: a\r\n\r\n").text
        return int(re.search(r'lane_slices_total{lane="computing"} (\d+)', metrics)[1])
    for _ in range(20):
        vanishing = daemon.connect(daemon.ports["digest"])
        vanishing.send(DATA[:1 << 20])
        reset(vanishing)
    before, inputs = slices(), [DATA[start:start + 900000] for start in range(8)]
    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        lines = list(pool.map(lambda data: exchange_data(daemon, "digest", data), inputs))
    assert lines == [format_digest_line(data) for data in inputs]
    assert slices() >= before + len(inputs)


@pytest.mark.fuse
def test_hashing_waits_for_a_thread_no_longer_than_pool_timeout(start, temp_directory):
    with SlowDisk(temp_directory) as disk:
        daemon = start("[server]\nthreads = 1\npool_timeout = 300ms\n"
                       "[tcp digest]\naddress = 127.0.0.1:$port_digest\nservice = sha256\n"
                       f"[listen a]\naddress = 127.0.0.1:$port\n[route /]\nfiles = {disk.path}")
        disk.stall()
        daemon.connect().send("GET /file HTTP/1.1\r\nHost: a\r\n\r\n")
        disk.wait_until_stalled()
        connection = daemon.connect(daemon.ports["digest"])
        connection.send("abc")
        connection.half_close()
        assert wait_for_close(connection) == "reset"
        daemon.wait_for_log("computing got no thread within pool_timeout")
        disk.resume()
        assert daemon.stop() == 0


def test_ready_message_does_not_list_tcp_sections_as_http(start):
    daemon = start("[tcp a]\naddress = 127.0.0.1:$port_a\nservice = echo\n"
                   "[tcp b]\naddress = 127.0.0.1:$port_b\nservice = echo\ntls = on\n"
                   "[route /]\nrespond = ok", tls=True)
    assert f" tcp://127.0.0.1:{daemon.ports['a']}/" in daemon.log
    assert f" tls://127.0.0.1:{daemon.ports['b']}/" in daemon.log
