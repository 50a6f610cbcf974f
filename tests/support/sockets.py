"""Kernel state of a loopback connection to the daemon."""

import fcntl
import socket
import struct
import termios

from support.waiting import wait_until

NETLINK_SOCK_DIAG, SOCK_DIAG_BY_FAMILY = 4, 20


def get_unread_byte_count(connection):
    """Returns the byte count sent on an IPv4 `connection` that the peer has not read. See
    sock_diag(7)."""
    unsent = struct.unpack("i", fcntl.ioctl(connection, termios.TIOCOUTQ, b"    "))[0]
    (host, port), (peer_host, peer_port) = connection.getsockname(), connection.getpeername()
    identity = struct.pack("!HH16s16sIq", peer_port, port, socket.inet_aton(peer_host),
                           socket.inet_aton(host), 0, -1)
    query = struct.pack("BBxxi", socket.AF_INET, socket.IPPROTO_TCP, -1) + identity
    with socket.socket(socket.AF_NETLINK, socket.SOCK_DGRAM, NETLINK_SOCK_DIAG) as kernel:
        kernel.send(struct.pack("IHH8x", 16 + len(query), SOCK_DIAG_BY_FAMILY, 1) + query)
        response = kernel.recv(4096)
    assert struct.unpack_from("H", response, 4)[0] == SOCK_DIAG_BY_FAMILY, "no such socket"
    unread = struct.unpack_from("I", response, 72)[0]
    return unread or unsent


def wait_until_read(connection):
    """Waits until the daemon has read all data, so that the next send arrives in a separate
    read."""
    wait_until(lambda: get_unread_byte_count(connection) == 0, "the daemon to read")
