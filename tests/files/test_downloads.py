"""A download delivers one version of the file or is reset. It never mixes two versions."""

import os
import shutil
import time

import pytest

from support.client import PROTOCOLS
from support.load import run_error_free_load
from support.response import Truncated
from support.waiting import wait_until

MIB = 1 << 20


@pytest.fixture(scope="module")
def daemon(start_for_module):
    started = start_for_module(
        "[route /]\nfiles = current\n[route /old]\nfiles = old", launch=False,
        files={"first/": ""} | {f"old/{name}": bytes(24 * MIB) for name in PROTOCOLS})
    (started.dir / "current").symlink_to("first")
    started.launch()
    return started


def start_download(daemon, client, size):
    """Starts to download a file of zeros."""
    path = (daemon.dir / "current").resolve() / "file"
    path.unlink(missing_ok=True)
    with open(path, "wb") as file:
        file.truncate(size)
    return path, client.get("/file", stream=True)


def overwrite(path):
    """Changes one byte in every MiB, so that any unread remainder contains a change."""
    with open(path, "r+b", buffering=0) as file:
        for offset in range(MIB - 1, path.stat().st_size, MIB):
            os.pwrite(file.fileno(), b"!", offset)


def overwrite_and_restore_mtime(path):
    before = path.stat()
    overwrite(path)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def is_intact(fragments, size):
    total = 0
    for fragment in fragments:
        total += len(fragment)
        size -= fragment != bytes(len(fragment))
    return total == size


@pytest.mark.parametrize("change", [overwrite, overwrite_and_restore_mtime,
                                    lambda path: os.truncate(path, 30 * MIB)])
def test_overwrite_resets_download(daemon, client, change):
    path, download = start_download(daemon, client, 60 * MIB)
    change(path)
    with pytest.raises(Truncated):
        is_intact(download.fragments, 0)


@pytest.mark.parametrize("size, unread", [(2, 2), (8, 2), (60, 2)])
def test_overwrite_does_not_alter_data_in_socket_buffers(daemon, client, size, unread):
    path, download = start_download(daemon, client, size * MIB)
    remaining = size * MIB
    while remaining > unread * MIB:
        remaining -= len(next(download.fragments))
    daemon.client().get("/absent")  # lets the worker run ahead
    overwrite(path)
    try:
        assert is_intact(download.fragments, remaining)
    except Truncated:
        pass


def replace_file(path):
    path.with_name("next").write_text("new")
    os.replace(path.with_name("next"), path)


def deploy_release(path):
    release = path.parent.with_name(path.parent.name + "+")
    release.mkdir()
    (release / "file").write_text("new")
    path.parent.with_name("link").symlink_to(release)
    os.replace(path.parent.with_name("link"), path.parent.with_name("current"))
    shutil.rmtree(path.parent)


@pytest.mark.parametrize("change", [replace_file, deploy_release, os.unlink,
                                    lambda path: path.chmod(0o444),
                                    lambda path: path.rename(path.with_name("moved"))])
def test_download_survives_rename_unlink_and_chmod(daemon, client, change):
    path, download = start_download(daemon, client, 60 * MIB)
    change(path)
    if change in (replace_file, deploy_release):
        assert daemon.client().get("/file").text == "new"
    assert is_intact(download.fragments, 60 * MIB)


@pytest.fixture
def settled_path(daemon, protocol):
    """A file whose ctime is over two seconds old, so that the cache relies on its metadata."""
    path = daemon.dir / "old" / protocol
    wait_until(lambda: time.time() - path.stat().st_ctime > 2.1)
    return path


@pytest.mark.root  # to read a worker's counters
def test_promoted_file_is_sent_from_memory_and_isolated_from_writes(daemon, client, settled_path):
    target = f"/old/{settled_path.name}"
    assert is_intact(client.get(target, stream=True).fragments, 24 * MIB)

    def get_read_bytes():
        with open(f"/proc/{daemon.get_worker_pids()[0]}/io") as counters:
            return int(counters.readline().split()[1])

    def is_sent_without_reading():
        before = get_read_bytes()
        assert client.get(target, {"Range": "bytes=0-9999"}).body == bytes(10000)
        return get_read_bytes() - before < 10000

    assert is_intact(client.get(target, stream=True).fragments, 24 * MIB)
    wait_until(is_sent_without_reading)
    download = client.get(target, stream=True)
    overwrite(settled_path)
    assert daemon.client().get(target, {"Range": "bytes=-1"}).body == b"!"
    assert is_intact(download.fragments, 24 * MIB)


def test_large_file_rewritten_through_hard_link_is_reloaded(daemon, client):
    path, download = start_download(daemon, client, 2 * MIB)
    other = daemon.dir / "other"
    other.unlink(missing_ok=True)
    os.link(path, other)
    assert is_intact(download.fragments, 2 * MIB)
    other.write_bytes(b"n" * 3 * MIB)
    assert client.get("/file").body == b"n" * 3 * MIB


@pytest.mark.parametrize("size, cache_size", [(2 * MIB, "64m"), (MIB // 2, "1m"), (MIB, "64m")])
def test_repeatedly_replaced_file_is_always_served(start, size, cache_size):
    daemon = start(f"[server]\ncache_size = {cache_size}\n[route /]\nfiles = www",
                   files={"www/file": bytes(size)})
    with run_error_free_load(daemon.url("/file")):
        end = time.monotonic() + 0.5
        while time.monotonic() < end or daemon.stdout.count("\n") < 50:
            with open(daemon.dir / "next", "wb") as file:
                file.truncate(size)
            os.rename(daemon.dir / "next", daemon.dir / "www/file")
