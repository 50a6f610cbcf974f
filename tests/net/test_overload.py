"""Normal clients are served while others exhaust a worker's connections, memory or descriptors."""

import contextlib
import hashlib
import os
import resource
import socket
import ssl
import subprocess

import pytest

from support import raw_http2
from support.backend import Listener, reset
from support.client import PROTOCOLS
from support.raw_http2 import FRAME_SIZE, RawHttp2
from support.metrics import scrape_metrics
from support.paths import is_sanitized
from support.processes import get_peak_memory
from support.response import Truncated
from support.sockets import wait_until_read
from support.waiting import wait_until

KIB, MIB = 1 << 10, 1 << 20
STREAMS = range(1, 64, 2)
HEADERS = [(f"x{number}", "12345") for number in range(4000)]


@pytest.fixture
def protocol():
    """Overrides the global fixture: without --full, only two of the four protocols are tested."""


def pytest_generate_tests(metafunc):
    if "protocol" in metafunc.fixturenames:
        is_full = metafunc.config.getoption("full")
        metafunc.parametrize("protocol", PROTOCOLS if is_full else ["http1", "http2-tls"])


@pytest.fixture
def start_server(start):
    """Starts a daemon with these lines in [server], with timeouts too long to free anything."""
    def start_daemon(server_options, **options):
        daemon = start(f"""
            [server]
            header_timeout = 5m
            cache_size = 1MiB
            threads = 4
            {server_options}
            [route /]
            files = www
            [route /hash]
            api = hash
            [route /capped]
            api = hash
            max_body = 100KiB
            [route /unresponsive]
            proxy = {unresponsive}
            [route /late]
            proxy = {unresponsive}
            response_timeout = 1200ms
            [route /metrics]
            api = metrics
        """, files={"www/small": "ok", "www/big": ""}, launch=False, tls=True)
        os.truncate(daemon.dir / "www/big", 32 * MIB)
        daemon.launch(**options)
        return daemon
    with Listener(backlog=4096) as unresponsive:
        yield start_daemon


def format_headers(headers):
    return "".join(f"{name}: {value}\r\n" for name, value in headers)


def send_partial_headers(connection, is_http2):
    if is_http2:
        client = RawHttp2(connection)
        client.send(*client.request(1, headers=[("x", "y" * 60_000)])[:-1])
    else:
        connection.send("GET / HTTP/1.1\r\n" + format_headers(HEADERS))


def send_partial_body(connection, is_http2, target="/hash"):
    if is_http2:
        client = RawHttp2(connection)
        for stream in STREAMS:
            client.send(*client.request(stream, target, "POST", last=False),
                        *[raw_http2.data(stream, bytes(FRAME_SIZE))] * 3)
    else:
        connection.send(f"POST {target} HTTP/1.1\r\nHost: a\r\nContent-Length: {MIB}\r\n\r\n")
        connection.send(bytes(500 * KIB))


def stall_download(connection, is_http2):
    """A stalled download holds little memory, so this has many streams or many headers."""
    if is_http2:
        client = RawHttp2(connection, window=1)
        client.send(*(frame for stream in STREAMS for frame in client.request(stream, "/big")))
    else:
        connection.send(f"GET /big HTTP/1.1\r\nHost: a\r\n{format_headers(HEADERS)}\r\n")


def pipeline_without_reading(connection, is_http2):
    headers = [("range", "bytes=0-299999")]
    if is_http2:
        client = RawHttp2(connection, window=raw_http2.MAX_UINT31)
        client.send(*(frame for stream in STREAMS
                    for frame in client.request(stream, "/big", headers=headers)))
    else:
        connection.send(f"GET /big HTTP/1.1\r\nHost: a\r\n{format_headers(headers)}\r\n" * 500)


def send_large_headers_to_backend(connection, is_http2):
    """The backend is the slow peer. In HTTP/2, one HPACK index byte repeats a 4,000-byte header."""
    headers = [("x", "y" * 4000)] * 15
    if is_http2:
        client = RawHttp2(connection)
        client.send(*(frame for stream in STREAMS
                    for frame in client.request(stream, "/unresponsive", headers=headers)))
    else:
        connection.send(f"GET /unresponsive HTTP/1.1\r\nHost: a\r\n{format_headers(HEADERS)}\r\n")


SLOW_BEHAVIOURS = [send_partial_headers, send_partial_body, stall_download,
                   pipeline_without_reading]


@pytest.fixture
def open_slow_client():
    """Opens a connection, runs `behaviour`, and returns once the daemon has read or closed it."""
    def open_client(daemon, protocol, behaviour):
        connection = stack.enter_context(daemon.client(protocol).open_connection())
        connection.socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4 * KIB)
        with contextlib.suppress(OSError, AssertionError):
            behaviour(connection, protocol.startswith("http2"))
            if behaviour is not pipeline_without_reading:
                wait_until_read(connection.socket)
        return connection
    with contextlib.ExitStack() as stack:
        yield open_client


