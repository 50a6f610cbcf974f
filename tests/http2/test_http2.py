"""HTTP/2 frame by frame: requests, flow control and the drain."""

import hashlib
import json
import random
import signal

import pytest

from support.backend import Backend
from support.raw_http2 import (ACK, DEFAULT_WINDOW, FRAME_SIZE, MAX_UINT31, PREFACE, Code, Frame,
                               Kind, RawHttp2, data, reset, settings, window_update)
from support.sockets import wait_until_read

INI = """
    [route /]
    files = www
    [route /hash]
    api = hash
    [route example.com/]
    respond = example
"""
LARGE = random.Random(1).randbytes(40 << 20)
FILES = {"www/a.txt": "hello", "www/medium": LARGE[:1 << 20]}


@pytest.fixture(scope="module")
def daemon(start_for_module):
    return start_for_module(INI, files=FILES | {"www/large": LARGE})


@pytest.fixture
def session(connection):
    return RawHttp2(connection)


def get_body(frames, stream):
    return b"".join(each.payload for each in frames if each[::2] == (Kind.DATA, stream))


def get_status(frames, stream):
    return [int(each.payload[0][1]) for each in frames if each[::2] == (Kind.HEADERS, stream)][-1]


def read_until_stream_end(session, stream):
    return session.read_until(lambda frame: frame.stream == stream
                              and (frame.ends_stream or frame.kind == Kind.RST_STREAM))


@pytest.mark.parametrize("split_offset", [1, 2, 14, 18, 23, 24, 30])
def test_preface_may_be_fragmented(connection, split_offset):
    session = RawHttp2(connection, send_preface=False)
    preface = PREFACE + bytes(settings())
    session.send(preface[:split_offset])
    wait_until_read(connection.socket)
    session.send(preface[split_offset:], *session.request(1, "/a.txt"))
    assert get_body(read_until_stream_end(session, 1), 1) == b"hello"


def test_http1_request_may_share_a_prefix_with_the_preface(connection):
    connection.send("P")
    wait_until_read(connection.socket)
    assert connection.send_request(
        "UT /hash HTTP/1.1\r\nHost: x\r\nContent-Length: 0\r\n\r\n").status == 200


def make_pseudo_headers(path="/a.txt", method="GET", scheme="http", authority="localhost"):
    pairs = {":method": method, ":scheme": scheme, ":authority": authority, ":path": path}
    return [pair for pair in pairs.items() if pair[1] is not None]


@pytest.mark.parametrize("pairs, status, text", [
    (make_pseudo_headers(authority="example.com"), 200, b"example"),
    (make_pseudo_headers(authority=None) + [("host", "example.com")], 200, b"example"),
    (make_pseudo_headers(authority="example.com") + [("host", "EXAMPLE.com")], 200, b"example"),
    (make_pseudo_headers() + [("host", "example.com")], 400, b"differs from :authority"),
    (make_pseudo_headers() + [("host", "localhost:80")], 200, b"hello"),
    (make_pseudo_headers(scheme="https", authority="localhost:443") + [("host", "localhost:")], 200,
     b"hello"),
    (make_pseudo_headers() + [("host", "localhost:443")], 400, b"differs from :authority"),
    (make_pseudo_headers(authority="local!host"), 400, b"malformed"),
    (make_pseudo_headers("http://example.com/", scheme="ftp"), 400, b"scheme"),
    (make_pseudo_headers("/../a.txt"), 400, b"above the root"),
    (make_pseudo_headers(None, "CONNECT", None), 501, b"CONNECT"),
    (make_pseudo_headers("*", "OPTIONS"), 204, b""),
    (make_pseudo_headers() + [("padding", "p" * 32768)], 200, b"hello"),
    (make_pseudo_headers() + [("padding", "p" * 33000), ("more", "p" * 33000)], 431, b"64 KiB"),
    (make_pseudo_headers(method="HEAD") + [("padding", "p" * 33000), ("more", "p" * 33000)], 431,
     b""),
    (make_pseudo_headers("/" + "p" * 65500), 414, b"64 KiB"),
    (make_pseudo_headers() + [("a", "b")] * 4096, 431, b"4096 headers"),
], ids=range(17))
def test_request_headers(session, pairs, status, text):
    session.send(*session.encode_headers(1, pairs), *session.request(3, "/a.txt"))
    frames = read_until_stream_end(session, 1)
    assert get_status(frames, 1) == status and text in get_body(frames, 1)
    assert frames[-1].ends_stream and bool(text) == bool(get_body(frames, 1))
    assert get_body(frames, 3) == b"hello" or get_body(read_until_stream_end(session, 3),
                                                       3) == b"hello"


