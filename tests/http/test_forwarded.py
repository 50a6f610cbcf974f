"""The client address from forwarding headers and the PROXY protocol."""

import concurrent.futures
import re

import pytest

from support.backend import Backend, Listener, get_received_headers, wait_for_close
from support.daemon import run_reactord
from support.proxy_protocol import LOCAL, SIGNATURE, make_v1_header, make_v2_header
from support.sockets import wait_until_read
from support.waiting import wait_until

GET = b"GET / HTTP/1.1\r\nHost: a\r\n\r\n"


@pytest.fixture(scope="module")
def daemon(start_for_module):
    with Backend() as backend:
        yield start_for_module(f"""
            [server]
            trusted_proxies = 127.0.0.1, 10.0.0.0/8, fd00::/8, unix
            [listen main]
            address = 127.0.0.1:$port
            [listen balanced]
            address = 127.0.0.1:$port_balanced
            proxy_protocol = on
            [listen local]
            address = unix:$dir/local.sock
            [route /]
            proxy = {backend}
            """)


@pytest.fixture
def balancer_connection(daemon):
    with daemon.connect(daemon.ports["balanced"]) as connection:
        yield connection


@pytest.mark.parametrize("name, values, expected", [
    ("X-Forwarded-For", [], "127.0.0.1"),
    ("X-Forwarded-For", ["6.6.6.6, 203.0.113.9, 10.1.1.1"], "203.0.113.9"),
    ("X-Forwarded-For", ["6.6.6.6", "203.0.113.9,,", "fd00::1"], "203.0.113.9"),
    ("X-Forwarded-For", ['"open, 203.0.113.9:51234'], "203.0.113.9"),
    ("X-Forwarded-For", ["[2001:DB8::7]:80"], "2001:db8::7"),
    ("X-Forwarded-For", ["::ffff:203.0.113.9"], "203.0.113.9"),
    ("X-Forwarded-For", ["10.2.2.2, 10.1.1.1"], "10.2.2.2"),
    ("X-Forwarded-For", ["6.6.6.6, unknown, 10.1.1.1"], "unknown"),
    ("Forwarded", ['for=6.6.6.6, For="[2001:db8::7]:4711";proto=https, for=10.1.1.1'],
     "2001:db8::7"),
    ("Forwarded", ['for="6.6.6.6', 'for=203.0.113.9;host="a,for=6.6.6.6;b=\\""'], "203.0.113.9"),
    ("Forwarded", ["for=6.6.6.6, for=_hidden"], "unknown")])
def test_client_is_the_rightmost_untrusted_hop(client, name, values, expected):
    received = get_received_headers(client.get("/", [(name, value) for value in values]))
    assert received["x-real-ip"] == expected


def test_headers_from_a_trusted_proxy_are_forwarded_and_logged(client, daemon):
    proxy_headers = {"X-Forwarded-Proto": "https", "X-Forwarded-Host": "shop.test",
                     "X-Forwarded-Port": "443", "X-Request-Id": "balancer-1",
                     "Forwarded": "for=203.0.113.9"}
    received = get_received_headers(client.get("/logged",
                                               proxy_headers | {"X-Forwarded-For": "203.0.113.9"}))
    assert {name: received[name] for name in proxy_headers} == proxy_headers
    assert received["x-forwarded-for"] == "203.0.113.9, 127.0.0.1"
    wait_until(lambda: re.search(r"^203\.0\.113\.9 .*/logged", daemon.stdout, re.M))


def test_forwarded_header_sets_the_x_forwarded_headers(client):
    received = get_received_headers(
        client.get("/", {"Forwarded": "for=203.0.113.9;proto=https;host=a.test"}))
    assert (received["x-forwarded-for"], received["x-forwarded-proto"],
            received["x-forwarded-host"]) == (
        "203.0.113.9, 127.0.0.1", "https", "a.test")


def test_unix_peer_can_be_trusted(daemon):
    connection = daemon.connect(daemon.dir / "local.sock")
    received = get_received_headers(
        connection.send_request(GET[:-2] + b"X-Forwarded-For: 203.0.113.9\r\n\r\n"))
    assert received["x-real-ip"] == received["x-forwarded-for"] == "203.0.113.9"


@pytest.mark.parametrize("header, expected", [
    (make_v1_header("203.0.113.9"), "203.0.113.9"),
    (make_v1_header("2001:db8::7", "::1"), "2001:db8::7"),
    (b"PROXY UNKNOWN any thing\r\n", "127.0.0.1"), (make_v2_header("203.0.113.9"), "203.0.113.9"),
    (make_v1_header("203.0.113.9", ports=(0, 0)), "203.0.113.9"),
    (make_v2_header("2001:db8::7", "::1"), "2001:db8::7"), (LOCAL, "127.0.0.1"),
    (make_v2_header("203.0.113.9", tlvs=b"\x02\0\x06a.test\x04\0\0"), "203.0.113.9"),
    (make_v2_header("6.6.6.6").replace(b"\n\x21", b"\n\x20"), "127.0.0.1")])
