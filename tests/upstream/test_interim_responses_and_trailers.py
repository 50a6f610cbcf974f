"""A backend's 1xx responses and trailers reach the clients whose protocol can carry them."""

import http.client
import threading

import pytest

from support.backend import send_until_stalled
from support.raw_http2 import MAX_UINT31, Frame, Kind, RawHttp2
from support.waiting import TIMEOUT_SECONDS, wait_until

LINK = "</a.css>; rel=preload"
EARLY_HINTS = (f"HTTP/1.1 103 Early Hints\r\nlink: {LINK}\r\nConnection: x-hop\r\nX-Hop: 1\r\n"
               "Keep-Alive: timeout=5\r\nContent-Length: 9\r\nX-Powered-By: app\r\n\r\n")
NAVIGATION = "GET {} HTTP/1.1\r\nHost: a\r\nSec-Fetch-Mode: navigate\r\n\r\n".format
ALLOWED_TRAILERS = [("server-timing", "db;dur=5"), ("grpc-status", "0"), ("x-empty", "")]
FORBIDDEN_TRAILERS = [(name, "1") for name in [
    "content-length", "transfer-encoding", "trailer", "set-cookie", "content-type", "cache-control",
    "location", "x-hop", "x-powered-by"]]


@pytest.fixture(scope="module")
def daemon(backend, start_for_module):
    return start_for_module(f"[route /]\nproxy = {backend}\nheader = X-Powered-By:")


def script_response(backend, text):
    return backend.add_handler(lambda peer, _: peer.send(text))[0]


def format_chunked_response(body):
    chunk = f"{len(body):x}\r\n{body}\r\n" if body else ""
    lines = "".join(f"{name}: {value}\r\n" for name, value in FORBIDDEN_TRAILERS + ALLOWED_TRAILERS)
    return ("HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\nConnection: x-hop\r\n"
            f"Trailer: Set-Cookie, Server-Timing\r\n\r\n{chunk}0\r\n{lines}\r\n")


def script_early_hints(backend):
    """The final response waits for the returned event."""
    hints_received = threading.Event()

    def respond(peer, _):
        peer.send("HTTP/1.1 100 Continue\r\n\r\n" + EARLY_HINTS)
        assert hints_received.wait(TIMEOUT_SECONDS)
        peer.respond("hi")
    return backend.add_handler(respond)[0], hints_received


def test_early_hints_precede_the_final_response_over_http1(connection, backend):
    path, hints_received = script_early_hints(backend)
    hints = connection.send_request(NAVIGATION(path))
    assert (hints.status, hints.headers.pairs) == (103, [("link", LINK)])
    hints_received.set()
    response = connection.read_response()
    assert response.text == "hi" and "link" not in response.headers


def test_early_hints_precede_the_final_response_over_http2(connection, backend):
    path, hints_received = script_early_hints(backend)
    frames = RawHttp2(connection)
    frames.send(*frames.request(1, path))
    assert frames.read_until(Kind.HEADERS)[-1].payload == [(":status", "103"), ("link", LINK)]
    hints_received.set()
    assert frames.read_until(Kind.HEADERS)[-1].payload[0] == (":status", "200")


def test_failure_after_interim_responses_is_502_without_retry(connection, backend):
    path, _ = backend.add_handler(
        lambda peer, _: [peer.send("HTTP/1.1 102 Processing\r\n\r\n" + EARLY_HINTS), peer.close()])
    connection.send(NAVIGATION(path))
    assert [connection.read_response().status for _ in range(3)] == [102, 103, 502]
    assert backend.count(path) == 1


@pytest.mark.parametrize("size", [0, 2, 1 << 20])
def test_trailers_are_filtered_and_forwarded_over_http1(connection, backend, size):
    path = script_response(backend, format_chunked_response("x" * size))
    response = connection.send_request(f"GET {path} HTTP/1.1\r\nHost: a\r\n\r\n")
    assert (response.text, response.headers["trailer"]) == ("x" * size, "Server-Timing")
    assert connection.trailers.pairs == ALLOWED_TRAILERS
    assert connection.send_request("GET / HTTP/1.1\r\nHost: a\r\n\r\n").status == 200


@pytest.mark.parametrize("body", ["", "hi"])
def test_trailers_are_filtered_and_forwarded_over_http2(connection, backend, body):
    frames = RawHttp2(connection)
    frames.send(*frames.request(1, script_response(backend, format_chunked_response(body))))
    received = frames.read_until(lambda frame: frame.ends_stream)
    assert b"".join(frame.payload for frame in received if frame.kind == Kind.DATA) == body.encode()
    assert received[-1].payload == ALLOWED_TRAILERS


def test_http10_client_gets_neither(connection, backend):
    path = script_response(backend, EARLY_HINTS + format_chunked_response("hi"))
    response = connection.send_request(f"GET {path} HTTP/1.0\r\n\r\n")
    assert (response.status, response.text) == (200, "hi")
    assert "trailer" not in response.headers


def test_a_client_that_cannot_parse_early_hints_gets_none(daemon, backend):
    client = http.client.HTTPConnection("127.0.0.1", daemon.port, timeout=TIMEOUT_SECONDS)
    client.request("GET", script_response(backend, EARLY_HINTS + format_chunked_response("hi")))
    response = client.getresponse()
    assert (response.status, response.read()) == (200, b"hi")
    client.close()


@pytest.mark.parametrize("lines, expected", [
    ("a: one,\r\n two\r\n\t three \r\nb:\r\n 2\r\n", [("a", "one, two three"), ("b", "2")]),
    ("a: 1\r\nno colon\r\n continued\r\n", [("a", "1")]),
    ("a:1\r\n" * 4100, [("a", "1")] * 4096)], ids=["folded", "invalid", "too many"])
def test_nonconforming_trailers_do_not_fail_the_response(connection, backend, lines, expected):
    path = script_response(backend, "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"
                                    f"2\r\nhi\r\n0\r\n{lines}\r\n")
    assert connection.send_request(f"GET {path} HTTP/1.1\r\nHost: a\r\n\r\n").text == "hi"
    assert connection.trailers.pairs == expected


def test_queued_interim_responses_are_not_taken_for_a_client_s_flood(connection, backend):
    frames = RawHttp2(connection, window=MAX_UINT31)
    is_congested = threading.Event()

    def fill_socket(peer, _):
        peer.send("HTTP/1.1 200 OK\r\nContent-Length: 999999999\r\n\r\n")
        send_until_stalled(peer, 1 << 29)
        is_congested.set()
    frames.send(*frames.request(1, backend.add_handler(fill_socket)[0]))
    assert is_congested.wait(TIMEOUT_SECONDS)
    path = script_response(backend, "HTTP/1.1 102 X\r\n\r\n" * 16 + "HTTP/1.1 204 X\r\n\r\n")
    streams = set(range(3, 257, 2))
    for stream in sorted(streams):
        frames.send(*frames.request(stream, path))
    wait_until(lambda: backend.count(path) == len(streams))
    frames.send(Frame(Kind.PING, 0, 0, bytes(8)))
    while streams:
        frame = frames.read()
        assert frame.kind != Kind.GOAWAY
        if frame.kind == Kind.HEADERS and frame.ends_stream:
            streams.remove(frame.stream)
