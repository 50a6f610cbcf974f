"""A write through mmap to a page that is already dirty does not update the file's timestamps."""

import hashlib
import mmap
import os
import subprocess
import time

import pytest

from support.waiting import wait_until


@pytest.mark.parametrize("size", [100_000, 2 << 20])
def test_a_second_write_to_a_mapped_page_changes_every_validator(start, size):
    daemon = start("[server]\nworkers = 2\n[route /]\nfiles = www\nchecksums = on",
                   files={"www/data": bytes(size)})
    path, clients = daemon.dir / "www/data", [daemon.client() for _ in range(6)]
    file_system = subprocess.check_output(["stat", "-fc", "%T", path], text=True).strip()
    with open(path, "r+b") as file, mmap.mmap(file.fileno(), 0) as mapping:
        os.fsync(file.fileno())  # so that no writeback of the initial content is pending
        mapping[:3] = b"one"
        wait_until(lambda: time.time() > path.stat().st_ctime + 2.1)
        for client in clients:
            old = client.get("/data").headers
            assert client.get("/data?checksum=sha256").status == 200
        mapping[:3] = b"two"
    content = path.read_bytes()
    for client in clients:
        assert client.get("/data").body == content
        assert client.get("/data?checksum=sha256").text[:64] == hashlib.sha256(content).hexdigest()
    if file_system not in ("tmpfs", "overlayfs"):  # sync_file_range has no effect on these
        assert daemon.stop() == 0
        daemon.launch()
        for headers in ({"If-None-Match": old["etag"]},
                        {"If-Modified-Since": old["last-modified"]},
                        {"If-Range": old["etag"], "Range": "bytes=1-"}):
            assert daemon.client().get("/data", headers).status == 200
