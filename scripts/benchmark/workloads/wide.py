"""Workloads that reactord was not tuned for. The goal of each is parity with the best peer."""

import os
import shlex
import socket
import subprocess
import time
from contextlib import ExitStack
from pathlib import Path

from benchmark import processes
from benchmark.workloads.browsing import create_disk_image
from benchmark.workloads.static import SMALL, list_file_requests
from benchmark.client import Request, connect, verify
from benchmark.fixtures import KIB, create_sized_files, create_tree, write_random_file
from benchmark.model import TrialError, Row, Sample, Trial
from benchmark.servers import FILE_SERVERS, h2o, lighttpd, nginx, reactord
from benchmark.wrk import Wrk

LONG_PATH = "/".join(f"directory-with-a-fairly-big-name-{depth}" for depth in range(16)) + "/1k.bin"
COOKIES = "; ".join(f"cookie{index}={'v' * 190}" for index in range(30))
ROUTES = [f"/site{index}" for index in range(1000)]


def create_deep_path(directory: Path) -> None:
    write_random_file(directory / LONG_PATH, KIB)


def measure_cold_files(trial: Trial) -> Sample:
    """Drops only these files' pages, so their inodes stay cached."""
    for request in list_file_requests(trial):
        with open(f"{trial.root}{request.target}", "rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    return Wrk(list_file_requests, connections=32).measure_cpu_time(trial, sequential=True)


def measure_slow_readers(trial: Trial) -> Sample:
    request = Request("/10m.bin", headers={"Connection": "close"})
    body = verify(trial, request)
    with ExitStack() as stack, trial.measured_interval():
        initial = processes.get_cpu_seconds(trial.pid)
        readers = [stack.enter_context(connect(trial)) for _ in range(64)]
        for reader in readers:
            reader.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 64 * KIB)
            reader.sendall(request.encode(trial))
        _read_slowly(readers, body)
        cpu_time = processes.get_cpu_seconds(trial.pid) - initial
    return Sample(1e6 * cpu_time / len(readers))


def _read_slowly(readers: list[socket.socket], body: bytes) -> None:
    offsets = {}
    for reader in readers:
        prefix = reader.recv(KIB, socket.MSG_PEEK)
        reader.recv(prefix.index(b"\r\n\r\n") + 4)
        offsets[reader] = 0
    while offsets := {reader: offset for reader, offset in offsets.items() if offset < len(body)}:
        for reader, offset in offsets.items():
            fragment = reader.recv(64 * KIB)
            if not fragment or not body.startswith(fragment, offset):
                raise TrialError("a slow reader received an unexpected body")
            offsets[reader] += len(fragment)
        time.sleep(0.01)


def measure_startup(trial: Trial) -> Sample:
    verify(trial,
           Request(f"{ROUTES[-1]}/1k.bin", validate_body=lambda trial,
                   body: body == SMALL.read_expected_body(trial)))
    return Sample(1e3 * (time.perf_counter() - trial.launch_time))


def measure_config_check(trial: Trial) -> Sample:
    verify(trial, SMALL)  # the server has finished starting
    command = [trial.expand(word) for word in shlex.split(trial.server.check)]
    start_time = time.perf_counter()
    result = subprocess.run(command, capture_output=True, text=True)
    if result.returncode:
        raise TrialError(result.stderr.strip())
    return Sample(1e3 * (time.perf_counter() - start_time))


def create_file_row(name: str, size: str, connections: int) -> Row:
    return Row(f"file-{name}", f"{size} file, {connections} connections",
               Wrk(Request(f"/{name}.bin"), connections), FILE_SERVERS, create_sized_files)


def format_routes(pattern: str) -> str:
    return "".join(pattern % route for route in ROUTES)


MANY_ROUTES = [
    reactord(sections=format_routes("[route %s]\nfiles = $root\n")),
    nginx(server=format_routes("location %s/ { alias $root/; }\n")),
    h2o(paths=format_routes(', "%s": {file.dir: $root}')),
    lighttpd(main='server.modules += ("mod_alias")\nalias.url = (%s)'
             % format_routes('"%s/" => "$root/",\n')),
]

ORDER = 90
ROWS = [
    create_file_row("100", "100-byte", 256),
    create_file_row("70k", "70 KiB", 64),
    create_file_row("900k", "900 KiB", 16),
    create_file_row("3m", "3 MiB", 16),
    Row("file-200m", "200 MiB file, which no cache of ours holds, 2 connections",
        Wrk(Request("/image.iso"), 2, duration_factor=4), FILE_SERVERS, create_disk_image),
    Row("cold", "each file of `tree` once, from the disk", measure_cold_files, FILE_SERVERS,
        create_tree),
    Row("long-request", "a path of 16 directories, and 6 KB of cookies",
        Wrk(Request(f"/{LONG_PATH}", headers={"Cookie": COOKIES})), FILE_SERVERS, create_deep_path),
    Row("one-connection", "1 KiB file, one connection", Wrk(SMALL, 1), FILE_SERVERS,
        create_sized_files),
    Row("10k-connections", "1 KiB file, 10,000 connections", Wrk(SMALL, 10000, duration_factor=4),
        FILE_SERVERS, create_sized_files, capacity=11000),
    Row("two-workers", "1 KiB file, two workers", Wrk(SMALL), FILE_SERVERS, create_sized_files,
        workers=2),
    Row("slow-readers", "10 MiB file to 64 clients that each take 64 KiB every 10 ms",
        measure_slow_readers, FILE_SERVERS, create_sized_files),
    Row("start-up", "from launch to the first response, with 1,000 routes", measure_startup,
        MANY_ROUTES, create_sized_files, unit="ms"),
    Row("check", "validating 1,000 routes", measure_config_check, MANY_ROUTES, create_sized_files,
        unit="ms"),
]
