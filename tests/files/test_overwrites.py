"""An overwrite that extends a settled file, and changes only bytes that were not sent yet."""

import os
import random
import re
import time
from pathlib import Path

import pytest

from support.response import Truncated
from support.waiting import wait_until

MIB = 1 << 20
CONTENT = random.Random(1).randbytes(MIB - 1) * 60
CONDITIONS = {"If-Range": "etag", "If-Match": "etag", "If-Unmodified-Since": "last-modified"}
FILE_NAMES = [*CONDITIONS, "overwritten", "appended", "shared"]


@pytest.fixture(scope="module")
def daemon(start_for_module):
    daemon = start_for_module("[server]\nworkers = 1\ncache_size = 8MiB\n[route /]\nfiles = www",
                              files={f"www/{name}": CONTENT for name in FILE_NAMES})
    for path in daemon.dir.glob("www/*"):
        with open(path, "rb") as file:
            os.fsync(file.fileno())  # the entry of a file with many dirty pages is reloaded
    changed = max(path.stat().st_ctime for path in daemon.dir.glob("www/*"))
    wait_until(lambda: time.time() > changed + 2.1)
    return daemon


def get_read_bytes(daemon):
    """The bytes that the worker has passed through read and sendfile calls."""
    pid, = daemon.get_worker_pids()
    return int(re.search(r"rchar: (\d+)", Path(f"/proc/{pid}/io").read_text())[1])


def append(daemon, name):
    with open(daemon.dir / "www" / name, "ab") as file:
        file.write(b"+")


def overwrite_and_extend(daemon, name):
    with open(daemon.dir / "www" / name, "r+b") as file:
        os.pwrite(file.fileno(), b"overwritten", 45 * MIB)
    append(daemon, name)


def start_stalled_download(daemon, name):
    """Returns once the worker has hashed the file in the background. HTTP/2 uses no sendfile, so
    the download itself reads little."""
    initial_bytes = get_read_bytes(daemon)
    download = daemon.client("http2").get(f"/{name}", stream=True)
    wait_until(lambda: get_read_bytes(daemon) > initial_bytes + 58 * MIB)
    return download


@pytest.mark.parametrize("condition", CONDITIONS)
def test_overwrite_resets_resumed_download(daemon, condition):
    client = daemon.client()
    validator = client.head(f"/{condition}").headers[CONDITIONS[condition]]
    download = client.get(f"/{condition}", {"Range": f"bytes={MIB}-", condition: validator},
                          stream=True)
    assert download.status == 206
    overwrite_and_extend(daemon, condition)
    with pytest.raises(Truncated):
        download.read()


def test_overwrite_resets_stalled_download(daemon):
    download = start_stalled_download(daemon, "overwritten")
    overwrite_and_extend(daemon, "overwritten")
    with pytest.raises(Truncated):
        download.read()


def test_resumed_download_of_hashed_file_survives_append(daemon):
    client = daemon.client()
    etag = client.get("/appended").headers["etag"]
    download = client.get("/appended", {"Range": "bytes=12345-", "If-Range": etag}, stream=True)
    append(daemon, "appended")
    assert b"".join(download.fragments) == CONTENT[12345:]


def test_ranges_share_block_hashes(daemon):
    client = daemon.client()
    assert client.get("/shared", {"Range": "bytes=1-"}).body == CONTENT[1:]
    initial_bytes = get_read_bytes(daemon)
    assert client.get("/shared", {"Range": "bytes=2-"}).body == CONTENT[2:]
    assert get_read_bytes(daemon) - initial_bytes < len(CONTENT) + 10 * MIB
