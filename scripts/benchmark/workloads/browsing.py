"""Listings and checksums."""

import hashlib
import os
import statistics
import time
from pathlib import Path

from benchmark import processes
from benchmark.workloads.hashing import openssl
from benchmark.client import Request, verify
from benchmark.fixtures import MIB, write_random_file
from benchmark.model import Goal, Row, Sample, Trial
from benchmark.servers import lighttpd, nginx, reactord

ENTRY_COUNT = 100_000


def create_large_directory(directory: Path) -> None:
    for index in range(ENTRY_COUNT):
        (directory / f"package-{index * 7919 % ENTRY_COUNT}.tar.gz").touch()


def create_disk_image(directory: Path) -> None:
    write_random_file(directory / "image.iso", 200 * MIB)


def measure_listing_time(trial: Trial) -> Sample:
    """The directory changes before each request, so no server can respond from a cache."""
    request = Request("/", validate_body=lambda _, body: body.count(b'.tar.gz"') == ENTRY_COUNT)
    durations = []
    with trial.measured_interval():
        for _ in range(3):
            os.utime(trial.root / "package-0.tar.gz")
            start_time = time.perf_counter()
            verify(trial, request)
            durations.append(time.perf_counter() - start_time)
    return Sample(1000 * statistics.median(durations))


def measure_checksum_throughput(trial: Trial) -> Sample:
    content = (trial.root / "image.iso").read_bytes()
    line = f"{hashlib.sha256(content).hexdigest()}  image.iso\n".encode()
    with trial.measured_interval():
        initial = processes.get_cpu_seconds(trial.pid)
        verify(trial,
               Request("/image.iso?checksum=sha256", validate_body=lambda _, body: body == line))
        return Sample(len(content) / (processes.get_cpu_seconds(trial.pid) - initial) / 1e6)


reactord_listing = reactord(route="files = $root\nlisting = on\nchecksums = on")
LISTING_SERVERS = [reactord_listing, nginx(location="autoindex on;"),
                   lighttpd(main='server.modules += ("mod_dirlisting")\n'
                                 'dir-listing.activate = "enable"')]

ORDER = 45
ROWS = [
    Row("listing", "time to list a directory of 100,000 files that has just changed",
        measure_listing_time, LISTING_SERVERS, create_large_directory, unit="ms"),
    Row("checksum", "the first `?checksum=sha256` of a 200 MiB file", measure_checksum_throughput,
        [reactord_listing, openssl], create_disk_image, Goal(0.8), unit="MB/s a core",
        higher_is_better=True),
]
