"""The memory usage of slow downloads of distinct files."""

import contextlib
import socket
import time
from pathlib import Path

from benchmark import processes
from benchmark.client import Request
from benchmark.fixtures import KIB, MIB
from benchmark.idle import RESET_ON_CLOSE
from benchmark.model import TrialError, Row, Sample, Trial
from benchmark.servers import nginx, reactord

CLIENT_COUNT = 2000
ROUND_COUNT = 4
READ_SIZE = 16 * KIB


def create_sparse_files(directory: Path) -> None:
    for index in range(CLIENT_COUNT):
        with open(directory / f"{index}.bin", "wb") as file:
            file.truncate(10 * MIB)


def start_download(trial: Trial, index: int) -> socket.socket:
    """A small MSS keeps the kernel's buffers, which loopback would make megabytes, as on a WAN."""
    connection = socket.socket()
    connection.settimeout(30)
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG, 1400)
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, READ_SIZE)
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, RESET_ON_CLOSE)
    connection.connect(("127.0.0.1", trial.port))
    connection.sendall(Request(f"/{index}.bin").encode(trial))
    return connection


def read_block(connection: socket.socket) -> bytes:
    block = b""
    while len(block) < READ_SIZE:
        if not (fragment := connection.recv(READ_SIZE - len(block))):
            raise TrialError("the server closed a slow download")
        block += fragment
    return block


def measure_memory(trial: Trial) -> Sample:
    with contextlib.ExitStack() as stack:
        connections = [stack.enter_context(start_download(trial, index))
                       for index in range(CLIENT_COUNT)]
        if not all(read_block(connection).startswith(b"HTTP/1.1 200")
                   for connection in connections):
            raise TrialError("a slow download returned a status other than 200")
        peak_bytes = 0
        for _ in range(ROUND_COUNT):
            time.sleep(trial.seconds)
            if any(read_block(connection) != bytes(READ_SIZE) for connection in connections):
                raise TrialError("a slow download returned unexpected bytes")
            peak_bytes = max(peak_bytes, processes.get_memory_bytes(trial.pid))
    return Sample(peak_bytes / 1e6)


ORDER = 41
ROWS = [
    Row("slow-downloads", "memory with 2,000 slow downloads of distinct 10 MiB files",
        measure_memory, [reactord, nginx], create_sparse_files, unit="MB", capacity=2500),
]
