"""The frame errors of RFC 9113, section 6. Stream 1 is open in every test, and stream 3 is idle."""

import struct

import pytest

from support.raw_http2 import (ACK, END_HEADERS, FRAME_SIZE, MAX_UINT31, Code, Frame, Kind,
                               RawHttp2, data, reset, window_update)

PADDED, HAS_PRIORITY = 8, 32
PRIORITY = b"\0\0\0\0\x10"
HEADER_BLOCK = b"\x82\x86\x84\x01\x01x"  # GET http://x/


def build_setting(identifier, value):
    return Frame(Kind.SETTINGS, 0, 0, struct.pack(">HI", identifier, value))


CONNECTION_ERRORS = {
    Code.PROTOCOL_ERROR: {
        "DATA on stream 0": [data(0, b"x")],
        "DATA on an idle stream": [data(3, b"x")],
        "DATA with excess padding": [Frame(Kind.DATA, PADDED, 1, b"\2x")],
        "HEADERS on stream 0": [Frame(Kind.HEADERS, END_HEADERS, 0, HEADER_BLOCK)],
        "HEADERS on an even stream": [Frame(Kind.HEADERS, END_HEADERS, 2, HEADER_BLOCK)],
        "HEADERS with excess padding": [
            Frame(Kind.HEADERS, END_HEADERS | PADDED, 3, b"\7" + HEADER_BLOCK)],
        "PRIORITY on stream 0": [Frame(Kind.PRIORITY, 0, 0, b"\0\0\0\1\x10")],
        "PRIORITY inside a header block": [Frame(Kind.HEADERS, 0, 3, HEADER_BLOCK),
                                           Frame(Kind.PRIORITY, 0, 3, PRIORITY)],
        "RST_STREAM on stream 0": [reset(0)],
        "RST_STREAM on an idle stream": [reset(3)],
        "SETTINGS on a stream": [Frame(Kind.SETTINGS, 0, 1, b"")],
        "ENABLE_PUSH of 2": [build_setting(2, 2)],
        "MAX_FRAME_SIZE too small": [build_setting(5, FRAME_SIZE - 1)],
        "MAX_FRAME_SIZE too large": [build_setting(5, 1 << 24)],
        "PUSH_PROMISE": [Frame(Kind.PUSH_PROMISE, END_HEADERS, 1, b"\0\0\0\2" + HEADER_BLOCK)],
        "PING on a stream": [Frame(Kind.PING, 0, 1, bytes(8))],
        "GOAWAY on a stream": [Frame(Kind.GOAWAY, 0, 1, bytes(8))],
        "WINDOW_UPDATE of 0": [window_update(0, 0)],
        "WINDOW_UPDATE on an idle stream": [window_update(3, 1)],
        "CONTINUATION on stream 0": [Frame(Kind.HEADERS, 0, 3, HEADER_BLOCK),
                                     Frame(Kind.CONTINUATION, END_HEADERS, 0, b"")],
        "CONTINUATION without HEADERS": [Frame(Kind.CONTINUATION, END_HEADERS, 1, b"")],
    },
    Code.FRAME_SIZE_ERROR: {
        "HEADERS too large": [Frame(Kind.HEADERS, END_HEADERS, 3, bytes(FRAME_SIZE + 1))],
        "HEADERS too short": [Frame(Kind.HEADERS, END_HEADERS | HAS_PRIORITY, 3, bytes(4))],
        "RST_STREAM of 3 bytes": [Frame(Kind.RST_STREAM, 0, 1, bytes(3))],
        "SETTINGS of 5 bytes": [Frame(Kind.SETTINGS, 0, 0, bytes(5))],
        "SETTINGS ACK with a payload": [Frame(Kind.SETTINGS, ACK, 0, bytes(6))],
        "PING of 7 bytes": [Frame(Kind.PING, 0, 0, bytes(7))],
        "GOAWAY of 7 bytes": [Frame(Kind.GOAWAY, 0, 0, bytes(7))],
        "WINDOW_UPDATE of 3 bytes": [Frame(Kind.WINDOW_UPDATE, 0, 0, bytes(3))],
    },
    Code.FLOW_CONTROL_ERROR: {
        "INITIAL_WINDOW_SIZE too large": [build_setting(4, MAX_UINT31 + 1)],
        "INITIAL_WINDOW_SIZE overflows a window": [window_update(1, 1),
                                                   build_setting(4, MAX_UINT31)],
        "connection window overflow": [window_update(0, MAX_UINT31)],
    },
}

# Section 5.4.1 allows a connection error in place of any of these.
STREAM_ERRORS = {
    Code.PROTOCOL_ERROR: {"WINDOW_UPDATE of 0": [window_update(1, 0)]},
    Code.FRAME_SIZE_ERROR: {"PRIORITY of 4 bytes": [Frame(Kind.PRIORITY, 0, 1, bytes(4))],
                            "DATA too large": [data(1, bytes(FRAME_SIZE + 1))]},
    Code.FLOW_CONTROL_ERROR: {"stream window overflow": [window_update(1, MAX_UINT31)]},
    Code.STREAM_CLOSED: {"DATA after END_STREAM": [data(1, b"", last=True), data(1, b"x")]},
}


def list_cases(errors):
    return [pytest.param(frames, code, id=name)
            for code, cases in errors.items() for name, frames in cases.items()]


@pytest.fixture(scope="module")
def daemon(start_for_module):
    return start_for_module("[route /]\napi = hash")


@pytest.fixture
def session(connection):
    session = RawHttp2(connection)
    session.send(*session.request(1, "/", "POST", last=False))
    session.synchronize()
    return session


def read_error(session):
    return session.read_until(lambda frame: frame.kind in (Kind.GOAWAY, Kind.RST_STREAM))[-1]


@pytest.mark.parametrize("frames, code", list_cases(CONNECTION_ERRORS))
def test_connection_error(session, frames, code):
    session.send(*frames)
    error = read_error(session)
    assert (error.kind, error.code) == (Kind.GOAWAY, code)
    assert session.connection.read_until_close() == b""


@pytest.mark.parametrize("frames, code", list_cases(STREAM_ERRORS))
def test_stream_error(session, frames, code):
    session.send(*frames)
    assert read_error(session).code == code


def test_valid_priority_frames_and_unknown_frames_are_ignored(session):
    session.send(Frame(Kind.PRIORITY, 0, 1, PRIORITY), Frame(Kind.PRIORITY, 0, 9, PRIORITY),
                 Frame(0xfa, 0, 0, b"x"), build_setting(0xfa, 1), data(1, b"", last=True))
    assert session.read_until(Kind.HEADERS)[-1].payload[0] == (":status", "200")
