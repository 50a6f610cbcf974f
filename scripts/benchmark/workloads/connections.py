"""The overhead of idle connections."""

from benchmark import processes
from benchmark.workloads.static import SMALL
from benchmark.fixtures import create_sized_files
from benchmark.idle import open_idle_connections
from benchmark.model import Goal, Row, Sample, Trial
from benchmark.servers import FILE_SERVERS, nginx, reactord
from benchmark.wrk import Wrk


def get_memory_with_idle(trial: Trial, count: int) -> int:
    with open_idle_connections(trial, count):
        return processes.get_memory_bytes(trial.pid)


def measure_idle_memory(trial: Trial) -> Sample:
    return Sample(get_memory_with_idle(trial, 6000) / 1e6)


def measure_memory_per_connection(trial: Trial) -> Sample:
    with open_idle_connections(trial, 1000):
        initial = processes.get_memory_bytes(trial.pid)
        return Sample((get_memory_with_idle(trial, 5000) - initial) / 5000)


def measure_relative_throughput(trial: Trial) -> Sample:
    baseline = Wrk(SMALL)(trial)
    with open_idle_connections(trial, 100_000):
        with_idle = Wrk(SMALL)(trial)
    assert baseline.rate and with_idle.rate
    return Sample(100 * with_idle.rate / baseline.rate, with_idle.rate, with_idle.p99_ms)


# nginx closes idle connections once fewer than 1/16 of worker_connections are free.
ORDER = 40
ROWS = [
    Row("idle-memory", "memory with 6,000 idle connections", measure_idle_memory, FILE_SERVERS,
        create_sized_files, Goal(2), unit="MB", capacity=6500),
    Row("idle-each", "memory for each idle connection from 1,000 to 6,000",
        measure_memory_per_connection, FILE_SERVERS, create_sized_files, Goal(limit=500),
        unit="bytes", capacity=6500),
    Row("idle-100k", "throughput of `small` kept beside 100,000 idle connections, six workers",
        measure_relative_throughput, [reactord, nginx], create_sized_files, Goal(limit=90),
        unit="%", higher_is_better=True, workers=6, capacity=19000),
]
