"""The CPU time and memory that one HTTP/2 connection can consume are bounded."""

import contextlib
import itertools
import struct

import pytest

from support.metrics import scrape_metrics
from support.raw_http2 import (MAX_CONCURRENT_STREAMS, MAX_UINT31, Code, Frame, Kind, RawHttp2,
                               data, reset, settings, split_block, window_update)
from support.response import Truncated
from support.slow_disk import SlowDisk
from support.waiting import wait_until

INI = """
    [route /]
    files = www
    [route /hash]
    api = hash
    [route /metrics]
    api = metrics
"""
FILES = {"www/a.txt": "hello", "www/large": bytes(16 << 20)}
STREAM_LIMIT = 128
# GET, http and / from the static table, and :authority as a literal.
PSEUDO_HEADERS = b"\x82\x86\x84\x01\x01x"


@pytest.fixture(scope="module")
def daemon(start_for_module):
    return start_for_module(INI, files=FILES)


def get_stream_ids(count):
    return range(1, 2 * count, 2)


def assert_disconnected(daemon, session, batches):
    """`batches` is finite. The client reads nothing until all are sent or a send fails."""
    with contextlib.suppress(ConnectionError):
        for batch in batches:
            session.send(*batch)
    session.connection.socket.settimeout(8)  # below every server timeout
    with pytest.raises(Truncated):
        session.read_until(lambda frame: False)
    assert daemon.client("http2").get("/a.txt").text == "hello"


def test_streams_over_max_concurrent_streams_are_refused(connection):
    session = RawHttp2(connection, window=0)
    announced = dict(struct.iter_unpack(">HI", session.read().payload))
    assert announced[MAX_CONCURRENT_STREAMS] == STREAM_LIMIT
    for stream in get_stream_ids(STREAM_LIMIT + 1):
        session.send(*session.request(stream, "/a.txt"))
    assert session.read_until(Kind.RST_STREAM)[-1] == reset(2 * STREAM_LIMIT + 1,
                                                            Code.REFUSED_STREAM)


def test_browser_may_cancel_all_streams_of_a_page(connection):
    session = RawHttp2(connection, window=0)
    for page in range(5):
        streams = get_stream_ids(500)[100 * page:100 * page + 100]
        session.send(*(session.request(stream, "/large")[0] for stream in streams),
                     *map(reset, streams))
    session.send(*session.request(1001, "/a.txt"), window_update(1001, 5))
    assert session.read_until(Kind.DATA)[-1].payload == b"hello"


@pytest.mark.parametrize("make_final_frame", [
    reset, lambda stream: data(stream, b"more than announced"),
], ids=["client reset", "server reset"])
def test_rst_stream_flood(daemon, connection, make_final_frame):
    session = RawHttp2(connection)
    header_block = PSEUDO_HEADERS + b"\x0f\x0d\x011"  # content-length: 1
    assert_disconnected(daemon, session, [
        [frame for stream in get_stream_ids(20000)
         for frame in (*split_block(stream, header_block, False),
                       make_final_frame(stream))]])


def test_malformed_request_flood(daemon, connection):
    session = RawHttp2(connection)
    with pytest.raises((Truncated, ConnectionError)):
        for first in range(1, 40000, 200):
            session.send(*(split_block(stream, b"\x82", True)[0]
                           for stream in range(first, first + 200, 2)))
            session.synchronize()
    daemon.wait_for_log("too many of its streams are reset")


@pytest.mark.parametrize("payload", [b"", b"\x00\x01a\x01b"], ids=["empty", "headers"])
def test_continuation_flood(daemon, connection, payload):
    continuations = [Frame(Kind.CONTINUATION, 0, 1, payload)] * 50
    assert_disconnected(daemon, RawHttp2(connection),
                        [[Frame(Kind.HEADERS, 0, 1, PSEUDO_HEADERS), *continuations]])


@pytest.mark.parametrize("frame", [Frame(Kind.PING, 0, 0, bytes(8)), settings()],
                         ids=["PING", "SETTINGS"])
def test_control_frame_flood_with_unread_acks(daemon, connection, frame):
    assert_disconnected(daemon, RawHttp2(connection), itertools.repeat([bytes(frame) * 10000], 400))


def make_hpack_bomb(stream, copies):
    """Stream 1 adds a 4 KB entry to the HPACK dynamic table; each later byte references it."""
    entry = b"\x40\x01a\x7f\xa1\x1e" + b"x" * 4000 if stream == 1 else b""
    return split_block(stream, PSEUDO_HEADERS + entry + b"\xbe" * copies, True)


