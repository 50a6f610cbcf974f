"""Uploads to a store, and files behind a password."""

import base64
import mmap
import socket
import subprocess
import time
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Sequence

from benchmark.workloads.hashing import openssl
from benchmark.client import Request, connect, receive_response
from benchmark.fixtures import KIB, MIB, create_sized_files, write_random_file
from benchmark.model import TrialError, Goal, Row, Sample, Trial
from benchmark.servers import nginx, reactord
from benchmark.wrk import Wrk

GIB = 1024 * MIB
BLOCK_FILE = "10m.bin"


def create_bodies(directory: Path) -> None:
    write_random_file(directory / "4k.bin", 4 * KIB)


def create_passwords(directory: Path) -> None:
    subprocess.run(["htpasswd", "-cbB", directory / "htpasswd", "ada", "lovelace"], check=True,
                   capture_output=True)


def build_put_request(name: str) -> Request:
    def validate_body(trial: Trial, _: bytes) -> bool:
        stored = (trial.temporary_directory / name).read_bytes()
        return stored == (trial.root / "4k.bin").read_bytes()
    return Request(f"/{name}", "PUT", body_file="4k.bin", statuses=(201, 204),
                   validate_body=validate_body)


@dataclass(frozen=True)
class SmallPuts:
    """Sends each name once. The names are spread over 256 directories, as in a build cache."""

    count: int
    is_replacing: bool = False

    def build_requests(self, _: Trial) -> Sequence[Request]:
        return [build_put_request(f"files/{index % 256:02x}/{index}")
                for index in range(self.count)]

    def __call__(self, trial: Trial) -> Sample:
        load = Wrk(self.build_requests, connections=32)
        first_puts = [build_put_request(f"files/{index:02x}/first") for index in range(256)]
        Wrk(lambda _: first_puts, 1).run(trial, sequential=True)
        if self.is_replacing:
            load.run(trial, sequential=True)
        return load.measure_cpu_time(trial, sequential=True)


def send_gibibyte(connection: socket.socket, block: bytes) -> None:
    for offset in range(0, GIB, len(block)):
        connection.sendall(memoryview(block)[:GIB - offset])


def measure_large_put(trial: Trial) -> Sample:
    """Measures wall-clock time until the response, to include disk waits."""
    block = (trial.root / BLOCK_FILE).read_bytes()
    request = Request("/large", "PUT", {"Content-Length": str(GIB)}, statuses=(201,),
                      validate_body=lambda *_: True)
    # Prefault memory: a VM returns free pages to its host, which makes the next access slow.
    mmap.mmap(-1, 2 * GIB, mmap.MAP_PRIVATE | mmap.MAP_POPULATE).close()
    with connect(trial) as connection, trial.measured_interval():
        start_time = time.perf_counter()
        connection.sendall(request.encode_headers(trial))
        send_gibibyte(connection, block)
        receive_response(trial, connection, request)
        seconds = time.perf_counter() - start_time
    with open(trial.temporary_directory / "large", "rb") as stored:
        for offset in range(0, GIB, len(block)):
            if stored.read(len(block)) != block[:GIB - offset]:
                raise TrialError("the stored file differs from the request body")
    return Sample(GIB / seconds / 1e6)


STORE = "store = $temporary_directory\nanonymous_writes = on\n"
unsynced, synced = reactord(route=STORE + "sync = off"), reactord(route=STORE)
dav = nginx(location="root $temporary_directory; dav_methods PUT; create_full_put_path on; "
                     "client_body_buffer_size 256k; open_file_cache off;")
AUTH_HEADERS = {"Authorization": "Basic " + base64.b64encode(b"ada:lovelace").decode()}

small = Row("put-small", "PUT of a new 4 KiB file, with sync = off", SmallPuts(8000),
            [unsynced, dav], create_bodies)
large = Row("put-large", "PUT of 1 GiB on all CPUs, with sync = off; nginx does not hash it",
            measure_large_put, [unsynced, dav, openssl], create_sized_files, Goal(), unit="MB/s",
            higher_is_better=True, uses_all_cpus=True)

ORDER = 60
ROWS = [
    small,
    replace(small, name="put-replace", title="PUT over a 4 KiB file, with sync = off",
            measure=SmallPuts(4000, is_replacing=True)),
    replace(small, name="put-small-sync", title="PUT of a new 4 KiB file; nginx does not sync it",
            measure=SmallPuts(2000), servers=[synced, dav], goal=Goal()),
    large,
    replace(large, name="put-large-sync", title="the same, synced; nginx neither hashes nor syncs",
            servers=[synced, dav, openssl]),
    Row("basic-auth", "1 KiB file behind a bcrypt password of htpasswd's default cost",
        Wrk(Request("/1k.bin", headers=AUTH_HEADERS), connections=64),
        [reactord(route="files = $root\nbasic_auth = $passwords/htpasswd"),
         nginx(location="auth_basic files; auth_basic_user_file $passwords/htpasswd;")],
        create_sized_files, Goal(100), fixtures=[create_passwords]),
]
