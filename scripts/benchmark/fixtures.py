"""Files to serve. They are generated once, and cached between runs."""

import contextlib
import fcntl
import hashlib
import inspect
import os
import random
import shutil
import sys
import time
from pathlib import Path
from typing import Iterator

from benchmark.model import Fixture

KIB, MIB = 1 << 10, 1 << 20

# Not in the checkout, which workers may be unable to reach, nor in /tmp, which may be a tmpfs.
CACHE = Path(f"/var/tmp/reactord-bench-{os.getuid()}")


@contextlib.contextmanager
def lock_cache() -> Iterator[None]:
    """Locks CACHE, since concurrent benchmarks would distort each other's measurements."""
    CACHE.mkdir(exist_ok=True)
    if CACHE.lstat().st_uid != os.getuid():
        sys.exit(f"{CACHE} belongs to another user")
    with open(CACHE / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def get_fixture_directory(fixture: Fixture) -> Path:
    """The name has a hash of the fixture's source, so that an edit regenerates the files."""
    version = hashlib.sha256(inspect.getsource(fixture).encode()).hexdigest()[:8]
    directory = CACHE / f"{fixture.__name__}-{version}"
    if not directory.exists():
        partial = CACHE / "partial"
        shutil.rmtree(partial, ignore_errors=True)
        partial.mkdir()
        fixture(partial)
        partial.rename(directory)
        os.sync()  # or write-back would run during a measurement
        time.sleep(2)  # servers do not cache a recently modified file
    return directory


def write_random_file(path: Path, size: int) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(random.Random(f"{path.name} {size}").randbytes(size))


def create_sized_files(directory: Path) -> None:
    for name, size in {"100": 100, "1k": KIB, "70k": 70 * KIB, "900k": 900 * KIB,
                       "3m": 3 * MIB, "10m": 10 * MIB}.items():
        write_random_file(directory / f"{name}.bin", size)


def create_tree(directory: Path) -> None:
    """10,000 files of 0.2 to 64 KiB, most of them small: about 60 MB."""
    generator = random.Random(1)
    for index in range(10000):
        size = min(max(int(generator.lognormvariate(8.0, 1.25)), 200), 64 * KIB)
        write_random_file(directory / f"part{index % 20}/group{index % 200}/file{index}.bin", size)