def is_served(daemon, protocol="http1", target="/small"):
    with daemon.client(protocol) as client, contextlib.suppress(Truncated, OSError):
        return client.get(target).status == 200


def count_shed(daemon, reason):
    return scrape_metrics(daemon).sum("connections_shed_total", reason=reason)


@pytest.mark.parametrize("behaviour", SLOW_BEHAVIOURS)
def test_slow_clients_in_every_slot_do_not_block_others(start_server, open_slow_client, protocol,
                                                        behaviour):
    daemon = start_server("max_connections = 4")
    for _ in range(4):
        open_slow_client(daemon, protocol, behaviour)
    wait_until(lambda: is_served(daemon, protocol), "capacity for a normal client")
    assert count_shed(daemon, "slow") >= 1


def make_partial_post(target):
    return f"POST {target} HTTP/1.1\r\nHost: a\r\nContent-Length: 100000\r\n\r\nx"


def test_no_other_way_of_stalling_occupies_a_slot(start_server):
    prefixes = [("", make_partial_post("/small")), ("", make_partial_post("/unresponsive")),
                ("", "\r\n"),
                ("", "GET /small HTTP/1.1\r\nHost: a\r\n\r\nG"), ("", "nonsense\r\n\r\n"),
                ("", "PRI * HTTP/2.0\r\n"), ("", "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0"),
                ("tls", b"\x16\3\1\2\0\1")]
    daemon = start_server(f"max_connections = {len(prefixes)}")
    for port, prefix in prefixes:
        connection = daemon.connect(daemon.ports[port])
        connection.send(prefix)
        wait_until_read(connection.socket)

    def occupy_slot():
        """A request that is waiting for the backend cannot be shed."""
        connection = daemon.connect()
        with contextlib.suppress(Truncated, OSError):
            request_headers = ("POST /unresponsive HTTP/1.1\r\nHost: a\r\nExpect: 100-continue\r\n"
                               "Content-Length: 1")
            if connection.send_request(request_headers + "\r\n\r\n").status == 100:
                connection.send("x")
                wait_until_read(connection.socket)
                return connection
    connections = [wait_until(occupy_slot, f"slot {number}") for number in range(len(prefixes))]
    for connection in connections:
        reset(connection)


def test_a_new_connection_is_rejected_in_its_own_protocol(start_server):
    daemon = start_server("max_connections = 1")
    busy = daemon.connect()
    busy.send("GET /unresponsive HTTP/1.1\r\nHost: a\r\n\r\n")
    wait_until_read(busy.socket)
    goaway = RawHttp2(daemon.connect()).read_until(raw_http2.Kind.GOAWAY)[-1]
    assert goaway.number == 0 and goaway.payload.endswith(b"too many connections")
    with pytest.raises(ssl.SSLError, match="ALERT_INTERNAL_ERROR"):
        daemon.client("http1-tls").get("/small")
    reset(busy)


def test_idle_connections_are_shed_before_slow_ones(start_server):
    daemon = start_server("max_connections = 4")
    idle = daemon.connect()
    assert idle.send_request("GET /small HTTP/1.1\r\nHost: a\r\n\r\n").status == 200
    slow = [daemon.connect() for _ in range(2)]
    for connection in slow:
        connection.send("POST /hash HTTP/1.1\r\nHost: a\r\nContent-Length: 1\r\n\r\n")
    waiter = daemon.connect()  # waits until the others count as slow
    assert waiter.send_request("GET /late HTTP/1.1\r\nHost: a\r\n\r\n").status == 504
    assert is_served(daemon)
    assert idle.read_until_close() == b""
    assert all(connection.send_request("x").status == 200 for connection in slow)


def test_an_upload_above_the_minimum_rate_is_not_shed_although_it_is_the_oldest(start_server,
                                                                                open_slow_client):
    daemon = start_server("max_connections = 4")
    upload, digest = daemon.connect(), hashlib.sha256()
    request_headers = ("POST /hash HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n"
                       "Expect: 100-continue")
    assert upload.send_request(request_headers + "\r\n\r\n").status == 100
    for _ in range(3):
        open_slow_client(daemon, "http1", send_partial_body)

    def upload_and_probe():
        upload.send(b"%x\r\n%s\r\n" % (200 * KIB, bytes(200 * KIB)))
        digest.update(bytes(200 * KIB))
        wait_until_read(upload.socket)
        return is_served(daemon)
    wait_until(upload_and_probe, "capacity for a normal client")
    assert upload.send_request("0\r\n\r\n").json()["sha256"] == digest.hexdigest()


