"""The request that a backend receives, and the response that is forwarded to the client."""

import hashlib
import random
import socket
import threading

import pytest

from support.backend import wait_for_close, get_received_headers, reset, send_until_stalled
from support.response import Truncated
from support.waiting import TIMEOUT_SECONDS

CHUNKED = "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"
EVENTS = "HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n"
LARGE = random.Random(6).randbytes(5 << 20)


@pytest.fixture(scope="module")
def daemon(backend, start_for_module):
    return start_for_module(f"""
        [route /]
        proxy = {backend}
        [route /changed]
        proxy = http://{backend}/
        strip_prefix = on
        proxy_header = Host: inside.test
        proxy_header = X-Tenant: blue
        proxy_header = X-Real-IP:
        header = X-Frame-Options: DENY
        [route /small]
        proxy = {backend}
        max_body = 100k
        """)


def script_raw_response(backend, data, then=None):
    def action(peer, _):
        peer.send(data)
        if then:
            then(peer)
    return backend.add_handler(action)[0]


def close(peer):
    peer.close()


def test_forwarding_headers_identify_the_client(client):
    response = client.get("/a/b?x=%2F&y", {"Host": "Shop.test:8443", "Accept": "text/html"})
    received = get_received_headers(response)
    assert response.json()["target"] == "/a/b?x=%2F&y"
    assert received["host"] == received["x-forwarded-host"] == "Shop.test:8443"
    assert received["x-forwarded-for"] == received["x-real-ip"] == "127.0.0.1"
    assert received["x-forwarded-proto"] == client.scheme
    assert received["accept"] == "text/html"
    assert received["x-request-id"] != get_received_headers(client.get("/"))["x-request-id"]


def test_forwarding_headers_from_untrusted_client_are_dropped(client):
    names = ["X-Forwarded-For", "X-Forwarded-Proto", "X-Forwarded-Host", "X-Forwarded-Port",
             "X-Forwarded-Prefix", "X_Forwarded_For", "Forwarded", "X-Real-IP", "X-Request-Id",
             "X-Original-URL", "Proxy", "Transfer_Encoding", "Content_Length"]
    assert "forged" not in repr(
        get_received_headers(client.get("/", {name: "forged" for name in names})))


def test_proxy_header_replaces_and_removes(client):
    response = client.get("/changed/x?q", {"x-tenant": "red", "X_Tenant": "red"})
    received = get_received_headers(response)
    assert (response.json()["target"], received["x-forwarded-prefix"]) == ("/x?q", "/changed")
    assert (received["host"], received["x-tenant"]) == ("inside.test", "blue")
    assert "x-real-ip" not in received and "x_tenant" not in received
    assert response.headers["x-frame-options"] == "DENY"
    assert client.get("/changed?q").json()["target"] == "/?q"


@pytest.mark.parametrize("values", [[""], ["", "b.test"], ["a.test", "b.test"]], ids=repr)
def test_proxy_header_leaves_exactly_one_host(start, backend, values):
    lines = "".join(f"proxy_header = host: {value}\n" for value in values)
    with start(f"[route /]\nproxy = {backend}\n{lines}").client() as client:
        assert get_received_headers(client.get("/")).all("host") == [values[-1] or str(backend)]


def test_cookie_headers_are_joined(client):
    received = get_received_headers(client.get("/",
                                               [("Cookie", "a=1"), ("X", "y"), ("cookie", "b=2")]))
    assert received["cookie"] == "a=1; b=2"


def test_hop_by_hop_request_headers_are_dropped(connection):
    received = get_received_headers(connection.send_request(
        "GET / HTTP/1.1\r\nHost: a\r\nConnection: x-secret, Upgrade, Host, X-Forwarded-For\r\n"
        "X-Secret: 1\r\nKeep-Alive: 5\r\nTE: trailers\r\nUpgrade: h2c\r\nHTTP2-Settings: AA\r\n"
        "Proxy-Authorization: x\r\nProxy-Connection: x\r\nTrailer: x\r\n\r\n"))
    assert {name for name, _ in received.pairs} == {
        "host", "x-forwarded-for", "x-forwarded-proto", "x-forwarded-host", "x-real-ip",
        "x-request-id"}


def test_long_connection_header_is_rejected(connection):
    assert connection.send_request(
        f"GET / HTTP/1.1\r\nHost: a\r\nConnection: {'a,' * 600}\r\n\r\n").status == 431


