"""Nothing that HTTP/2 can express becomes a second HTTP/1.1 request."""

import threading

import pytest

from support.backend import Backend, wait_for_close
from support.raw_http2 import RawHttp2, Kind, data, reset
from support.waiting import TIMEOUT_SECONDS

SMUGGLED = "GET /smuggled HTTP/1.1\r\nHost: a\r\n\r\n"


@pytest.fixture(scope="module")
def daemon(backend, start_for_module):
    return start_for_module(f"[route /]\nproxy = {backend}")


def is_rejected(frames):
    results = Kind.HEADERS, Kind.RST_STREAM, Kind.GOAWAY
    frame = frames.read_until(lambda frame: frame.kind in results)[-1]
    return frame.kind != Kind.HEADERS or dict(frame.payload)[":status"] >= "400"


@pytest.mark.parametrize("options", [
    dict(path="/a HTTP/1.1\r\n\r\nGET /smuggled"), dict(path="/a?b c"), dict(path="/a?b\tc"),
    dict(method="GET /smuggled HTTP/1.1\r\nA:"), dict(method="GET /smuggled"), dict(method=""),
    dict(method="CONNECT"), dict(headers=[("a", "b\r\n\r\n" + SMUGGLED)]),
    dict(headers=[("a", "b\nc: d")]), dict(headers=[("a", "b\0")]),
    dict(headers=[("a: b\r\nc", "d")]),
    dict(headers=[("transfer-encoding ", "chunked")]), dict(headers=[("", "a")]),
    dict(headers=[("transfer-encoding", "chunked")]), dict(headers=[("content-length", "5")]),
    dict(headers=[("host", "other.test")])], ids=repr)
def test_ambiguous_request_headers_are_not_forwarded(connection, backend, options):
    frames, before = RawHttp2(connection), len(backend.requests)
    frames.send(*frames.request(1, **options))
    assert is_rejected(frames) and len(backend.requests) == before


@pytest.mark.parametrize("length", [0, 1, 500])
def test_body_that_differs_from_content_length_is_not_completed(daemon, connection, backend,
                                                                length):
    frames = RawHttp2(connection)
    frames.send(*frames.request(1, "/", "POST", [("content-length", str(length))], last=False),
                data(1, b"x" + SMUGGLED.encode(), last=True))
    assert is_rejected(frames)
    assert daemon.client().get("/next").json()["target"] == "/next"
    assert backend.count("/smuggled") == 0


def test_reset_stream_ends_its_request_at_the_backend(connection, backend):
    arrived = threading.Event()
    path, get_result = backend.add_handler(lambda peer, _: arrived.set() or wait_for_close(peer))
    frames = RawHttp2(connection)
    frames.send(*frames.request(1, path))
    assert arrived.wait(TIMEOUT_SECONDS)
    frames.send(reset(1))
    assert get_result() == "reset"


def test_truncated_response_does_not_affect_other_streams(daemon, backend):
    headers = "HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\n"
    path, _ = backend.add_handler(lambda peer, _: [peer.send(headers), peer.close()])
    frames = RawHttp2(daemon.connect())
    frames.send(*frames.request(1, path))
    assert frames.read_until(Kind.RST_STREAM)[-1].stream == 1
    frames.send(*frames.request(3))
    assert frames.read_until(lambda frame: frame.ends_stream)[-1].stream == 3


def test_backend_connection_is_reused_when_end_stream_arrives_separately(start):
    with Backend() as backend:
        frames = RawHttp2(start(f"[route /]\nproxy = {backend}").connect())
        frames.send(*frames.request(1, "/", "PUT", [("content-length", "3")], last=False),
                    data(1, b"abc"))
        frames.synchronize()
        frames.send(data(1, b"", last=True))
        frames.read_until(lambda frame: frame.stream == 1 and frame.ends_stream)
        frames.send(*frames.request(3))
        frames.read_until(lambda frame: frame.stream == 3 and frame.ends_stream)
        assert len(backend.peers) == 1
