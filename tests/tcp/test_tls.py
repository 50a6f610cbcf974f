"""`tls = on` in a [tcp] section."""

import concurrent.futures
import hashlib
import os
import socket
import subprocess

import pytest

from support.backend import Listener, wait_for_close
from support.proxy_protocol import make_v2_header
from support.tls import get_shared_context, connect_tls
from support.waiting import TIMEOUT_SECONDS, wait_until
from support.raw_connection import RawConnection, open_socket

SECTION = "[tcp db]\naddress = 127.0.0.1:$port_tls\ntls = on\n"


@pytest.fixture
def listener():
    with Listener() as listening:
        yield listening


def test_backend_sends_first_and_receives_plaintext(start, listener):
    daemon, data = start(f"{SECTION}relay = {listener}", tls=True), os.urandom(3 << 20)
    with connect_tls(daemon.ports["tls"]) as connection, listener.accept() as peer, \
            concurrent.futures.ThreadPoolExecutor() as pool:
        peer.send("ready")
        assert connection.read(5) == b"ready"
        pool.submit(lambda: (peer.send(peer.read(len(data))), peer.half_close()))
        connection.send(data)
        assert connection.read_until_close() == data
        connection.socket.unwrap()
        assert wait_for_close(peer) == "closed"


def test_close_without_close_notify_resets_backend(start, listener):
    with connect_tls(start(f"{SECTION}relay = {listener}", tls=True).ports["tls"]):
        peer = listener.accept()
    assert wait_for_close(peer) == "reset"


def test_close_notify_is_a_half_close(start):
    script = ("const s = require('tls').connect(+process.argv[1], '127.0.0.1', "
              "{rejectUnauthorized: false}, () => s.end('abc')); s.pipe(process.stdout)")
    port = start(f"{SECTION}service = sha256", tls=True).ports["tls"]
    partial_response = subprocess.check_output(["node", "-e", script, str(port)],
                                               timeout=TIMEOUT_SECONDS, text=True)
    assert partial_response == hashlib.sha256(b"abc").hexdigest() + "\n"


def test_backend_is_not_connected_before_handshake_completes(start, listener):
    daemon = start(f"[server]\nheader_timeout = 500ms\n{SECTION}relay = {listener}", tls=True)
    silent, plain = daemon.connect(daemon.ports["tls"]), daemon.connect(daemon.ports["tls"])
    plain.send("PING\r\nPING\r\n")
    assert (wait_for_close(plain), wait_for_close(silent)) == ("reset", "reset")
    with connect_tls(daemon.ports["tls"]) as connection, listener.accept() as first:
        connection.send("a")
        assert first.read(1) == b"a"


def test_proxy_header_comes_before_the_handshake(start):
    daemon = start(f"[server]\ntrusted_proxies = 127.0.0.1\n{SECTION}service = echo\n"
                   "proxy_protocol = on", tls=True)
    plain = open_socket(daemon.ports["tls"])
    plain.send(make_v2_header("203.0.113.9"), socket.MSG_MORE)  # in one packet with the ClientHello
    with RawConnection(get_shared_context().wrap_socket(plain,
                                                        server_hostname="localhost")) as connection:
        connection.send("hello")
        assert connection.read(5) == b"hello"
    assert wait_until(lambda: daemon.stdout).startswith("203.0.113.9 ")
