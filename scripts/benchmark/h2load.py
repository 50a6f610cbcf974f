"""Load from h2load. Unlike wrk it reports the end of its warm-up, so a per-request measurement
excludes the handshakes."""

import re
import subprocess
from dataclasses import dataclass
from typing import IO

from benchmark import processes
from benchmark.client import Request, verify
from benchmark.model import TrialError, Sample, Trial

# What browsers negotiate. A trial fails if the server selects another group or cipher suite.
GROUP, CIPHER_SUITE = "X25519", "TLS_AES_128_GCM_SHA256"


@dataclass(frozen=True)
class H2load:
    request: Request
    connections: int
    streams: int = 1
    http1: bool = False
    warm_up_seconds: float = 0.3

    def __call__(self, trial: Trial) -> Sample:
        body_size = len(verify(trial, self.request))
        command = self._build_command(trial, f"--duration={int(1000 * trial.seconds)}ms",
                                      f"--warm-up-time={int(1000 * self.warm_up_seconds)}ms")
        with processes.run_in_session(command, stdout=subprocess.PIPE) as h2load:
            assert h2load.stdout
            report = _read_until(h2load.stdout, "Main benchmark duration is started")
            with trial.measured_interval():
                initial = processes.get_cpu_seconds(trial.pid)
                report += _read_until(h2load.stdout, "Main benchmark duration is over")
                cpu_time = processes.get_cpu_seconds(trial.pid) - initial
            report += h2load.stdout.read()
        count = self._count_responses(trial, report, body_size)
        return Sample(1e6 * cpu_time / count, count / trial.seconds)

    def measure_per_connection(self, trial: Trial) -> Sample:
        """The cost of a new connection and its one request, at a thousand a second."""
        body_size = len(verify(trial, self.request))
        command = self._build_command(trial, f"--requests={self.connections}", "--rate=5",
                                      "--rate-period=5ms")
        with trial.measured_interval():
            initial = processes.get_cpu_seconds(trial.pid)
            report = subprocess.run(command, stdout=subprocess.PIPE, text=True).stdout
            cpu_time = processes.get_cpu_seconds(trial.pid) - initial
        return Sample(1e6 * cpu_time / self._count_responses(trial, report, body_size))

    def _build_command(self, trial: Trial, *options: str) -> list[str]:
        body = [f"--data={trial.root / self.request.body_file}"] if self.request.body_file else []
        return ["h2load", *options, *body, *(["--h1"] if self.http1 else []),
                f"--header=:method: {self.request.method}",
                f"--clients={self.connections}", f"--max-concurrent-streams={self.streams}",
                f"--groups={GROUP}", f"--tls13-ciphers={CIPHER_SUITE}",
                f"--connect-to=127.0.0.1:{trial.port}",
                f"{'https' if trial.tls else 'http'}://localhost:{trial.port}{self.request.target}"]

    def _count_responses(self, trial: Trial, report: str, body_size: int) -> int:
        """Returns the response count. Fails on any error, or an unexpected protocol or cipher."""
        negotiated = [f"Cipher: {CIPHER_SUITE}", f"Server Temp Key: {GROUP}"] if trial.tls else []
        negotiated += [] if self.http1 else ["Application protocol: h2"]
        for line in negotiated + [" 0 failed, 0 errored, 0 timeout", " 0 3xx, 0 4xx, 0 5xx"]:
            if line not in report:
                raise TrialError(f"h2load did not report '{line.strip()}'")
        count, received = (int(re.findall(pattern, report)[0])
                           for pattern in (r"(\d+) succeeded", r"\((\d+)\) data"))
        # Requests in flight at the end of the warm-up had already received part of their bodies.
        if not count or received < (count - self.connections * self.streams) * body_size:
            raise TrialError(f"{count} responses totaled only {received} bytes")
        return count


def _read_until(output: IO[str], prefix: str) -> str:
    text = ""
    for line in output:
        text += line
        if line.startswith(prefix):
            return text
    raise TrialError(f"h2load exited early: {text.strip()[-200:]}")