@pytest.mark.parametrize("behaviour", SLOW_BEHAVIOURS + [send_large_headers_to_backend])
def test_memory_is_bounded_and_a_normal_client_is_served(start_server, open_slow_client, protocol,
                                                         behaviour):
    """Without shedding, each behaviour would use at least 25 MiB in total."""
    daemon = start_server("connection_memory = 4MiB")
    assert is_served(daemon, protocol)
    worker, = daemon.get_worker_pids()
    initial_peak = get_peak_memory(worker)
    for number in range(
            120 if protocol.startswith("http1") or behaviour is send_partial_headers else 20):
        open_slow_client(daemon, protocol, behaviour)
        assert number % 10 or is_served(daemon, protocol)
    wait_until(lambda: count_shed(daemon, "memory") + count_shed(daemon, "slow"),
               "a connection to be shed")
    assert is_sanitized() or get_peak_memory(worker) - initial_peak < 16 * MIB


def test_a_large_download_reclaims_memory_from_slow_clients(start_server, open_slow_client):
    daemon = start_server("connection_memory = 4MiB")
    for _ in range(40):
        open_slow_client(daemon, "http1", stall_download)
    wait_until(lambda: is_served(daemon, target="/big"), "memory for a download")
    wait_until(lambda: count_shed(daemon, "slow"), "slow clients to be shed")


@pytest.mark.parametrize("version, count", [("http1", 110), ("http2", 8)])
def test_slow_readers_do_not_exhaust_the_descriptors(start_server, open_slow_client, version,
                                                     count):
    daemon = start_server("",
                          preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256)))
    for _ in range(count):
        open_slow_client(daemon, version, stall_download)
    wait_until(lambda: is_served(daemon, target="/big"), "descriptors for a download")
    daemon.wait_for_log("it is slow")


@pytest.mark.root
def test_the_default_follows_the_cgroup(start_server, open_slow_client):
    """In a mount namespace of its own, the daemon sees a limit of 16 MiB on every hierarchy."""
    mounts = subprocess.run(["findmnt", "-n", "-t", "cgroup,cgroup2", "-o", "TARGET"], text=True,
                            capture_output=True).stdout.split()
    if not mounts:
        pytest.skip("needs cgroups")
    script = "".join(f"mount -t tmpfs none {mount} && echo {16 * MIB} | "
                     f"tee {mount}/memory.max >{mount}/memory.limit_in_bytes && "
                     for mount in mounts)
    daemon = start_server("",
                          wrapper=["unshare", "--mount", "sh", "-c", script + 'exec "$@"', "sh"])
    for _ in range(40):
        open_slow_client(daemon, "http1", send_partial_body)
    daemon.wait_for_log("shed the connection")


def limit_memory():
    if not is_sanitized():
        resource.setrlimit(resource.RLIMIT_DATA, (128 * MIB, 128 * MIB))


CHUNKED = "POST /capped HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n"
OVERSIZED = [  # prefix, repeated filler, expected status
    ("GET /", "a", 414),
    ("GET / HTTP/1.1\r\nx: ", "a", 431),
    ("GET / HTTP/1.1\r\n", "x: y\r\n", 431),
    (f"POST /hash HTTP/1.1\r\nHost: a\r\nContent-Length: {1 << 62}\r\n\r\n", "a", 413),
    (CHUNKED, "4\r\nbody\r\n", 413),
    (CHUNKED + "1;", "e", 400),
    (CHUNKED + "0\r\n", "x: y\r\n", 400),
]


def test_oversized_requests_under_a_memory_cap(start_server):
    """Together they send more than the cap, and none of them ever disconnects."""
    daemon = start_server("connection_memory = 8MiB", preexec_fn=limit_memory)
    for prefix, filler, status in OVERSIZED * 20:
        assert daemon.connect().send_request(prefix
                                             + filler * (MIB // len(filler))).status == status
        assert is_served(daemon)


def test_slowhttptest_under_a_memory_cap(start_server):
    """The three modes take two seconds to fill the slots, and one to be detected as slow."""
    daemon = start_server("max_connections = 60\nconnection_memory = 16MiB",
                          preexec_fn=limit_memory)

    def serve_until_shedding():
        assert is_served(daemon)
        return count_shed(daemon, "slow") >= 10

    with contextlib.ExitStack() as stack:
        for mode, target in ("-H", "/small"), ("-B", "/hash"), ("-X", "/big"):
            command = ["slowhttptest", mode, "-c", "40", "-r", "10", "-l", "20", "-i", "1",
                       "-u", daemon.url(target)]
            tool = stack.enter_context(subprocess.Popen(command, stdout=subprocess.DEVNULL))
            stack.callback(tool.kill)
        wait_until(serve_until_shedding, "slow clients to be shed")
        assert is_served(daemon, target="/big")
    assert "out of memory" not in daemon.log
