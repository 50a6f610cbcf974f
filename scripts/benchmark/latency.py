"""The latency of a cached file while the server is under another load."""

import socket
import struct
import time
from dataclasses import dataclass

from benchmark.client import Request, connect, receive_until, verify
from benchmark.model import Sample, Trial
from benchmark.wrk import Wrk

INTERVAL_SECONDS = 0.001
RAMP_UP_SECONDS = 0.3
SO_TIMESTAMPNS = 35
HOT_REQUEST = Request("/1k.bin")


@dataclass(frozen=True)
class HotFileLatency:
    """A measurement: the hot file's p99 in ms, and the rate of the other load."""

    load: Wrk

    def __call__(self, trial: Trial) -> Sample:
        body = verify(trial, HOT_REQUEST)
        self.load.verify(trial)
        with self.load.generate_load(trial, low_priority=True) as totals:
            time.sleep(RAMP_UP_SECONDS)
            with trial.measured_interval():
                latencies = sorted(_sample_latencies(trial, body, 4 * trial.seconds))
        return Sample(1e3 * latencies[len(latencies) * 99 // 100], totals.rate)


def _get_arrival_time(connection: socket.socket) -> float:
    """The kernel's receive timestamp: the other load can delay this process by milliseconds."""
    _, timestamps, _, _ = connection.recvmsg(1, 64, socket.MSG_PEEK)
    if not timestamps:  # the kernel enables timestamps asynchronously
        return time.time()
    seconds, nanoseconds = struct.unpack("ll", timestamps[0][2])
    return float(seconds + nanoseconds / 1e9)


def _sample_latencies(trial: Trial, body: bytes, seconds: float) -> list[float]:
    """Sends one request per INTERVAL_SECONDS. A response pending at the end arrives at the end."""
    request, latencies = HOT_REQUEST.encode(trial), []
    end = time.time() + seconds
    with connect(trial) as connection:
        connection.setsockopt(socket.SOL_SOCKET, SO_TIMESTAMPNS, 1)
        while (send_time := time.time()) < end:
            connection.settimeout(end - send_time)
            connection.sendall(request)
            try:
                latency = _get_arrival_time(connection) - send_time
                receive_until(connection, body)
            except TimeoutError:
                latency, end = time.time() - send_time, 0
            # A stall also delays the requests that were due during it.
            latencies += [latency - missed * INTERVAL_SECONDS
                          for missed in range(int(latency / INTERVAL_SECONDS) + 1)]
            time.sleep(max(0, INTERVAL_SECONDS - latency))
    return latencies
