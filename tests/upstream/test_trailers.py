"""Request trailers reach the backend, and a digest trailer is never dropped silently."""

import base64
import hashlib

import pytest

from support.raw_http2 import Code, RawHttp2, Kind, data, reset
from support.sockets import wait_until_read
from support.stores import start_store

WRONG_DIGEST = "sha-256=:%s:" % base64.b64encode(hashlib.sha256(b"other").digest()).decode()
ALLOWED = [("repr-digest", WRONG_DIGEST), ("x-empty", ""), ("x-a", "1"), ("x-a", "2\t3")]
FORBIDDEN = [(name, "forged") for name in [
    "host", "authorization", "cookie", "content-type", "content_type", "if-match", "trailer",
    "x-forwarded-for", "x_real_ip", "forwarded", "proxy", "x-tenant"]]


@pytest.fixture(scope="module")
def daemon(backend, start_for_module):
    return start_for_module(f"[route /]\nproxy = {backend}\nproxy_header = X-Tenant: blue")


def script_capture(backend):
    def capture_request(peer, request):
        body = b"".join(request.fragments)
        peer.respond()
        return request.headers.get("trailer"), body, peer.trailers.pairs
    return backend.add_handler(capture_request)


def format_chunked_put(path, trailers, headers=""):
    lines = "".join(f"{name}: {value}\r\n" for name, value in trailers)
    return (f"PUT {path} HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n{headers}\r\n"
            f"3\r\nabc\r\n0\r\n{lines}\r\n")


def put_over_http2(connection, path, headers, body, trailers):
    """Sends the trailers only after reactord has read the body. Returns the status."""
    frames = RawHttp2(connection)
    frames.send(*frames.request(1, path, "PUT", headers, last=False), data(1, body))
    assert all(frame.kind != Kind.HEADERS for frame in frames.synchronize())
    frames.send(*frames.encode_headers(1, trailers))
    return int(frames.read_until(Kind.HEADERS)[-1].payload[0][1])


def test_http1_trailers_are_filtered_and_forwarded(connection, backend):
    path, get_request = script_capture(backend)
    headers = "Trailer: Repr-Digest, Host, X-A\r\nConnection: x-hop\r\n"
    connection.send_request(format_chunked_put(path, FORBIDDEN + ALLOWED + [("x-hop", "1")],
                                               headers))
    assert get_request() == ("Repr-Digest, X-A", b"abc", ALLOWED)
    path, get_request = script_capture(backend)
    connection.send_request(format_chunked_put(path, []))
    assert get_request() == (None, b"abc", [])


def test_http1_trailers_may_arrive_one_byte_at_a_time(connection, backend):
    path, get_request = script_capture(backend)
    request = format_chunked_put(path, ALLOWED[1:])
    offset = request.index("x-empty")
    for fragment in [request[:offset], *request[offset:-1]]:
        connection.send(fragment)
        wait_until_read(connection.socket)
    connection.send_request(request[-1])
    assert get_request() == (None, b"abc", ALLOWED[1:])


@pytest.mark.parametrize("headers, announced", [
    ([], None), ([("content-length", "3"), ("trailer", "repr-digest")], "repr-digest")])
def test_http2_trailers_are_filtered_and_forwarded(connection, backend, headers, announced):
    path, get_request = script_capture(backend)
    assert put_over_http2(connection, path, headers, b"abc", FORBIDDEN + ALLOWED) == 200
    assert get_request() == (announced, b"abc", ALLOWED)


@pytest.mark.parametrize("body", [b"", b"a", b"abc"])
@pytest.mark.parametrize("name, status", [
    ("x-a", 200), ("repr-digest", 400), ("digest", 400), ("x-checksum-sha256", 400),
    ("x-goog-hash", 400), ("x-amz-content-sha256", 400)])
def test_unannounced_trailer_after_content_length(connection, body, name, status):
    headers = [("content-length", str(len(body)))]
    assert put_over_http2(connection, "/", headers, body, [(name, WRONG_DIGEST)]) == status


def test_oversized_http2_trailers_reset_the_stream(connection):
    frames = RawHttp2(connection)
    frames.send(*frames.request(1, "/", "PUT", last=False),
                *frames.encode_headers(1, [("a", "b")] * 5000))
    assert frames.read_until(Kind.RST_STREAM)[-1] == reset(1, Code.ENHANCE_YOUR_CALM)


@pytest.mark.parametrize("name", ["repr-digest", "content-digest", "content-md5"])
def test_store_behind_the_proxy_never_stores_a_wrong_digest(start, name):
    store = start_store(start)
    proxy = start(f"[route /]\nproxy = 127.0.0.1:{store.port}")
    trailers = [(name, WRONG_DIGEST)]
    for headers in ["", f"Trailer: {name}\r\n", f"Connection: {name}\r\n"]:
        assert proxy.connect().send_request(format_chunked_put("/a", trailers,
                                                               headers)).status == 400
    for headers, body in [([], b"abc"), ([("content-length", "3")], b"abc"),
                          ([("content-length", "0")], b"")]:
        assert put_over_http2(proxy.connect(), "/a", headers, body, trailers) == 400
    assert store.client().get("/a").status == 404
    assert proxy.connect().send_request(format_chunked_put("/a", [("x-a", "1")])).status == 201
