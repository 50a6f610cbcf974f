"""Serving beside a FUSE disk that takes 50 ms for each operation."""

import contextlib
import subprocess
from dataclasses import replace
from pathlib import Path
from typing import Iterator

from benchmark.workloads.static import build_browser_requests
from benchmark.client import Request
from benchmark.fixtures import get_fixture_directory, create_sized_files, create_tree
from benchmark.latency import HotFileLatency
from benchmark.model import REPOSITORY, TrialError, Goal, Row, Sample, Server, Trial
from benchmark.servers import h2o, lighttpd, nginx, reactord
from benchmark.wrk import Wrk

PROGRAM = "build/tests/files/slow_disk"


@contextlib.contextmanager
def mount_slow_disk(temporary_directory: Path) -> Iterator[None]:
    """The program unmounts the disk on EOF of its stdin, so also if this process is killed."""
    subprocess.run(["make", "--silent", PROGRAM], cwd=REPOSITORY, check=True)
    (temporary_directory / "slow").mkdir()
    with subprocess.Popen([REPOSITORY / PROGRAM, get_fixture_directory(create_tree),
                           temporary_directory / "slow", "50"], stdin=subprocess.PIPE,
                          stdout=subprocess.PIPE, start_new_session=True) as disk:
        if not disk.stdout or disk.stdout.readline() != b"ready\n":
            raise TrialError("the FUSE disk could not be mounted")
        yield


def list_slow_requests(_: Trial) -> list[Request]:
    directory = get_fixture_directory(create_tree)

    def build_slow_request(target: str) -> Request:
        return Request(f"/slow{target}",
                       validate_body=lambda _, body: body == (directory / target[1:]).read_bytes())
    return [build_slow_request(request.target) for request in build_browser_requests(directory)]


READERS = Wrk(list_slow_requests, connections=32, verified_count=1, duration_factor=6)


def measure_file_rate(trial: Trial) -> Sample:
    READERS.verify(trial)
    return Sample(READERS.run(trial, READERS.duration_factor * trial.seconds).rate)


caddy = Server("caddy", "caddy run --config $config", """{
    "admin": {"disabled": true, "config": {"persist": false}},
    "storage": {"module": "file_system", "root": "$temporary_directory/storage"},
    "apps": {"http": {"servers": {"bench": {
        "listen": ["127.0.0.1:$port"],
        "automatic_https": {"disable": true},
        "routes": [
            {"match": [{"path": ["/slow/*"]}],
             "handle": [{"handler": "file_server", "root": "$temporary_directory"}]},
            {"handle": [{"handler": "file_server", "root": "$root"}]}]}}}}
}""")

SERVERS = [
    reactord(sections="[route /slow]\nfiles = $temporary_directory/slow"),
    nginx(server="location /slow/ { root $temporary_directory; aio threads; }"),
    h2o(paths=', "/slow": {file.dir: $temporary_directory/slow}'),
    lighttpd(main='$HTTP["url"] =^ "/slow/" { server.document-root = "$temporary_directory" }'),
    caddy,
]
P99 = Row("p99-slow-disk", "p99 of a hot file while 32 clients read a disk that takes 50 ms",
          HotFileLatency(READERS), SERVERS, create_sized_files, Goal(limit=1), unit="ms",
          setup_context=mount_slow_disk, needs_root=True)

ORDER = 30
ROWS = [
    P99,
    replace(P99, name="slow-disk", title="files that those 32 clients get",
            measure=measure_file_rate, goal=Goal(1), unit="files/s", higher_is_better=True),
]
