"""Handshakes, records and closes."""

import contextlib
import hashlib
import os
import random
import select
import signal
import socket
import ssl
import subprocess

import pytest

from support.backend import Listener, wait_for_close
from support.certificates import get_root_ca, get_localhost_certificate
from support.metrics import scrape_metrics
from support.processes import get_process_status
from support.response import Truncated
from support.sockets import wait_until_read
from support.tls import make_client_context, open_tls, get_shared_context, connect_tls
from support.waiting import TIMEOUT_SECONDS, wait_until
from support.raw_connection import RawConnection, open_socket

INI = """
    [route /]
    files = www
    [route /hash]
    api = hash
    [route /metrics]
    api = metrics
"""
GET = b"GET /a.txt HTTP/1.1\r\nHost: x\r\n\r\n"
LARGE = random.Random(1).randbytes(12 << 20)
versions = pytest.mark.parametrize("version", [ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3],
                                   ids=["1.2", "1.3"])


@pytest.fixture(scope="module")
def daemon(start_for_module):
    return start_for_module(INI, files={"www/a.txt": "hello", "www/large": LARGE})


@pytest.fixture
def port(daemon):
    yield daemon.ports["tls"]
    daemon.check_log()


class ManualTlsClient:
    """A client whose records go out only when, and as, the test sends them."""

    def __init__(self, port, version=None):
        self.socket = open_socket(port)
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self.tls = get_shared_context(version=version).wrap_bio(self._incoming, self._outgoing,
                                                                server_hostname="localhost")

    def close(self):
        self.socket.close()

    def _run_until_done(self, step, send):
        while True:
            with contextlib.suppress(ssl.SSLWantReadError):
                return step()
            if records := self.take_records():
                send(records)
            data = self.socket.recv(1 << 16)
            assert data, "closed with no close_notify"
            self._incoming.write(data)

    def handshake(self, send=None):
        """Over TLS 1.3, its last flight is left for `take_records`."""
        self._run_until_done(self.tls.do_handshake, send or self.socket.sendall)
        return self

    def take_records(self, plaintext=b""):
        if plaintext:
            self.tls.write(plaintext)
        return self._outgoing.read()

    def read_until(self, suffix):
        data = b""
        while not data.endswith(suffix):
            data += self._run_until_done(lambda: self.tls.read(1 << 16), self.socket.sendall)
        return data


def run_s_client(port, *options):
    return subprocess.run(["openssl", "s_client", "-connect", f"127.0.0.1:{port}", *options],
                          stdin=subprocess.DEVNULL, capture_output=True, text=True,
                          timeout=TIMEOUT_SECONDS)


@versions
def test_a_large_file_and_then_close_notify(port, version):
    with connect_tls(port, make_client_context(version=version)) as connection:
        assert connection.send_request("GET /large HTTP/1.0\r\n\r\n").body == LARGE
        assert connection.read_until_close() == b""


@pytest.mark.parametrize("version_option", ["-tls1", "-tls1_1"])
def test_older_versions_are_rejected(port, version_option):
    assert "alert protocol version" in run_s_client(port, version_option, "-cipher",
                                                    "ALL:@SECLEVEL=0").stderr


def test_only_forward_secret_aead_suites_are_offered(start):
    both = get_localhost_certificate().section() + get_root_ca().issue(
        "localhost", key_type="rsa").section("rsa")
    port = start("[route /]\nrespond = x" + both, tls=True).ports["tls"]
    cipher_names = []
    with pytest.raises(ssl.SSLError, match="HANDSHAKE_FAILURE"):
        while True:
            context = make_client_context(version=ssl.TLSVersion.TLSv1_2)
            context.set_ciphers(":!".join(["ALL:COMPLEMENTOFALL:@SECLEVEL=0", *cipher_names]))
            with open_tls(port, context) as connection:
                cipher_names.append(connection.cipher()[0])
    assert sorted(cipher_names) == [f"ECDHE-{key}-{cipher}" for key in ("ECDSA", "RSA")
                                    for cipher in (
        "AES128-GCM-SHA256", "AES256-GCM-SHA384", "CHACHA20-POLY1305")]


