# mypy: disable-error-code="import"
"""Runs randomly selected scenarios of tests/support/scenarios.py over one protocol."""

import random
import time
from typing import Any

from support import scenarios
from support.client import PROTOCOLS
from support.raw_connection import RawConnection, open_socket
from support.response import Truncated
from support.tls import get_shared_context

from soak_test.server import PROXY_PREFIXES, Server

MAX_IDLE_SECONDS = 0.3  # a draining worker may close a connection that is idle for 1 s
MAX_REPETITIONS = 3     # of a prepared scenario; repetitions are served from the cache
PROXY_PROBABILITY = 0.4
RECONNECT_PROBABILITY = 1 / 30


class SoakClient:
    """Implements the client interface that the scenarios require."""

    def __init__(self, server: Server, protocol: str) -> None:
        self.server = server
        self._weights = {prepare: options.weight for prepare, options in scenarios.CATALOGUE.items()
                         if protocol in options.protocols}
        self._local_ports: list[int] = []
        self._tcp_connections: list[Any] = []
        self._target_prefix = ""
        self._connect_time = self._request_time = time.monotonic()
        self.http = PROTOCOLS[protocol](server.daemon)
        self._send_request = self.http.request
        self.http.request, self.http.open_connection = self._request, self._open_http_connection

    def _open_socket(self, port: int) -> Any:
        tcp_socket = open_socket(port)
        self._local_ports.append(tcp_socket.getsockname()[1])
        return tcp_socket

    def _open_http_connection(self) -> Any:
        tcp_socket = self._open_socket(self.http.port)
        if self.http.scheme == "https":
            tcp_socket = get_shared_context(self.http.alpn).wrap_socket(
                tcp_socket, server_hostname="localhost", suppress_ragged_eofs=False)
        return RawConnection(tcp_socket)

    def _request(self, method: str, target: str, *arguments: Any, **options: Any) -> Any:
        if time.monotonic() - self._request_time > MAX_IDLE_SECONDS:
            self.http.close()
        self._request_time = time.monotonic()
        return self._send_request(method, self._target_prefix + target, *arguments, **options)

    def connect_tcp(self, section: str) -> Any:
        connection = RawConnection(self._open_socket(self.server.daemon.ports[section]))
        self._tcp_connections.append(connection)
        return connection

    def disconnect(self) -> None:
        self.http.close()
        self._local_ports.clear()
        self._connect_time = time.monotonic()

    def run_random_scenario(self) -> bool:
        """Returns False if a killed worker dropped the connection. Raises on any other failure."""
        [prepare] = random.choices(list(self._weights), list(self._weights.values()))
        is_proxied = prepare not in scenarios.PROXIED and random.random() < PROXY_PROBABILITY
        self._target_prefix = random.choice(PROXY_PREFIXES) if is_proxied else ""
        site = (self.server.origin if is_proxied else self.server).site
        try:
            run = prepare(site)
            for _ in range(random.randint(1, MAX_REPETITIONS)):
                run(self)
        except (Truncated, OSError, scenarios.ShortResponse):
            if not self.server.has_dropped_connection(self._local_ports, self._connect_time):
                raise
            self.disconnect()
            return False
        finally:
            site.remove_reserved_paths()
            while self._tcp_connections:
                self._tcp_connections.pop().close()
        if random.random() < RECONNECT_PROBABILITY:
            self.disconnect()
        return True
