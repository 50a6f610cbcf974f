"""Load from wrk, and the default measurement: server CPU time per request."""

import contextlib
import os
import signal
import statistics
import subprocess
import time
from dataclasses import dataclass
from typing import Callable, Iterator, Optional, Sequence, Union

from benchmark import processes
from benchmark.client import TIMEOUT_SECONDS, Request, verify
from benchmark.model import PACKAGE_DIRECTORY, TrialError, Sample, Trial


@dataclass
class Totals:
    requests: int = 0
    bytes: int = 0
    rate: float = 0
    p99_ms: Optional[float] = None


@dataclass(frozen=True)
class Wrk:
    """A measurement. Of several requests, each connection selects one at random every time."""

    requests: Union[Request, Callable[[Trial], Sequence[Request]]]
    connections: int = 256
    depth: int = 1
    warm_up_seconds: float = 0.15  # with several requests, each is sent once instead
    verified_count: int = 25  # with several requests, the number of responses that are validated
    duration_factor: float = 1  # for a load that takes longer to reach a steady state

    def __call__(self, trial: Trial) -> Sample:
        self.verify(trial)
        if len(self.get_requests(trial)) > 1:
            self.run(trial, sequential=True)
        else:
            Wrk(self.requests, min(self.connections, 256),
                self.depth).run(trial, self.warm_up_seconds)
        return self.measure_cpu_time(trial)

    def measure_cpu_time(self, trial: Trial, sequential: bool = False) -> Sample:
        with trial.measured_interval():
            initial = processes.get_cpu_seconds(trial.pid)
            totals = self.run(trial, trial.seconds * self.duration_factor, sequential)
            cpu_time = processes.get_cpu_seconds(trial.pid) - initial
        body_size = self.verify(trial)
        if not totals.requests or totals.bytes < totals.requests * body_size:
            raise TrialError(f"{totals.requests} responses totaled only {totals.bytes} bytes")
        return Sample(1e6 * cpu_time / totals.requests, totals.rate, totals.p99_ms)

    def get_requests(self, trial: Trial) -> Sequence[Request]:
        return [self.requests] if isinstance(self.requests, Request) else self.requests(trial)

    def verify(self, trial: Trial) -> float:
        """Validates a subset of the responses, and returns a lower bound of the mean body size."""
        requests = self.get_requests(trial)
        subset = requests[::max(1, len(requests) // self.verified_count)]
        return statistics.median_low(len(verify(trial, request)) for request in subset)

    def run(self, trial: Trial, seconds: float = 0, sequential: bool = False) -> Totals:
        with self.generate_load(trial, sequential) as totals:
            time.sleep(0 if sequential else seconds)
        return totals

    @contextlib.contextmanager
    def generate_load(self, trial: Trial, sequential: bool = False,
                      low_priority: bool = False) -> Iterator[Totals]:
        """Runs wrk during the block, then fills in the totals. With `sequential`, each request is
        sent once before the block starts. With `low_priority`, wrk runs as SCHED_IDLE."""
        command = ["chrt", "--idle", "0"] if low_priority else []
        command += self._build_command(trial, sequential)
        totals = Totals()
        # Unlike a server it stays in our session, since autogroup applies priorities per session.
        with subprocess.Popen(command, text=True, stdout=subprocess.PIPE,
                              stderr=subprocess.STDOUT) as wrk:
            try:
                _read_fields_after(wrk, "finished" if sequential else "started")
                yield totals
                wrk.send_signal(signal.SIGINT)
                self._fill_totals(totals, trial, *map(int, _read_fields_after(wrk, "totals")))
            finally:
                wrk.kill()

    def _build_command(self, trial: Trial, sequential: bool) -> list[str]:
        requests = self.get_requests(trial)
        headers_path = trial.temporary_directory / "request-headers"
        headers_path.write_bytes(b"".join(request.encode_headers(trial) for request in requests))
        body = trial.root / requests[0].body_file if requests[0].body_file else os.devnull
        return ["wrk", "--threads=1", f"--connections={self.connections}",
                f"--duration={int(trial.seconds * self.duration_factor) + 4 * TIMEOUT_SECONDS}",
                f"--timeout={TIMEOUT_SECONDS}", f"--script={PACKAGE_DIRECTORY / 'requests.lua'}",
                f"{'https' if trial.tls else 'http'}://127.0.0.1:{trial.port}", "--",
                str(headers_path), str(body), str(self.depth),
                "sequential" if sequential else "random"]

    def _fill_totals(self, totals: Totals, trial: Trial, *counts: int) -> None:
        totals.requests, totals.bytes, microseconds, p99, status_errors, socket_errors = counts
        totals.rate = 1e6 * totals.requests / microseconds
        if self.depth == 1:  # wrk's percentiles are wrong for a pipeline, and often zero
            totals.p99_ms = p99 / 1e3
        expects_errors = min(self.get_requests(trial)[0].statuses) >= 400
        if socket_errors or status_errors != (totals.requests if expects_errors else 0):
            raise TrialError(f"wrk: {socket_errors} socket errors, {status_errors} error statuses")


def _read_fields_after(wrk: "subprocess.Popen[str]", prefix: str) -> list[str]:
    assert wrk.stdout
    line = ""
    for line in wrk.stdout:
        if line.startswith(prefix):
            return line.split()[1:]
    raise TrialError(f"wrk exited early: {line.strip()}")
