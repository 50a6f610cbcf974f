"""Uploads that fail on a full disk evict a bounded part of the store."""

import contextlib
import os
import subprocess
from pathlib import Path

import pytest

from support.stores import OPEN_STORE

pytestmark = pytest.mark.root

FILE_COUNT, FILE_SIZE = 60, 100_000
MIN_REMAINING_COUNT = FILE_COUNT - FILE_COUNT // 10 - 1


@pytest.fixture
def daemon(start):
    """The store has FILE_COUNT files, on an 8 MiB tmpfs in the daemon's own mount namespace."""
    mount = 'mount -t tmpfs -o size=8m tmpfs disk && mkdir -m 777 disk/store && exec "$@"'
    wrapper = ["unshare", "--mount", "sh", "-c", mount, "sh"]
    daemon = start("[server]\nworkers = 2\n" + OPEN_STORE.replace("= store", "= disk/store")
                   + "max_size = 1G\nmax_body = 1G\nevict = oldest\n", {"disk/": ""}, launch=False)
    if subprocess.run([*wrapper, "true"], cwd=daemon.dir, capture_output=True).returncode:
        pytest.skip("cannot mount a tmpfs")
    daemon.launch(wrapper=wrapper)
    daemon.disk = Path(f"/proc/{daemon.pid}/root{daemon.dir}/disk")
    client = daemon.client()
    for index in range(FILE_COUNT):
        assert client.put(f"/old-{index}", bytes(FILE_SIZE)).status == 201
    return daemon


def list_old_files(daemon):
    return list(daemon.disk.glob("store/old-*"))


def fill_disk(daemon):
    with open(daemon.disk / "filler", "ab", buffering=0) as file:
        file.write(bytes(8 << 20))
    assert os.statvfs(daemon.disk).f_bavail == 0


def put_chunked(daemon, size):
    """Returns the status, or None if the daemon closed the connection during the upload."""
    with contextlib.suppress(ConnectionError):
        return daemon.client().put("/new", iter([bytes(FILE_SIZE)] * (size // FILE_SIZE))).status


def test_files_with_another_hard_link_are_not_evicted(daemon):
    for path in list_old_files(daemon):
        os.link(path, daemon.disk / path.name)
    fill_disk(daemon)
    assert daemon.client().put("/new", bytes(1000)).status == 507
    assert len(list_old_files(daemon)) == FILE_COUNT
    (daemon.disk / "old-30").unlink()
    assert daemon.client().put("/new", bytes(1000)).status == 201
    assert not (daemon.disk / "store/old-30").exists()
    assert len(list_old_files(daemon)) == FILE_COUNT - 1


def test_eviction_stops_if_it_frees_no_space(daemon):
    """Open descriptors retain the blocks, as a snapshot or root's reserve does."""
    with contextlib.ExitStack() as stack:
        for path in list_old_files(daemon):
            stack.enter_context(open(path, "rb"))
        fill_disk(daemon)
        for _ in range(20):
            assert daemon.client().put("/new", bytes(1000)).status == 507
        assert len(list_old_files(daemon)) >= MIN_REMAINING_COUNT
    for index in range(20):
        assert daemon.client().put(f"/new-{index}", bytes(FILE_SIZE)).status == 201


def test_chunked_upload_that_cannot_fit_evicts_a_tenth(daemon):
    assert put_chunked(daemon, 12_000_000) in (507, None)
    assert len(list_old_files(daemon)) >= MIN_REMAINING_COUNT
    for _ in range(15):
        assert put_chunked(daemon, 12_000_000) in (507, None)
    assert len(list_old_files(daemon)) >= FILE_COUNT // 2


def test_upload_with_declared_length_evicts_more_than_a_tenth(daemon):
    assert daemon.client().put("/new", bytes(6_000_000)).status == 201
    assert len(list_old_files(daemon)) >= 18


def test_store_shrinks_while_another_program_fills_the_disk(daemon):
    for index in range(8):
        fill_disk(daemon)
        assert daemon.client().put(f"/new-{index}", bytes(1000)).status == 201
