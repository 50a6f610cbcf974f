"""Allocates ports that no other process binds before the test listens on them."""

import random
import socket
from pathlib import Path

FIRST_EPHEMERAL_PORT = int(Path("/proc/sys/net/ipv4/ip_local_port_range").read_text().split()[0])
CANDIDATES = range(min(10000, FIRST_EPHEMERAL_PORT // 2), FIRST_EPHEMERAL_PORT)

_reservations = []
_random = random.SystemRandom()


def find_free_port():
    """Returns a port below the ephemeral range, reserved against other test runs until exit."""
    for port in _random.sample(CANDIDATES, 200):
        reservation = socket.socket(socket.AF_UNIX)
        try:
            reservation.bind(f"\0reactord-test-port-{port}")
            with socket.socket() as probe:
                probe.bind(("", port))
        except OSError:
            reservation.close()
            continue
        _reservations.append(reservation)
        return port
    raise RuntimeError(f"no free port in {CANDIDATES}")


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
