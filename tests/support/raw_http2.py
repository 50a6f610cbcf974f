"""A raw HTTP/2 connection that sends frames verbatim, valid or not."""

import collections
import enum
import struct

import hpack

PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
FRAME_SIZE = 16384
DEFAULT_WINDOW = 65535
MAX_UINT31 = 2**31 - 1  # the largest stream id or window
END_STREAM = ACK = 1
END_HEADERS = 4
MAX_CONCURRENT_STREAMS, INITIAL_WINDOW_SIZE = 3, 4

Kind = enum.IntEnum("Kind", "DATA HEADERS PRIORITY RST_STREAM SETTINGS PUSH_PROMISE PING GOAWAY "
                    "WINDOW_UPDATE CONTINUATION", start=0)
Code = enum.IntEnum("Code", "NO_ERROR PROTOCOL_ERROR INTERNAL_ERROR FLOW_CONTROL_ERROR "
                    "SETTINGS_TIMEOUT STREAM_CLOSED FRAME_SIZE_ERROR REFUSED_STREAM CANCEL "
                    "COMPRESSION_ERROR CONNECT_ERROR ENHANCE_YOUR_CALM", start=0)


class Frame(collections.namedtuple("Frame", "kind flags stream payload")):
    """The payload of a received HEADERS frame is its decoded (name, value) pairs."""

    def __bytes__(self):
        return (len(self.payload).to_bytes(3, "big")
                + struct.pack(">BBI", self.kind, self.flags, self.stream) + self.payload)

    @property
    def number(self):
        """The first 32 bits of the payload: an error code, an increment or a last stream id."""
        return int.from_bytes(self.payload[:4], "big")

    @property
    def code(self):
        return Code(self.payload[7 if self.kind == Kind.GOAWAY else 3])

    @property
    def ends_stream(self):
        return self.kind in (Kind.DATA, Kind.HEADERS) and bool(self.flags & END_STREAM)


def settings(window=None):
    return Frame(Kind.SETTINGS, 0, 0,
                 b"" if window is None else struct.pack(">HI", INITIAL_WINDOW_SIZE, window))


def window_update(stream, increment):
    return Frame(Kind.WINDOW_UPDATE, 0, stream, struct.pack(">I", increment))


def reset(stream, code=Code.CANCEL):
    return Frame(Kind.RST_STREAM, 0, stream, struct.pack(">I", code))


def data(stream, payload, last=False):
    return Frame(Kind.DATA, END_STREAM if last else 0, stream, payload)


def split_block(stream, block, last):
    parts = [block[start:start + FRAME_SIZE] for start in range(0, len(block), FRAME_SIZE)]
    frames = [Frame(Kind.CONTINUATION, 0, stream, part) for part in parts]
    frames[0] = frames[0]._replace(kind=Kind.HEADERS, flags=END_STREAM if last else 0)
    frames[-1] = frames[-1]._replace(flags=frames[-1].flags | END_HEADERS)
    return frames


class RawHttp2:
    def __init__(self, connection, window=DEFAULT_WINDOW, send_preface=True):
        """`window` is the initial stream window. The connection window is set to the maximum."""
        self.connection = connection
        self._encoder = hpack.Encoder()
        self._decoder = hpack.Decoder(max_header_list_size=1 << 20)
        if send_preface:
            self.send(PREFACE, settings(window), window_update(0, MAX_UINT31 - DEFAULT_WINDOW))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.connection.close()

    def send(self, *frames):
        self.connection.send(b"".join(map(bytes, frames)))

    def encode_headers(self, stream, pairs, last=True):
        """Returns the frames for `pairs`. HPACK is stateful, so send them in encoding order."""
        return split_block(stream, self._encoder.encode(pairs, huffman=False), last)

    def request(self, stream, path="/", method="GET", headers=(), last=True):
        pseudo_headers = [(":method", method), (":scheme", "http"), (":authority", "localhost"),
                          (":path", path)]
        return self.encode_headers(stream, pseudo_headers + list(headers), last)

    def _read_frame(self):
        header = self.connection.read(9)
        kind, flags, stream = struct.unpack(">BBI", header[3:])
        return Frame(Kind(kind), flags, stream,
                     self.connection.read(int.from_bytes(header[:3], "big")))

    def read(self):
        """Returns the next frame. Raises Truncated at end of stream."""
        frame = part = self._read_frame()
        if frame.kind != Kind.HEADERS:
            return frame
        block = frame.payload
        while not part.flags & END_HEADERS:
            part = self._read_frame()
            block += part.payload
        pairs = self._decoder.decode(block, raw=True)
        return frame._replace(payload=[(name.decode(), value.decode("latin-1"))
                                       for name, value in pairs])

    def read_until(self, condition):
        """Returns the frames through the first that matches `condition`, a predicate or a Kind."""
        frames = [self.read()]
        while not (frames[-1].kind == condition if isinstance(condition, Kind)
                   else condition(frames[-1])):
            frames.append(self.read())
        return frames

    def synchronize(self):
        """Returns the frames received during two PING round trips. The first ACK may overtake
        responses that were already pending."""
        frames = []
        for _ in range(2):
            self.send(Frame(Kind.PING, 0, 0, b"syncping"))
            frames += self.read_until(lambda frame: frame.payload == b"syncping")[:-1]
        return frames