def test_http10_and_absolute_form_requests_get_host_header(daemon, backend):
    assert get_received_headers(
        daemon.connect().send_request("GET / HTTP/1.0\r\n\r\n"))["host"] == str(backend)
    response = daemon.connect().send_request(
        "GET http://real.test/a HTTP/1.1\r\nHost: other.test\r\n\r\n")
    assert (response.json()["target"], get_received_headers(response)["host"]) == ("/a",
                                                                                   "real.test")


def test_only_end_to_end_response_headers_are_forwarded(client, backend):
    response = client.get(script_raw_response(
        backend, "HTTP/1.1 418 Tea\r\nSet-Cookie: a=1; Expires=Wed, 01 Jan 2031 00:00:00 GMT\r\n"
        "Server: app\r\nConnection: x-private\r\nX-Private: 1\r\nKeep-Alive: timeout=5\r\n"
        "Upgrade: h2\r\nX-Empty:\r\nSet-Cookie: b=2\r\nContent-Length: 2\r\n\r\nhi"))
    assert (response.status, response.text, response.headers["server"]) == (418, "hi", "app")
    assert response.headers.all("set-cookie") == ["a=1; Expires=Wed, 01 Jan 2031 00:00:00 GMT",
                                                  "b=2"]
    assert response.headers["x-empty"] == ""
    assert not any(name in response.headers for name in ("x-private", "keep-alive", "upgrade"))


@pytest.mark.parametrize("value, cookies", [("z=1", ["login=1", "z=1"]), ("", [])])
def test_route_set_cookie_is_added_to_backend_cookies(start, backend, value, cookies):
    daemon = start(f"[route /]\nproxy = {backend}\nheader = Set-Cookie: {value}")
    with daemon.client() as client:
        response = client.get(script_raw_response(backend,
                                                  "HTTP/1.1 204 OK\r\nSet-Cookie: login=1\r\n\r\n"))
    assert response.headers.all("set-cookie") == cookies


@pytest.mark.parametrize("size", [0, 1, 9000, len(LARGE)])
@pytest.mark.parametrize("announced", [True, False])
def test_request_body_is_forwarded_intact(client, size, announced):
    body = LARGE[:size]
    fragments = [body[start:start + 70001] for start in range(0, size, 70001)]
    described = client.post("/", body if announced else fragments).json()
    assert (described["size"], described["sha256"]) == (size, hashlib.sha256(body).hexdigest())


def test_chunk_extensions_are_dropped(connection, backend):
    path, raw = backend.add_handler(lambda peer, _: [peer.read(13), peer.respond()][0])
    connection.send_request(f"POST {path} HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: Chunked\r\n\r\n"
                            "003;a=b\r\nabc\r\n0\r\n\r\n")
    assert raw() == b"3\r\nabc\r\n0\r\n\r\n"


@pytest.mark.parametrize("method, headers, body", [
    ("GET", {}, "GET /smuggled HTTP/1.1\r\nHost: a\r\n\r\n"),
    ("POST", {"Authorization": "NTLM abc"}, "x")])
def test_connection_is_not_reused_after_get_body_or_ntlm(client, method, headers, body):
    response = client.request(method, "/", headers, body)
    assert get_received_headers(response)["connection"] == "close"
    assert client.get("/").json()["connection"] != response.json()["connection"]


def test_client_that_expects_100_gets_it(connection):
    headers = "PUT / HTTP/1.1\r\nHost: a\r\nExpect: 100-continue\r\nContent-Length: 2\r\n\r\n"
    assert connection.send_request(headers).status == 100
    assert "expect" not in get_received_headers(connection.send_request("hi"))


@pytest.mark.parametrize("framing", ["length", "chunks", "close"])
def test_response_body_is_forwarded_intact(client, backend, framing):
    def action(peer, _):
        if framing == "length":
            peer.respond(LARGE)
        elif framing == "close":
            peer.send(b"HTTP/1.0 200 OK\r\n\r\n" + LARGE)
            peer.close()
        else:
            peer.send(CHUNKED)
            cuts = [0, *range(1, 3000, 7), *range(3000, len(LARGE), 100003), len(LARGE)]
            for start, end in zip(cuts, cuts[1:]):
                peer.send_chunk(LARGE[start:end])
            peer.send("0\r\nX-Trailer: 1\r\n\r\n")
    assert client.get(backend.add_handler(action)[0]).body == LARGE


@pytest.mark.parametrize("framing", [
    "Content-Length: 2\t\r\n\r\nhi", "Transfer-Encoding: chunked\t\r\n\r\n2 ;e\r\nhi\r\n0\r\n\r\n"])