@pytest.mark.parametrize("offered, expected", [
    ((), None), (("http/1.1", "h2"), "h2"), (("spdy/3", "http/1.1"), "http/1.1"),
    (("http/1.0",), "http/1.0")])
def test_alpn(port, offered, expected):
    with open_tls(port, make_client_context(*offered)) as connection:
        assert connection.selected_alpn_protocol() == expected


def forward_record(source, sink=None):
    """Returns the record's type and the first byte of its payload."""
    header = source.read(5)
    record = header + source.read(int.from_bytes(header[3:], "big"))
    if sink:
        sink.send(record)
    return record[0], record[5]


def test_a_renegotiation_ends_an_http2_connection(port):
    """s_client would disconnect at the alert, so a relay drops that record."""
    change_cipher, alert, handshake, server_hello_done = 20, 21, 22, 14
    with Listener() as relay, RawConnection(port) as server, subprocess.Popen(
            ["openssl", "s_client", "-connect", str(relay), "-tls1_2", "-alpn", "h2"],
            stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL,
    ) as process, relay.accept() as client:
        forward_record(client, server)
        while forward_record(server, client) != (handshake, server_hello_done):
            pass
        for ends in ((client, server), (server, client)):
            while forward_record(*ends)[0] != change_cipher:
                pass
            forward_record(*ends)
        process.stdin.write(b"R\n")
        process.stdin.flush()
        assert forward_record(client, server)[0] == handshake
        while forward_record(server)[0] != alert:
            pass
        assert wait_for_close(server) == "reset"


def test_a_client_of_another_protocol_is_rejected(port):
    assert "no application protocol" in run_s_client(port, "-alpn", "imap").stderr


def test_plain_http_gets_a_readable_400(daemon, port):
    connection = daemon.connect(port)
    response = connection.send_request(
        b"POST /hash HTTP/1.1\r\nHost: x\r\nContent-Length: 300000\r\n\r\n"
        + bytes(300000))
    assert response.status == 400 and "this port speaks HTTPS" in response.text
    assert connection.read_until_close() == b""


@versions
def test_bytes_may_arrive_in_any_fragments(port, version):
    generator = random.Random(2)

    def send_fragmented(data):
        while data:
            count = generator.choice([1, 2, 5, 40, 9000])
            client.socket.sendall(data[:count])
            wait_until_read(client.socket)
            data = data[count:]

    body = LARGE[:40000]
    with contextlib.closing(ManualTlsClient(port, version)) as client:
        client.handshake(send_fragmented)
        send_fragmented(client.take_records(
            b"POST /hash HTTP/1.1\r\nHost: x\r\nContent-Length: 40000\r\n\r\n" + body))
        assert hashlib.sha256(body).hexdigest().encode() in client.read_until(b"}\n")


def test_requests_that_come_with_the_last_flight_all_get_responses(port):
    with contextlib.closing(ManualTlsClient(port)) as client:
        client.handshake()
        client.socket.sendall(b"".join(client.take_records(GET) for _ in range(1500))
                              + client.take_records(GET.replace(b"a.txt", b"missing")))
        assert client.read_until(b"Not Found\n").count(b"hello") == 1500


def test_a_corrupt_record_ends_the_connection(port):
    with contextlib.closing(ManualTlsClient(port)) as client:
        records = bytearray(client.handshake().take_records(GET))
        records[-1] ^= 1
        client.socket.sendall(records)
        with pytest.raises(ssl.SSLError, match="BAD_RECORD_MAC"):
            client.read_until(b"hello")


def test_after_close_notify_a_client_still_gets_its_response(port):
    with contextlib.closing(ManualTlsClient(port)) as client:
        client.handshake().tls.write(GET)
        with contextlib.suppress(ssl.SSLWantReadError):
            client.tls.unwrap()
        assert client.read_until(b"hello").startswith(b"HTTP/1.1 200")


def test_a_response_that_is_truncated_gets_no_close_notify(start):
    daemon = start(INI, files={"www/huge": ""}, tls=True)
    os.truncate(daemon.dir / "www/huge", 1 << 30)
    with connect_tls(daemon.ports["tls"]) as connection:
        connection.send("GET /huge HTTP/1.0\r\n\r\n")
        assert connection.read_response(stream=True).status == 200
        os.truncate(daemon.dir / "www/huge", 0)
        with pytest.raises(Truncated, match="reset"):
            connection.read_until_close()


