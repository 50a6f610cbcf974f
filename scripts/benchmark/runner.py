"""Runs the trials of each server of a row."""

import contextlib
import http.client
import os
import resource
import shlex
import shutil
import signal
import socket
import statistics
import subprocess
import tempfile
import time
from dataclasses import astuple, dataclass
from pathlib import Path
from string import Template
from typing import Callable, Iterator, Optional, Sequence, Union

from benchmark import processes
from benchmark.client import TIMEOUT_SECONDS
from benchmark.fixtures import CACHE, get_fixture_directory
from benchmark.model import REACTORD_NAME, TrialError, Row, Sample, Server, Trial

Outcome = Union[Sample, str]  # the median, or the error message


@dataclass(frozen=True)
class Settings:
    binary: Path
    seconds: float
    rounds: int
    profile: Optional[Path]  # where `perf record` writes


def is_installed(server: Server) -> bool:
    program = server.command.split()[0]
    return program == "$binary" or bool(shutil.which(program))


def run_row(row: Row, servers: Sequence[Server], settings: Settings) -> dict[str, Outcome]:
    samples: dict[str, list[Sample]] = {server.name: [] for server in servers}
    failures: dict[str, str] = {}
    for _ in range(settings.rounds):
        for server in (server for server in servers if server.name not in failures):
            try:
                samples[server.name].append(_run_trial(row, server, settings))
            except (TrialError, OSError, http.client.HTTPException) as error:
                failures[server.name] = str(error) or repr(error)
    return {name: failures.get(name) or _get_median(server_samples)
            for name, server_samples in samples.items()}


def _get_median(samples: list[Sample]) -> Sample:
    value, *others = zip(*map(astuple, samples))
    return Sample(statistics.median(value),
                  *(None if None in column else statistics.median(column) for column in others))


def _run_trial(row: Row, server: Server, settings: Settings) -> Sample:
    with contextlib.ExitStack() as stack:
        temporary_directory = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=CACHE)))
        temporary_directory.chmod(0o777)
        values = _build_variables(row, temporary_directory, settings)
        if row.setup_context:
            stack.enter_context(row.setup_context(temporary_directory))
        if row.backend:
            backend_values = dict(port=values["backend"],
                                  config=str(temporary_directory / "backend.conf"))
            stack.enter_context(_run_server(row.backend, values | backend_values,
                                            [processes.LOAD_CPU]))
        pid, launch_time = 0, 0.0
        if not server.measure:
            cpus = processes.CPUS if row.uses_all_cpus else processes.get_server_cpus(row.workers)
            pid, launch_time = stack.enter_context(_run_server(server, values, cpus))
        profile = settings.profile if server.name == REACTORD_NAME else None
        sample = (server.measure or row.measure)(Trial(
            server, pid, int(values["port"]), row.tls, Path(values["root"]), temporary_directory,
            settings.seconds, launch_time, _create_expander(server, values),
            lambda: _record_profile(pid, profile) if profile else contextlib.nullcontext()))
    return sample


def _build_variables(row: Row, temporary_directory: Path, settings: Settings) -> dict[str, str]:
    with socket.create_server(("127.0.0.1", 0)) as first, \
            socket.create_server(("127.0.0.1", 0)) as second:
        port, backend = first.getsockname()[1], second.getsockname()[1]
    values = dict(
        binary=settings.binary, config=temporary_directory / "server.conf",
        temporary_directory=temporary_directory, port=port,
        backend=backend, root=get_fixture_directory(row.files), workers=row.workers,
        forks=row.workers if row.workers > 1 else 0,  # lighttpd counts only extra processes
        capacity=row.capacity, total_capacity=row.capacity * row.workers,
        descriptors=min(resource.getrlimit(resource.RLIMIT_NOFILE)[1], 2 * row.capacity + 16384),
        **{fixture.__name__.removeprefix("create_"): get_fixture_directory(fixture)
           for fixture in row.fixtures})
    return {name: str(value) for name, value in values.items()}


def _create_expander(server: Server, values: dict[str, str]) -> Callable[[str], str]:
    """Expands slots first, since they use `values`. Unknown variables, such as nginx's, remain."""
    def expand(text: str) -> str:
        return Template(Template(text).safe_substitute(server.slots)).safe_substitute(values)
    return expand


@contextlib.contextmanager
def _run_server(server: Server, values: dict[str, str],
                cpus: Sequence[int]) -> Iterator[tuple[int, float]]:
    """Yields the server's pid and launch time, once it listens."""
    expand, config = _create_expander(server, values), Path(values["config"])
    config.write_text(expand(server.config))
    command = processes.pin_command(cpus, [expand(word) for word in shlex.split(server.command)])
    log = config.with_suffix(".log")
    launch_time = time.perf_counter()
    with open(log, "w") as output, \
            processes.run_in_session(command, stdout=output, stderr=output,
                                     cwd=config.parent) as process:
        while not _is_listening(int(values["port"])):
            if process.poll() is not None or time.perf_counter() > launch_time + TIMEOUT_SECONDS:
                raise TrialError(f"{server.name} did not start: {log.read_text().strip()[-300:]}")
            time.sleep(0.0005)
        yield process.pid, launch_time


def _is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0 and probe.getsockname()[1] != port


@contextlib.contextmanager
def _record_profile(pid: int, output: Path) -> Iterator[None]:
    command = ["perf", "record", "--quiet", "--event=cpu-clock", "--freq=10000", "-g",
               f"--output={output}", "--pid", ",".join(map(str, processes.list_session_pids(pid)))]
    with processes.run_in_session(command, stdout=subprocess.DEVNULL) as perf:
        yield
        os.kill(perf.pid, signal.SIGINT)
        perf.wait()
