"""Eviction with unreliable timestamps, concurrent writes and a full disk."""

import os
import random
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.metrics import scrape_metrics
from support.stores import OPEN_STORE, format_put_headers, read_tree, start_store
from support.waiting import wait_until

KIB, MIB = 1 << 10, 1 << 20
CACHE = "[server]\nworkers = 2\n" + OPEN_STORE + "sync = off\nmax_size = 1000k\nevict = oldest\n"


def test_files_dated_in_the_future_are_evicted_before_new_ones(start):
    daemon = start_store(start, CACHE, {"store/future": bytes(600 * KIB)})
    os.utime(daemon.store / "future", (time.time() + 86400,) * 2)
    for name in "first", "second":
        assert daemon.client().put(f"/{name}", bytes(300 * KIB)).status == 201
    wait_until(lambda: sorted(read_tree(daemon.store)) == ["first", "second"])


def test_new_file_survives_when_timestamps_are_equal(start):
    daemon = start_store(start, CACHE)
    client = daemon.client()
    for index in range(40):
        assert client.put(f"/{index % 7}", bytes(600 * KIB)).status == 201
        wait_until(lambda: len(read_tree(daemon.store)) == 1)
        assert client.head(f"/{index % 7}").status == 200


def test_eviction_skips_files_that_cannot_be_removed(start):
    files = {f"store/locked/{index}": bytes(100 * KIB) for index in range(9)}
    daemon = start_store(start, CACHE, files)
    (daemon.store / "locked").chmod(0o555)
    for name in "first", "second":
        assert daemon.client().put(f"/{name}", bytes(60 * KIB)).status == 201
    wait_until(lambda: not (daemon.store / "first").exists())
    assert "cannot be removed" not in daemon.log
    assert daemon.client().put("/large", bytes(200 * KIB)).status == 201
    daemon.wait_for_log("cannot be removed: Permission denied")
    assert (daemon.store / "large").exists()
    (daemon.store / "locked").chmod(0o755)


def test_concurrent_writes_and_deletes_log_no_error(start):
    daemon = start_store(start, CACHE.replace("1000k", "40k"))

    def write_and_delete(seed, client):
        generator = random.Random(seed)
        for _ in range(250):
            path = f"/{generator.randrange(6)}/{generator.randrange(2)}/file"
            if generator.random() < 0.6:
                assert client.put(path, bytes(10 * KIB)).status in (201, 204)
            else:
                assert client.request("DELETE", path).status in (204, 404)
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(write_and_delete, range(8), [daemon.client() for _ in range(8)]))
    wait_until(lambda: sum(map(bool, read_tree(daemon.store).values())) <= 4)
    assert "cannot" not in daemon.log


@pytest.fixture
def start_on_tmpfs(start):
    """The store is an 8 MiB tmpfs in the daemon's own mount namespace."""
    def start_daemon(mount_options="", route_keys=""):
        mount = f'mount -t tmpfs -o size=8m,mode=777{mount_options} tmpfs store && exec "$@"'
        wrapper = ["unshare", "--mount", "sh", "-c", mount, "sh"]
        daemon = start(f"[server]\nworkers = 2\n{OPEN_STORE}max_size = 1G\nevict = oldest\n"
                       f"max_body = 1G\n{route_keys}[route /metrics]\napi = metrics\n",
                       {"store/": ""}, launch=False)
        if subprocess.run([*wrapper, "true"], cwd=daemon.dir, capture_output=True).returncode:
            pytest.skip("cannot mount a tmpfs")
        daemon.launch(wrapper=wrapper)
        return daemon
    return start_daemon


@pytest.mark.root
@pytest.mark.parametrize("size, is_chunked, sync", [
    (2_200_000, False, "on"), (2_200_000, True, "off"), (5 * MIB, False, "off"),
    (200 * KIB, False, "off")])
def test_full_disk_evicts_the_oldest_files(start_on_tmpfs, size, is_chunked, sync):
    daemon = start_on_tmpfs(route_keys=f"sync = {sync}\n")
    client, file_count = daemon.client(), 16 * MIB // size
    for index in range(file_count):
        body = random.Random(index).randbytes(size)
        assert client.put(f"/{index}/file", iter([body]) if is_chunked else body).status == 201
        assert client.get(f"/{index}/file").body == body
    is_present = [client.head(f"/{index}/file").status == 200 for index in range(file_count)]
    assert is_present.index(True) > 0 and sum(is_present) * size >= 4 * MIB
    assert scrape_metrics(daemon).sum("store_evictions_total") == is_present.count(False)
    assert "cannot" not in daemon.log


@pytest.mark.root
@pytest.mark.parametrize("body", [b"", b"x"])
def test_disk_without_free_inodes_evicts(start_on_tmpfs, body):
    client = start_on_tmpfs(",nr_inodes=24").client()
    for index in range(60):
        path = f"/{index}" + "/directory" * (index % 4)
        assert client.put(path, body).status == 201
        assert client.get(path).body == body


@pytest.mark.root
def test_concurrent_uploads_to_a_full_disk_succeed(start_on_tmpfs):
    daemon = start_on_tmpfs()

    def upload_files(prefix, client):
        return {client.put(f"/{prefix}/{index}", bytes(500 * KIB)).status for index in range(15)}
    with ThreadPoolExecutor(6) as pool:
        statuses = list(pool.map(upload_files, "abcdef", [daemon.client() for _ in range(6)]))
    assert statuses == [{201}] * 6


@pytest.mark.root
def test_upload_that_cannot_be_stored_evicts_nothing(start_on_tmpfs):
    daemon = start_on_tmpfs()
    client, sizes = daemon.client(), {"/small": MIB, "/large": 7 * MIB - 8 * KIB}
    for path, size in sizes.items():
        assert client.put(path, bytes(size)).status == 201
    assert daemon.connect().send_request(
        format_put_headers("/new", 9 * MIB, {"Expect": "100-continue"})).status == 507
    assert client.put("/large", bytes(2 * MIB)).status == 507
    assert client.put("/new", bytes(100 * KIB), {"Content-MD5": "A" * 22}).status == 400
    assert client.put("/small", bytes(100 * KIB), {"If-None-Match": "*"}).status == 412
    assert {path: len(client.get(path).body) for path in sizes} == sizes