def test_a_reader_with_a_small_window_gets_every_byte(port):
    raw = socket.socket()
    raw.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 8192)
    raw.settimeout(TIMEOUT_SECONDS)
    raw.connect(("127.0.0.1", port))
    with RawConnection(get_shared_context().wrap_socket(raw,
                                                        server_hostname="localhost")) as connection:
        connection.send(b"GET /large HTTP/1.1\r\nHost: x\r\n\r\n" + GET)
        assert connection.read_response().body == LARGE
        assert connection.read_response().text == "hello"


@pytest.mark.parametrize("sent", [b"\x16", b"\x16\x03\x01\x02\x00\x01"])
def test_a_handshake_has_header_timeout(start, sent):
    daemon = start("[server]\nheader_timeout = 100ms\n" + INI, files={"www/a": ""}, tls=True)
    connection = daemon.connect(daemon.ports["tls"])
    connection.send(sent)
    assert connection.read_until_close() == b""
    assert scrape_metrics(daemon).sum("tls_handshakes_total", result="failed") == 1


def test_stalled_handshakes_are_evicted_for_a_new_one(start):
    daemon = start("[server]\nheader_timeout = 60s\n" + INI, files={"www/a.txt": "hello"}, tls=True)
    stalled = [daemon.connect(daemon.ports["tls"]) for _ in range(1024)]
    disconnects = select.poll()
    for connection in stalled:
        connection.send(b"\x16")
        disconnects.register(connection.socket, select.POLLRDHUP)
    wait_until(lambda: scrape_metrics(daemon).sum("connections") > len(stalled))
    assert daemon.client("http1-tls").get("/a.txt").text == "hello"
    assert len(wait_until(lambda: disconnects.poll(0))) == 1


def measure_overtaken_fraction(daemon):
    """The last request takes three loop iterations to reach, and is logged during the burst."""
    (worker,), connection = daemon.get_worker_pids(), daemon.connect()
    assert connection.send_request(GET).text == "hello"
    with contextlib.ExitStack() as stack:
        burst = [stack.enter_context(
            contextlib.closing(ManualTlsClient(daemon.ports["tls"]))).handshake()
                 for _ in range(120)]
        os.kill(worker, signal.SIGSTOP)
        try:
            wait_until(lambda: get_process_status(worker)["State"].startswith("T"))
            for client in burst:
                client.socket.sendall(client.take_records(GET))
            connection.send(3 * GET.replace(b"x\r", b"x\r\nPadding: " + b"p" * 22000 + b"\r")
                            + GET.replace(b"a.txt", b"last"))
        finally:
            os.kill(worker, signal.SIGCONT)
        assert [connection.read_response().status for _ in range(4)] == [200, 200, 200, 404]
        assert all(client.read_until(b"hello") for client in burst)
    wait_until(lambda: daemon.stdout.count("GET /") == len(burst) + 5)
    assert scrape_metrics(daemon).sum("tls_handshakes_total", result="full") == len(burst)
    return daemon.stdout.partition("GET /last")[2].count("GET /a.txt") / len(burst)


def test_a_burst_of_handshakes_does_not_starve_an_open_connection(start):
    """If the worker is preempted, the iteration is long and handshakes get a larger time budget."""
    daemons = (start(INI, files={"www/a.txt": "hello"}, tls=True) for _ in range(8))
    assert any(measure_overtaken_fraction(daemon) > 0.25 for daemon in daemons)


def test_a_plain_listener_redirects_all_but_acme_challenges(start):
    daemon = start("""
        [route /]
        listeners = main
        redirect = https
        [route /.well-known/acme-challenge]
        listeners = main
        files = challenges
        [route /]
        listeners = secure
        respond = private
    """, files={"challenges/token": "proof"}, tls=True)
    plain = daemon.client()
    redirect = plain.get("/a%20b/c?d=e&f", {"Host": "example.com"})
    assert (redirect.status, redirect.headers["location"]) == (308,
                                                               "https://example.com/a%20b/c?d=e&f")
    assert plain.get("/.well-known/acme-challenge/token").text == "proof"
    assert daemon.client("http2-tls").get("/a").text == "private"