def test_response_may_have_optional_white_space(client, backend, framing):
    response = client.get(script_raw_response(backend, "HTTP/1.1 200 OK\r\nA: b\tc\t\r\n" +
                                              framing))
    assert (response.text, response.headers["a"]) == ("hi", "b\tc")


@pytest.mark.parametrize("method, headers, length", [
    ("HEAD", "200 OK\r\nContent-Length: 77", "77"),
    ("HEAD", "200 OK\r\nTransfer-Encoding: chunked", None),
    ("GET", "304 Same\r\nContent-Length: 77", None),
    ("GET", "304 Same\r\nTransfer-Encoding: chunked", None),
    ("GET", "204 None", None),
    ("GET", "103 Hints\r\nLink: </a>\r\n\r\nHTTP/1.1 200 OK\r\nContent-Length: 0", "0")])
def test_bodiless_response_leaves_its_connection_usable(client, backend, method, headers, length):
    path, number = backend.add_handler(
        lambda peer, _: peer.send(f"HTTP/1.1 {headers}\r\n\r\n") or peer.number)
    response = client.request(method, path)
    assert response.status < 400 and response.headers.get("content-length") == length
    assert client.get("/").json()["connection"] == number()


@pytest.mark.parametrize("size", [4, 900000])
def test_bytes_after_response_are_discarded(client, backend, size):
    format_response = "HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n{}".format
    path = script_raw_response(backend, format_response(size, "m" * size) +
                               format_response(4, "evil"))
    assert client.get(path).text == "m" * size
    assert client.get("/").json()["target"] == "/"


@pytest.mark.parametrize("headers", [
    "SSH-2.0-OpenSSH", "HTTP/1.1 099 X", "HTTP/1.1 0200 X", "HTTP/2.0 200 OK",
    "HTTP/1.1 200 OK\r\nContent-Length: 1\r\nContent-Length: 2",
    "HTTP/1.1 200 OK\r\nTransfer-Encoding: gzip", "HTTP/1.1 200 OK\r\nA: " + "b" * 70000,
    "HTTP/1.1 101 Switching\r\nConnection: Upgrade\r\nUpgrade: websocket",
    "HTTP/1.1 100 Continue\r\n\r\n" * 20 + "HTTP/1.1 200 OK"],
                         ids=lambda headers: repr(headers[:50]))
def test_malformed_response_is_502_without_retry(client, backend, headers):
    path = script_raw_response(backend, headers + "\r\n\r\n")
    assert (client.get(path).status, backend.count(path)) == (502, 1)


@pytest.mark.parametrize("start, end", [
    ("HTTP/1.1 200 OK\r\nContent-Length: 10\r\n\r\nhalf", close),
    ("HTTP/1.1 200 OK\r\nContent-Length: 9000000\r\n\r\n" + "x" * 2000000, close),
    (CHUNKED + "4\r\nhalf\r\n", close),
    (CHUNKED + "4\r\nhalf\r\n", reset), ("HTTP/1.1 200 OK\r\n\r\nhalf", reset),
    (CHUNKED + "4\r\nhalf\r\nnonsense\r\n", None)],
    ids=lambda value: repr(value)[9:60].split(" at ")[0])
def test_truncated_response_is_aborted(client, backend, start, end):
    with pytest.raises(Truncated):
        client.get(script_raw_response(backend, start, end))


def test_truncated_response_resets_http10_client(connection, backend):
    with pytest.raises(Truncated):
        connection.send_request(
            f"GET {script_raw_response(backend, CHUNKED + '1', close)} HTTP/1.0\r\n\r\n")


def test_events_are_forwarded_without_buffering(client, backend):
    event_received = threading.Semaphore(0)

    def action(peer, _):
        peer.send(EVENTS)
        for number in range(5):
            assert event_received.acquire(timeout=TIMEOUT_SECONDS)
            peer.send_chunk(b"data: %d\n\n" % number)
        peer.send("0\r\n\r\n")
    response = client.get(backend.add_handler(action)[0], stream=True)
    for number in range(5):
        event_received.release()
        assert next(response.fragments) == b"data: %d\n\n" % number
    assert response.read() == b""


def test_response_may_stream_while_its_request_does(connection, backend):
    def action(peer, request):
        peer.send(CHUNKED)
        for fragment in request.fragments:
            peer.send_chunk(fragment.upper())
        peer.send("0\r\n\r\n")
    connection.send(
        f"POST {backend.add_handler(action)[0]} HTTP/1.1\r\nHost: a\r\nContent-Length: 2\r\n\r\n")
    response = connection.read_response(stream=True)
    for letter in (b"a", b"b"):
        connection.send(letter)
        assert next(response.fragments) == letter.upper()
    assert response.read() == b""