@pytest.mark.parametrize("pairs", [
    make_pseudo_headers() + [("Upper", "case")], make_pseudo_headers() + [("a", "\0" * 4000)] * 40,
    make_pseudo_headers() + [("transfer-encoding", "chunked")],
    make_pseudo_headers() + [("connection", "close")],
    make_pseudo_headers() + [("content-length", "5")],
    make_pseudo_headers("/a b"), make_pseudo_headers("/a\r\n"), make_pseudo_headers("a.txt"),
    make_pseudo_headers(method="GET /x"),
    make_pseudo_headers(authority=None), make_pseudo_headers() + [(":path", "/b")],
], ids=range(11))
def test_malformed_request_resets_only_its_stream(session, pairs):
    session.send(*session.encode_headers(1, pairs))
    assert read_until_stream_end(session, 1)[-1] == reset(1, Code.PROTOCOL_ERROR)
    session.send(*session.request(3, "/a.txt"))
    assert get_body(read_until_stream_end(session, 3), 3) == b"hello"


@pytest.mark.parametrize("header", [
    ("a", "b\r\nc: d"), ("a", "b\0"), ("a", " b"), ("a", "b\t"), ("a b", "c"), ("a:b", "c"),
    ("transfer-encoding", "chunked ")], ids=repr)
def test_forbidden_byte_gets_400_in_headers_and_a_reset_in_trailers(session, header):
    session.send(*session.request(1, "/a.txt", headers=[header]))
    frames = read_until_stream_end(session, 1)
    assert get_status(frames, 1) == 400 and b"forbidden byte" in get_body(frames, 1)
    session.send(*session.request(3, "/hash", "POST", last=False),
                 *session.encode_headers(3, [header]))
    assert read_until_stream_end(session, 3)[-1] == reset(3, Code.PROTOCOL_ERROR)


def test_userinfo_in_the_authority_is_rejected(session):
    """Newer versions of nghttp2 reset the stream before the daemon's own check."""
    session.send(*session.encode_headers(1, make_pseudo_headers(authority="user@localhost")))
    frames = read_until_stream_end(session, 1)
    assert frames[-1] == reset(1, Code.PROTOCOL_ERROR) or get_status(frames, 1) == 400


@pytest.mark.parametrize("length", ["2", "4"])
def test_content_length_mismatch_gets_no_response(session, length):
    session.send(*session.request(1, "/hash", "POST", [("content-length", length)], last=False),
                 data(1, b"abc", last=True))
    assert not any(frame.kind == Kind.HEADERS for frame in read_until_stream_end(session, 1))


def test_body_with_100_continue_padding_and_trailers(session):
    session.send(*session.request(1, "/hash", "POST", [("expect", "100-continue")], last=False))
    assert get_status(session.read_until(Kind.HEADERS), 1) == 100
    session.send(data(1, b"a"), Frame(Kind.DATA, 8, 1, b"\x03bc\0\0\0"), data(1, b""),
                 *session.encode_headers(1, [("checksum", "none")]))
    digests = json.loads(get_body(read_until_stream_end(session, 1), 1))
    assert digests["sha256"] == hashlib.sha256(b"abc").hexdigest()


def test_early_response_completes_before_the_stream_is_reset(session):
    session.send(*session.request(1, "/a.txt", "PUT", last=False), data(1, b"unwanted"))
    frames = session.read_until(Kind.RST_STREAM)
    assert get_status(frames, 1) == 405 and any(frame.ends_stream for frame in frames)
    assert frames[-1] == reset(1, Code.NO_ERROR)


