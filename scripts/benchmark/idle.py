"""Connections that send one request, and then stay open and idle."""

import contextlib
import multiprocessing
import select
import socket
import struct
from multiprocessing.connection import Connection
from typing import Iterator

from benchmark.client import Request, connect, receive_until
from benchmark.model import TrialError, Trial

CONNECTIONS_PER_PROCESS = 15000  # within a modest descriptor limit
CONNECTIONS_PER_ADDRESS = 2000  # far below the ephemeral port range, so allocation is fast
REQUEST = Request("/100.bin")
RESET_ON_CLOSE = struct.pack("ii", 1, 0)  # leaves nothing in TIME_WAIT for the next server


@contextlib.contextmanager
def open_idle_connections(trial: Trial, count: int) -> Iterator[None]:
    """Opens `count` connections for the duration of the block. Fails if the server closes any."""
    with contextlib.ExitStack() as stack:
        pipes = []
        for first_index in range(0, count, CONNECTIONS_PER_PROCESS):
            parent_pipe, child_pipe = multiprocessing.Pipe()
            indexes = range(first_index, min(first_index + CONNECTIONS_PER_PROCESS, count))
            child = multiprocessing.get_context("fork").Process(
                target=_maintain_connections, args=(trial, indexes, child_pipe))
            child.start()
            child_pipe.close()
            stack.callback(child.join)
            stack.callback(child.kill)
            pipes.append(parent_pipe)
        _check_child_errors(pipes)
        yield
        for pipe in pipes:
            pipe.send("count closed connections")
        _check_child_errors(pipes)


def _check_child_errors(pipes: list[Connection]) -> None:
    for pipe in pipes:
        if error_message := pipe.recv():
            raise TrialError(error_message)


def _maintain_connections(trial: Trial, indexes: range, pipe: Connection) -> None:
    request, body = REQUEST.encode(trial), REQUEST.read_expected_body(trial)
    connections, hangups = [], select.poll()
    try:
        for index in indexes:
            connection = connect(trial, source=f"127.0.1.{1 + index // CONNECTIONS_PER_ADDRESS}")
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, RESET_ON_CLOSE)
            connection.sendall(request)
            receive_until(connection, body)
            connections.append(connection)
            hangups.register(connection, select.POLLRDHUP)
    except (OSError, TrialError) as error:
        pipe.send(f"after {len(connections)} idle connections: {error}")
        return
    pipe.send("")
    pipe.recv()
    closed_count = len(hangups.poll(0))
    pipe.send(f"{closed_count} idle connections were closed" if closed_count else "")
