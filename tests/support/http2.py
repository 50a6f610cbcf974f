"""HTTP/2 behind the client interface. Requests that overlap share one connection."""

import collections
import contextlib
import select

from support import raw_http2
from support.raw_http2 import ACK, DEFAULT_WINDOW, FRAME_SIZE, Code, Frame, Kind, RawHttp2
from support.response import Headers, Response, Truncated

WINDOW = 1 << 20


class Stream:
    def __init__(self, stream_id):
        self.id = stream_id
        self.window = DEFAULT_WINDOW
        self.frames = collections.deque()
        self.is_closed = False  # END_STREAM or RST_STREAM was received


class Session:
    def __init__(self, connection):
        self.raw_http2 = RawHttp2(connection, WINDOW)
        self.is_usable = True
        self._window = DEFAULT_WINDOW
        self._streams = {}

    def exchange(self, method, request_headers, body, trailers):
        stream = Stream(2 * len(self._streams) + 1)
        self._streams[stream.id] = stream
        self._send(*self.raw_http2.encode_headers(stream.id, request_headers, last=body is None))
        if body is not None:
            self._send_body(stream, body, trailers)
        interim_statuses = (":status", "100"), (":status", "103")
        while (headers_frame := self._read_stream_frame(stream)).payload[0] in interim_statuses:
            pass
        (name, status), *pairs = headers_frame.payload
        assert name == ":status" and all(name == name.lower() for name, _ in pairs), headers_frame
        headers = Headers(pairs)
        assert not {"connection", "keep-alive", "transfer-encoding", "upgrade"} & set(dict(pairs))
        has_body = method != "HEAD" and status not in ("204", "304")
        length = headers.get("content-length") if has_body else 0
        return Response(int(status), headers, self._iterate_body(stream, headers_frame, length))

    def read_pending_frames(self):
        """Processes the frames that have arrived, which may include GOAWAY."""
        poller = select.poll()
        poller.register(self.raw_http2.connection.socket, select.POLLIN)
        with contextlib.suppress(Truncated):
            while self.is_usable and poller.poll(0):
                self._process_frame()

    def _send(self, *outgoing):
        # Frames that the server sent before it closed are still readable.
        with contextlib.suppress(*self.raw_http2.connection.DISCONNECT_ERRORS):
            self.raw_http2.send(*outgoing)

    def _send_body(self, stream, body, trailers):
        for fragment in body:
            remaining = memoryview(fragment)
            while remaining and not stream.is_closed:
                send_size = min(stream.window, self._window, len(remaining), 16 * FRAME_SIZE)
                if send_size == 0:
                    self._process_frame()
                    continue
                part, remaining = remaining[:send_size], remaining[send_size:]
                self._send(*(raw_http2.data(stream.id, part[start:start + FRAME_SIZE])
                             for start in range(0, send_size, FRAME_SIZE)))
                stream.window -= send_size
                self._window -= send_size
            if stream.is_closed:
                self._send(raw_http2.reset(stream.id))
                return
        if trailers:
            self._send(*self.raw_http2.encode_headers(stream.id, trailers))
        else:
            self._send(raw_http2.data(stream.id, b"", last=True))

    def _process_frame(self):
        try:
            frame = self.raw_http2.read()
        except Truncated:
            self.is_usable = False
            raise
        if frame.kind in (Kind.SETTINGS, Kind.PING) and not frame.flags & ACK:
            self._send(Frame(frame.kind, ACK, 0, frame.payload if frame.kind == Kind.PING else b""))
        elif frame.kind == Kind.GOAWAY:
            self.is_usable = False
        elif frame.kind == Kind.WINDOW_UPDATE and frame.stream == 0:
            self._window += frame.number
        elif frame.kind == Kind.WINDOW_UPDATE:
            self._streams[frame.stream].window += frame.number
        elif frame.stream:
            self._streams[frame.stream].frames.append(frame)
            self._streams[
                frame.stream].is_closed |= frame.ends_stream or frame.kind == Kind.RST_STREAM

    def _read_stream_frame(self, stream):
        while not stream.frames:
            self._process_frame()
        frame = stream.frames.popleft()
        if frame.kind == Kind.RST_STREAM:
            raise Truncated(f"the stream was reset with {Code(frame.number).name}")
        return frame

    def _iterate_body(self, stream, frame, length):
        total = credited = 0
        while not frame.ends_stream:
            frame = self._read_stream_frame(stream)
            if frame.kind == Kind.HEADERS:
                assert frame.ends_stream, f"trailers without END_STREAM: {frame}"
                break
            total += len(frame.payload)
            if total - credited >= WINDOW // 2:
                self._send(raw_http2.window_update(stream.id, total - credited),
                           raw_http2.window_update(0, total - credited))
                credited = total
            if frame.payload:
                yield frame.payload
        assert length is None or total == int(
            length), f"{total} body bytes, but content-length is {length}"
