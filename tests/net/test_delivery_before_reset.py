"""All data that the daemon received before one side failed reaches the other side."""

import concurrent.futures
import fcntl
import random
import select
import socket
import ssl
import struct
import termios

import pytest

from support import raw_http2
from support.backend import Listener, reset
from support.response import Truncated
from support.tls import make_client_context, connect_tls
from support.waiting import wait_until

DATA = random.Random(23).randbytes(2 << 20)
UPGRADE = "Connection: Upgrade\r\nUpgrade: websocket\r\n\r\n"


@pytest.fixture
def listener():
    with Listener() as listening:
        yield listening


def count_unacknowledged(connection):
    return struct.unpack("i", fcntl.ioctl(connection.socket, termios.TIOCOUTQ, b"    "))[0]


def read_until_reset(connection):
    received = bytearray()
    with pytest.raises((ConnectionResetError, ssl.SSLEOFError)):
        while data := connection.socket.recv(1 << 20):
            received += data
    return received


def fill_buffers_and_reset(connection):
    """Sends until back-pressure stops it. Returns a lower bound of the bytes acknowledged."""
    sent_count = 0
    while select.select([], [connection.socket], [], 0.2)[1]:
        connection.send(DATA[sent_count % len(DATA):][:16384])
        sent_count += 16384
    acknowledged_count = sent_count - count_unacknowledged(connection)
    reset(connection)
    return acknowledged_count - 16384  # the last TLS record may be incomplete


def connect_through(start, listener, kind, tls):
    """Returns the daemon, the client's end and the backend's end."""
    relay = f"[tcp db]\naddress = 127.0.0.1:{'$port_tls' if tls else '$port'}\n" \
            f"tls = {'on' if tls else 'off'}\nrelay = {listener}"
    daemon = start(relay if kind == "relay" else f"[route /]\nproxy = {listener}\nmax_body = 1g",
                   tls=tls)
    connection = connect_tls(daemon.ports["tls"]) if tls else daemon.connect()
    connection.send({"relay": "?", "websocket": f"GET / HTTP/1.1\r\nHost: a\r\n{UPGRADE}",
                     "upload": "PUT / HTTP/1.1\r\nHost: a\r\nContent-Length: 999999999\r\n\r\n",
                     "download": "GET / HTTP/1.1\r\nHost: a\r\n\r\n"}[kind])
    peer = listener.accept()
    assert peer.read(1) if kind == "relay" else peer.read_request()
    if kind in ("websocket", "download"):
        peer.send(f"HTTP/1.1 101 X\r\n{UPGRADE}" if kind == "websocket" else
                  "HTTP/1.1 200 X\r\nContent-Length: 999999999\r\n\r\n")
        connection.read_response(stream=True)
    return daemon, connection, peer


@pytest.mark.parametrize("tls", [False, True])
@pytest.mark.parametrize("kind, sender", [
    ("relay", "client"), ("relay", "backend"), ("websocket", "client"), ("websocket", "backend"),
    ("upload", "client"), ("download", "backend")])
def test_buffered_data_is_delivered_before_a_reset(start, listener, kind, sender, tls):
    _, connection, peer = connect_through(start, listener, kind, tls)
    source, sink = (connection, peer) if sender == "client" else (peer, connection)
    with connection:
        expected_count = fill_buffers_and_reset(source)
        received = read_until_reset(sink)
    assert len(received) >= expected_count
    assert received == (DATA * (len(received) // len(DATA) + 1))[:len(received)]


def test_a_half_close_before_the_upgrade_loses_nothing(start, listener):
    daemon = start(f"[route /]\nproxy = {listener}")
    connection = daemon.connect()
    connection.send(f"GET /tunnel HTTP/1.1\r\nHost: a\r\n{UPGRADE}")
    connection.half_close()
    peer = listener.accept()
    peer.read_request()
    peer.send(f"HTTP/1.1 101 X\r\n{UPGRADE}")
    connection.read_response(stream=True)
    with daemon.connect() as later:  # once it is probed, the tunnel's probe delay has expired
        later.send("GET / HTTP/1.1\r\nHost: a\r\n\r\n")
        later.half_close()
        assert later.read(1) == b"H"
    peer.send(DATA[:300_000])
    wait_until(lambda: count_unacknowledged(peer) == 0)
    reset(peer)
    wait_until(lambda: "/tunnel" in daemon.stdout)
    assert read_until_reset(connection) == DATA[:300_000]


@pytest.mark.parametrize("size", [100, len(DATA)])
@pytest.mark.parametrize("version", [ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3])
def test_send_only_client_without_close_notify_loses_nothing(start, listener, version, size):
    daemon = start(f"[tcp db]\naddress = 127.0.0.1:$port_tls\ntls = on\nrelay = {listener}",
                   tls=True)
    with concurrent.futures.ThreadPoolExecutor() as pool:
        received = pool.submit(lambda: read_until_reset(listener.accept()))
        with connect_tls(daemon.ports["tls"], make_client_context(version=version)) as connection:
            connection.send(DATA[:size])
        assert received.result() == DATA[:size]


def test_tcp_session_ticket_arrives_with_the_first_data(start):
    daemon = start("[tcp db]\naddress = 127.0.0.1:$port_tls\ntls = on\nservice = echo", tls=True)
    session = None
    for expected_reuse in False, True, True:
        with connect_tls(daemon.ports["tls"], session=session) as connection:
            connection.send("a")
            assert (connection.read(1), connection.socket.session_reused) == (b"a", expected_reuse)
            session = connection.socket.session


def test_write_timeout_bounds_the_wait_for_a_peer_that_never_reads(start, listener):
    daemon = start("[server]\nwrite_timeout = 100ms\n"
                   f"[tcp db]\naddress = 127.0.0.1:$port\nrelay = {listener}")
    connection, peer = daemon.connect(), listener.accept()
    fill_buffers_and_reset(connection)
    wait_until(lambda: peer.socket.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR))


def test_chunks_before_a_framing_error_are_delivered(start, listener, protocol):
    client = start(f"[route /]\nproxy = {listener}", tls=True).client(protocol)

    def respond():
        peer = listener.accept()
        peer.read_request()
        peer.send("HTTP/1.1 200 X\r\nTransfer-Encoding: chunked\r\n\r\n"
                  "3\r\none\r\n3\r\ntwo\r\nnot a chunk size\r\n")

    received = b""
    with concurrent.futures.ThreadPoolExecutor() as pool, pytest.raises(Truncated):
        pool.submit(respond)
        for data in client.get("/", stream=True).fragments:
            received += data
    assert received == b"onetwo"


def test_buffered_http2_upload_is_delivered_before_a_reset(start, listener):
    daemon = start(f"[route /]\nproxy = {listener}\nmax_body = 1g")
    client = raw_http2.RawHttp2(daemon.connect())
    client.send(*client.request(1, method="PUT", headers=[("content-length", "999999999")],
                                last=False))
    peer = listener.accept()
    peer.read_request()
    sent_count, window_size = 0, raw_http2.DEFAULT_WINDOW
    while window_size >= raw_http2.FRAME_SIZE:
        frame_count = window_size // raw_http2.FRAME_SIZE
        client.send(*[raw_http2.data(1, bytes(raw_http2.FRAME_SIZE))] * frame_count)
        sent_count += frame_count * raw_http2.FRAME_SIZE
        window_size %= raw_http2.FRAME_SIZE
        window_size += sum(frame.number for frame in client.synchronize()
                           if (frame.kind, frame.stream) == (raw_http2.Kind.WINDOW_UPDATE, 1))
    reset(client.connection)
    assert len(read_until_reset(peer)) == sent_count