def test_hpack_bomb_resets_its_stream(connection):
    session = RawHttp2(connection)
    session.send(*make_hpack_bomb(1, 100000))
    assert session.read_until(Kind.RST_STREAM)[-1] == reset(1, Code.ENHANCE_YOUR_CALM)
    session.send(*make_hpack_bomb(3, 1))
    assert session.read_until(Kind.HEADERS)[-1].stream == 3


def test_header_memory_is_bounded_per_connection(connection):
    session = RawHttp2(connection, window=0)
    session.send(*(frame for stream in get_stream_ids(STREAM_LIMIT)
                   for frame in make_hpack_bomb(stream, 15)))
    reset_frame = session.read_until(Kind.RST_STREAM)[-1]
    assert reset_frame.code == Code.REFUSED_STREAM and reset_frame.stream > 2 * 100


@pytest.mark.parametrize("increment", [0, 1], ids=["zero window", "one-byte increments"])
def test_stalled_window_resets_its_stream(start, increment):
    daemon = start("[server]\nwrite_timeout = 100ms\n" + INI, files=FILES)
    session = RawHttp2(daemon.connect(), window=0)
    session.send(*session.request(1, "/large"))

    def is_reset():
        session.send(*[window_update(1, increment)] * increment)
        return reset(1, Code.CANCEL) in session.synchronize()

    wait_until(is_reset)
    session.send(*session.request(3, "/a.txt"), window_update(3, 5))
    assert session.read_until(lambda frame: frame.ends_stream)[-1].payload == b"hello"


def test_client_that_never_reads_is_disconnected(start):
    daemon = start("[server]\nwrite_timeout = 100ms\n" + INI, files=FILES)
    session = RawHttp2(daemon.connect(), window=MAX_UINT31)
    session.send(*session.request(1, "/large"))
    wait_until(lambda: scrape_metrics(daemon).sum("requests_aborted_total") == 1)


def test_slow_body_gets_408(start):
    session = RawHttp2(start("[server]\nbody_timeout = 100ms\n" + INI, files=FILES).connect())
    session.send(*session.request(1, "/hash", "POST", last=False))
    assert session.read_until(Kind.HEADERS)[-1].payload[0] == (":status", "408")


@pytest.mark.parametrize("key, initial_frames", [
    ("header_timeout", []),
    ("idle_timeout", split_block(1, PSEUDO_HEADERS, True)),
])
def test_pings_do_not_extend_timeouts(start, key, initial_frames):
    session = RawHttp2(start(f"[server]\n{key} = 200ms\n" + INI, files=FILES).connect())
    session.send(*initial_frames)
    with pytest.raises((Truncated, ConnectionError)):
        wait_until(lambda: session.synchronize() is None, timeout=8)


def test_header_timeout_applies_to_an_incomplete_header_block(start):
    session = RawHttp2(start("[server]\nheader_timeout = 200ms\n" + INI, files=FILES).connect())
    session.send(*session.request(1, "/a.txt"), Frame(Kind.HEADERS, 0, 3, PSEUDO_HEADERS))
    session.read_until(Kind.GOAWAY)
    assert session.connection.read_until_close() == b""


@pytest.mark.fuse
def test_reset_streams_cancel_queued_jobs_and_running_jobs_count_toward_the_limit(temp_directory,
                                                                                  start):
    with SlowDisk(temp_directory) as disk:
        for stream in get_stream_ids(400):
            (disk.backing / str(stream)).mkdir()
        daemon = start(f"[server]\nthreads = 600\n[route /slow]\nfiles = {disk.path}\n" + INI,
                       files=FILES)
        session = RawHttp2(daemon.connect())
        disk.stall()
        for stream in get_stream_ids(400):
            session.send(*session.request(stream, f"/slow/{stream}/a"), reset(stream))
        session.send(*session.request(801, "/a.txt"))
        session.read_until(lambda frame: frame == reset(801, Code.REFUSED_STREAM))
        assert max(scrape_metrics(daemon).values("lane_depth")) == 2 * STREAM_LIMIT
        assert not any(scrape_metrics(daemon).values("lane_depth", state="queued"))
        disk.resume()
        wait_until(lambda: scrape_metrics(daemon).sum("lane_depth") <= 1)  # the scrape's own job
        session.send(*session.request(803, "/a.txt"))
        assert session.read_until(Kind.DATA)[-1].payload == b"hello"