def test_stream_with_an_exhausted_window_blocks_no_other_stream(session):
    session.send(*session.request(1, "/medium"))
    received = b""
    while len(received) < DEFAULT_WINDOW:
        received += get_body([session.read()], 1)
    session.send(*session.request(3, "/a.txt"))
    frames = read_until_stream_end(session, 3) + session.synchronize()
    assert (get_body(frames, 1), get_body(frames, 3)) == (b"", b"hello")
    session.send(window_update(1, 1 << 20))
    assert received + get_body(read_until_stream_end(session, 1), 1) == LARGE[:1 << 20]


def test_response_overtakes_a_download_that_fills_the_socket(connection):
    session = RawHttp2(connection, window=MAX_UINT31)
    session.send(*session.request(1, "/large"))
    frames = session.read_until(Kind.DATA)
    session.send(*session.request(3, "/a.txt"))
    wait_until_read(connection.socket)
    frames += read_until_stream_end(session, 3)
    assert len(get_body(frames, 1)) < len(LARGE) // 2
    assert get_body(frames + read_until_stream_end(session, 1), 1) == LARGE


def test_downloads_are_interleaved(connection):
    session = RawHttp2(connection, window=MAX_UINT31)
    session.send(*session.request(1, "/large"), *session.request(3, "/large"))
    frames = session.read_until(lambda frame: frame.ends_stream)
    assert min(len(get_body(frames, 1)), len(get_body(frames, 3))) > len(LARGE) // 10


def test_consumed_upload_gets_a_large_window(session):
    session.send(*session.request(1, "/hash", "POST", last=False))
    increments = {each.stream: each.number
                  for each in session.synchronize() if each.kind == Kind.WINDOW_UPDATE}
    assert increments[1] >= 4 << 20 and increments[0] >= 16 << 20


def test_flow_control_violation_is_an_error(session):
    session.send(*session.request(1, "/medium", headers=[("content-length", "1000000")],
                                  last=False),
                 *[data(1, bytes(FRAME_SIZE))] * 5)
    assert session.read_until(lambda frame: frame.kind in (Kind.RST_STREAM, Kind.GOAWAY))[-1].code \
        == Code.FLOW_CONTROL_ERROR


def test_cookie_crumbs_are_joined(start):
    with Backend() as backend:
        daemon = start(f"[route /]\nproxy = 127.0.0.1:{backend.port}")
        crumbs = [("cookie", "a=1"), ("other", "x"), ("cookie", "b=2")]
        daemon.client("http2").get("/", crumbs)
        assert backend.requests[0].headers["cookie"] == "a=1; b=2"


def test_request_that_races_with_goaway_is_served(start):
    daemon = start(INI, files=FILES)
    session = RawHttp2(daemon.connect())
    session.send(*session.request(1, "/medium"))
    frames = session.read_until(Kind.DATA)
    daemon.signal(signal.SIGTERM)
    frames += session.read_until(Kind.PING)
    first_goaway, = [each for each in frames if each.kind == Kind.GOAWAY]
    assert (first_goaway.number, first_goaway.code) == (MAX_UINT31, Code.NO_ERROR)

    session.send(*session.request(3, "/a.txt"), frames[-1]._replace(flags=ACK))
    frames += session.read_until(Kind.GOAWAY)
    assert (frames[-1].number, frames[-1].code) == (3, Code.NO_ERROR)
    session.send(*session.request(5, "/a.txt"), window_update(1, 1 << 20))
    while sum(each.ends_stream for each in frames) < 2:
        frames.append(session.read())
    assert [get_body(frames, stream) for stream in (1, 3, 5)] == [LARGE[:1 << 20], b"hello", b""]
    assert session.connection.read_until_close() == b""
    session.connection.close()
    assert daemon.wait() == 0


def test_unresponsive_client_does_not_block_shutdown(start):
    daemon = start(INI, files=FILES)
    session = RawHttp2(daemon.connect())
    session.send(*session.request(1, "/a.txt"))
    read_until_stream_end(session, 1)
    daemon.signal(signal.SIGTERM)
    assert daemon.wait() == 0
    assert [session.read_until(Kind.GOAWAY)[-1].number for _ in range(2)] == [MAX_UINT31, 1]