@pytest.mark.parametrize("split", [False, True])
def test_proxy_protocol_header_sets_the_client_address(balancer_connection, header, expected,
                                                       split):
    for byte in header if split else ():
        balancer_connection.send(bytes([byte]))
        wait_until_read(balancer_connection.socket)
    balancer_connection.send((b"" if split else header) + GET + GET)
    assert [get_received_headers(balancer_connection.read_response())["x-real-ip"]
            for _ in range(2)] == [expected] * 2


def test_maximum_size_header_is_accepted(balancer_connection):
    header = make_v2_header("203.0.113.9", tlvs=b"\x04\xff\xf0" + bytes(0xfff0))
    assert get_received_headers(balancer_connection.send_request(header + GET))[
        "x-real-ip"] == "203.0.113.9"


def test_client_behind_a_trusted_load_balancer_is_not_trusted(balancer_connection):
    request = GET[:-2] + b"X-Forwarded-For: 6.6.6.6\r\n\r\n"
    received = get_received_headers(balancer_connection.send_request(make_v2_header("203.0.113.9")
                                                                     + request))
    assert received["x-real-ip"] == received["x-forwarded-for"] == "203.0.113.9"
    assert balancer_connection.send_request(make_v1_header("6.6.6.6") + GET).status >= 400


@pytest.mark.parametrize("header", [
    b"", b"PROXY \n", b"PROXY TCP4 1.2.3.4 1.2.3.5 1 2\n", b"PROXY TCP4 1.2.3.4 1.2.3.5 1\r\n",
    b"PROXY TCP4 1.2.3.4 1.2.3.5 1 2 3\r\n", b"PROXY TCP4 ::1 ::1 1 2\r\n",
    b"PROXY TCP4 1.2.3.4 1.2.3.5 65536 2\r\n", b"PROXY UNKNOWN " + b"x" * 100 + b"\r\n",
    b"PROXY TCP4 1.2.3.4 1.2.3.5 01 2\r\n", b"PROXY TCP4 1.2.3.4 1.2.3.5 1 00\r\n",
    b"PROXY TCP4 01.2.3.4 1.2.3.5 1 2\r\n", b"PROXY TCP6 [::1] ::1 1 2\r\n",
    SIGNATURE + b"\x11\x11\0\x0c" + bytes(12), SIGNATURE + b"\x22\x11\0\x0c" + bytes(12),
    SIGNATURE + b"\x21\x11\0\x0b" + bytes(11), SIGNATURE + b"\x21\x41\0\0"])
def test_invalid_proxy_protocol_header_closes_the_connection(daemon, balancer_connection, header):
    balancer_connection.send(header + GET)
    assert balancer_connection.read_until_close() == b""
    daemon.wait_for_log("did not start with a valid PROXY protocol header")


def test_untrusted_or_slow_peer_is_disconnected(start):
    ini = ("[server]\ntrusted_proxies = {}\nheader_timeout = 100ms\n[route /]\nrespond = a\n"
           "[listen main]\naddress = 127.0.0.1:$port\nproxy_protocol = on")
    daemon = start(ini.format("10.0.0.0/8"))
    connection = daemon.connect()
    connection.send(make_v1_header("10.0.0.1") + GET)
    wait_for_close(connection)
    daemon.wait_for_log("from 127.0.0.1 .* not in trusted_proxies")
    assert daemon.stdout == ""
    connection = start(ini.format("127.0.0.1")).connect()
    connection.send("PROXY TC")
    assert connection.read_until_close() == b""


def test_proxy_protocol_needs_trusted_proxies(start):
    daemon = start("[listen a]\naddress = :$port\nproxy_protocol = on\n[route /]\nrespond = a",
                   launch=False)
    assert ":3: proxy_protocol needs 'trusted_proxies'" in run_reactord(
        "check", "--config", daemon.config).stderr


@pytest.mark.parametrize("version, make_header", [("v1", make_v1_header), ("v2", make_v2_header)])
def test_each_backend_request_has_its_own_proxy_protocol_header(start, protocol, version,
                                                                make_header):
    with Listener() as listener, concurrent.futures.ThreadPoolExecutor() as pool:
        client = start(f"[server]\ntrusted_proxies = 127.0.0.1\n[route /]\nproxy = {listener}\n"
                       f"send_proxy_protocol = {version}").client(protocol)
        for source, destination in ("203.0.113.9", "127.0.0.1"), ("2001:db8::7",
                                                                  "::ffff:127.0.0.1"):
            response = pool.submit(client.get, "/", {"X-Forwarded-For": source})
            peer, header = listener.accept(), make_header(source, destination, (0, client.port))
            assert peer.read(len(header)) == header
            assert peer.read_request().headers["connection"] == "close"
            peer.respond()
            assert response.result().status == 200
