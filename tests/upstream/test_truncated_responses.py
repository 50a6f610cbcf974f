"""The client receives every byte that a backend sent before it failed, and then an abort."""

import fcntl
import random
import ssl
import struct
import termios

import pytest

from support.backend import Backend, reset
from support.certificates import get_root_ca, get_localhost_certificate
from support.response import Truncated
from support.waiting import wait_until

BODY = random.Random(23).randbytes(2_000_000)
CHUNK = b"Transfer-Encoding: chunked\r\n\r\n%x\r\n%s\r\n" % (len(BODY), BODY)


def close(peer):
    """Over TLS, this sends no close_notify."""
    peer.close()


def reset_after_delivery(peer):
    """A reset discards the sender's own queue, so this waits until that is empty."""
    wait_until(lambda: fcntl.ioctl(peer.socket, termios.TIOCOUTQ, bytes(4)) == struct.pack("i", 0))
    reset(peer)


FAILURES = {
    "close-delimited, no close_notify": ("https", b"\r\n" + BODY, close),
    "close-delimited, TLS, reset": ("https", b"\r\n" + BODY, reset_after_delivery),
    "close-delimited, reset": ("http", b"\r\n" + BODY, reset_after_delivery),
    "length, close": ("http", b"Content-Length: 3000000\r\n\r\n" + BODY, close),
    "length, reset": ("http", b"Content-Length: 3000000\r\n\r\n" + BODY, reset_after_delivery),
    "chunked, no close_notify": ("https", CHUNK, close),
    "chunked, malformed size": ("http", CHUNK + b"z\r\n", close),
}


@pytest.fixture(scope="module")
def backends():
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(get_localhost_certificate().cert, get_localhost_certificate().key)
    with Backend() as plain, Backend(tls=context) as secure:
        yield {"http": plain, "https": secure}


@pytest.fixture(scope="module")
def daemon(backends, start_for_module):
    return start_for_module(f"""
        [route /http]
        proxy = {backends["http"]}
        [route /https]
        proxy = https://{backends["https"]}
        backend_ca = {get_root_ca().cert}
        """)


@pytest.mark.parametrize("name", FAILURES)
def test_received_bytes_precede_the_abort(client, backends, name):
    scheme, remainder, disconnect = FAILURES[name]

    def send_and_disconnect(peer, _):
        peer.send(b"HTTP/1.1 200 OK\r\n" + remainder)
        disconnect(peer)
    path, _ = backends[scheme].add_handler(send_and_disconnect, f"/{scheme}")
    received = bytearray()
    with pytest.raises(Truncated):
        for fragment in client.get(path, stream=True).fragments:
            received += fragment
    assert len(received) == len(BODY) and received == BODY
