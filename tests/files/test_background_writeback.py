"""A load does not wait for the writeback of a large dirty file, but has it completed."""

import mmap
import subprocess

import pytest

from support.waiting import wait_until


def test_last_page_of_large_dirty_file_is_write_protected(start):
    daemon = start("[route /]\nfiles = www", files={"www/data": bytes(100 << 20)})
    path = daemon.dir / "www/data"
    if subprocess.check_output(["stat", "-fc", "%T", path]).strip() in (b"tmpfs", b"overlayfs"):
        pytest.skip("sync_file_range has no effect on this file system")
    with open(path, "r+b") as file, mmap.mmap(file.fileno(), 0) as mapping:
        mapping[-1] = 1
        initial_ctime_ns = path.stat().st_ctime_ns
        assert daemon.client().get("/data", {"Range": "bytes=0-99"}).status == 206

        def has_write_updated_ctime():
            mapping[-1] = 2
            return path.stat().st_ctime_ns != initial_ctime_ns
        wait_until(has_write_updated_ctime)