@pytest.mark.parametrize("then", [close, reset, wait_for_close])
def test_early_response_reaches_client_during_upload(client, backend, then):
    def action(peer, request):
        next(request.fragments)
        peer.respond("who are you?", 401)
        then(peer)
    path = backend.add_handler(action)[0]
    for _ in range(3):
        response = client.put(path, LARGE)
        assert (response.status, response.text) == (401, "who are you?")


def test_slow_client_applies_back_pressure_to_backend(connection, backend):
    stalled, size = threading.Event(), 80 << 20

    def action(peer, _):
        peer.send(f"HTTP/1.1 200 OK\r\nContent-Length: {size}\r\n\r\n")
        sent = send_until_stalled(peer, size)
        stalled.set()
        peer.send(bytes(size - sent))
    connection.send(f"GET {backend.add_handler(action)[0]} HTTP/1.1\r\nHost: a\r\n\r\n")
    assert stalled.wait(TIMEOUT_SECONDS)
    assert sum(map(len, connection.read_response(stream=True).fragments)) == size


def test_slow_backend_applies_back_pressure_to_client(connection, backend):
    stalled, size = threading.Event(), 80 << 20
    path, _ = backend.add_handler(lambda peer, request: stalled.wait(TIMEOUT_SECONDS) and
                                  peer.respond(str(sum(map(len, request.fragments)))))
    connection.send(f"PUT {path} HTTP/1.1\r\nHost: a\r\nContent-Length: {size}\r\n\r\n")
    sent = send_until_stalled(connection, size)
    stalled.set()
    assert connection.send_request(bytes(size - sent)).text == str(size)


@pytest.mark.parametrize("end", [close, reset])
@pytest.mark.parametrize("start", ["", EVENTS + "2\r\nhi\r\n"], ids=["waiting", "streaming"])
def test_client_disconnect_resets_backend_connection(connection, backend, start, end):
    arrived = threading.Event()
    path, get_result = backend.add_handler(lambda peer, _: [peer.send(start), arrived.set(),
                                                            wait_for_close(peer)][-1])
    connection.send(f"GET {path} HTTP/1.1\r\nHost: a\r\n\r\n")
    assert arrived.wait(TIMEOUT_SECONDS)
    if start:
        connection.read_response(stream=True)
        connection.read(7)
    end(connection)
    assert get_result() == "reset"


@pytest.mark.parametrize("framing, start", [("Content-Length: 9", "abc"),
                                            ("Transfer-Encoding: chunked", "3\r\nabc\r\n")])
def test_truncated_upload_is_aborted(connection, backend, framing, start):
    arrived = threading.Event()

    def action(_, request):
        next(request.fragments)
        arrived.set()
        with pytest.raises(Truncated):
            list(request.fragments)
    path, finished = backend.add_handler(action)
    connection.send(f"PUT {path} HTTP/1.1\r\nHost: a\r\n{framing}\r\n\r\n{start}")
    assert arrived.wait(TIMEOUT_SECONDS)
    connection.close()
    finished()


def test_max_body_applies_to_body_of_unknown_length(client):
    assert client.put("/small", [bytes(60000)] * 3).status == 413


@pytest.mark.parametrize("before, probe, after, body", [
    ("", b"H", "HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nhi", b"hi"),
    (CHUNKED, b"0", "2\r\nhi\r\n0\r\n\r\n", b"hi"), (CHUNKED, b"0", "0\r\n\r\n", b"")])
def test_client_that_half_closes_gets_a_slow_response(connection, backend, before, probe, after,
                                                      body):
    probed = threading.Event()
    path, _ = backend.add_handler(lambda peer, _: [peer.send(before), probed.wait(TIMEOUT_SECONDS),
                                                   peer.send(after)])
    connection.send(f"GET {path} HTTP/1.1\r\nHost: a\r\n\r\n")
    response = connection.read_response(stream=True) if before else None
    connection.half_close()
    assert connection.socket.recv(9, socket.MSG_PEEK) == probe
    probed.set()
    assert (response or connection.read_response()).body == body
    assert connection.read_until_close() == b""


def test_pipelined_responses_keep_request_order(connection):
    connection.send("".join(f"POST /{n} HTTP/1.1\r\nHost: a\r\nContent-Length: 1\r\n\r\nx"
                            for n in range(20)))
    connection.half_close()
    assert [connection.read_response().json()[
        "target"] for _ in range(20)] == [f"/{n}" for n in range(20)]
