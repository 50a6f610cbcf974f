"""A backend that has responded or failed, and does not read the request body, is reset at once."""

import select

import pytest

from support.backend import Listener, send_until_stalled
from support.waiting import TIMEOUT_SECONDS

BODY_SIZE = 80 << 20


@pytest.mark.parametrize("response, status", [
    ("HTTP/1.1 401 X\r\nContent-Length: 0\r\n\r\n", 401), ("malformed\r\n\r\n", 502)])
def test_backend_is_reset_without_waiting_for_write_timeout(start, response, status):
    with Listener() as listener:
        daemon = start(f"[server]\nwrite_timeout = 1h\n[route /]\nproxy = {listener}")
        with daemon.connect() as connection:
            connection.send(f"PUT / HTTP/1.1\r\nHost: a\r\nContent-Length: {BODY_SIZE}\r\n\r\n")
            peer = listener.accept()
            send_until_stalled(connection, BODY_SIZE)
            peer.send(response)
            assert connection.read_response().status == status
        poller = select.poll()
        poller.register(peer.socket, select.POLLERR)
        assert poller.poll(1000 * TIMEOUT_SECONDS), "the backend connection is still open"
        daemon.stop()
