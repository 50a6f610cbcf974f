"""max_size and evict."""

import os
import subprocess

import pytest

from support.paths import write_files
from support.slow_disk import SlowDisk
from support.stores import OPEN_STORE, format_put_headers, read_tree, start_store
from support.waiting import wait_until

KIB = 1 << 10
QUOTA_INI = "[server]\nworkers = 2\n" + OPEN_STORE + "sync = off\nmax_size = 1000k\n"
EVICTION_INI = QUOTA_INI + "evict = oldest\n"


def get_store_size(daemon):
    return sum(len(body or b"") for body in read_tree(daemon.store).values())


def test_max_size_applies_across_workers_and_deletes_nothing(start):
    daemon = start_store(start, QUOTA_INI)
    connections = [daemon.connect() for _ in range(24)]
    for number, connection in enumerate(connections):
        connection.send(format_put_headers(f"/{number}", 100 * KIB) + bytes(100 * KIB))
    assert sorted(connection.read_response().status
                  for connection in connections) == [201] * 10 + [507] * 14
    assert get_store_size(daemon) == 1000 * KIB


def test_replacement_and_deletion_release_quota(start):
    client = (daemon := start_store(start, QUOTA_INI)).client()
    assert client.put("/a", bytes(900 * KIB)).status == 201
    assert daemon.connect().send_request(
        format_put_headers("/b", 101 * KIB, {"Expect": "100-continue"})).status == 507
    assert client.put("/b", iter([bytes(100 * KIB)] * 9)).status == 507
    assert client.put("/a", bytes(1000 * KIB)).status == 204
    assert client.put("/a", bytes(500 * KIB)).status == 204
    assert client.put("/b", bytes(500 * KIB)).status == 201
    assert client.request("DELETE", "/a").status == 204
    assert client.put("/c", bytes(500 * KIB)).status == 201
    assert sorted(read_tree(daemon.store)) == ["b", "c"]


def test_usage_includes_existing_files_and_excludes_externally_removed_files(start):
    daemon = start_store(start, QUOTA_INI, {"store/deep/down/old": bytes(1000 * KIB)})
    assert daemon.client().put("/new", "x").status == 507
    (daemon.store / "deep/down/old").unlink()
    client = daemon.client()
    wait_until(lambda: client.put("/new", "x").status == 201)


@pytest.mark.fuse
def test_routes_that_share_a_store_count_it_once(start, temp_directory):
    write_files(temp_directory, {"backing/old": bytes(999 * KIB)})
    (temp_directory / "backing").chmod(0o777)
    with SlowDisk(temp_directory, delay_ms=10) as disk:
        daemon = start("".join(f"[route /{name}]\nstore = {disk.path}\nanonymous_writes = on\n"
                               "sync = off\nmax_size = 1000k\n" for name in "abc"))
        assert daemon.client().put("/c/last", bytes(KIB)).status == 201
        assert daemon.client().put("/a/more", "x").status == 507
        assert daemon.stop() == 0


@pytest.mark.root
def test_usage_includes_files_on_any_device_but_not_other_mounts(start):
    """On an overlay of two file systems, a file's st_dev differs from its directory's."""
    mounts = """set -e
        mount -t tmpfs tmpfs top; mkdir -m 777 top/upper top/work
        mount -t overlay -o lowerdir=lower,upperdir=top/upper,workdir=top/work,xino=off none store
        mount --bind elsewhere store/mounted; exec "$@" """
    files = {"lower/a/old": bytes(999 * KIB), "lower/mounted/": "", "top/": "", "store/": "",
             "elsewhere/file": bytes(KIB)}
    daemon = start(QUOTA_INI, files, launch=False)
    wrapper = ["unshare", "--mount", "sh", "-c", mounts, "sh"]
    if subprocess.run([*wrapper, "true"], cwd=daemon.dir, capture_output=True).returncode:
        pytest.skip("cannot mount an overlay")
    daemon.launch(wrapper=wrapper)
    assert daemon.client().put("/new", bytes(KIB + 1)).status == 507
    assert daemon.client().put("/new", bytes(KIB)).status == 201


def test_oldest_files_are_evicted_with_their_directories(start):
    daemon = start_store(start, EVICTION_INI)
    client = daemon.client()
    for number in range(30):
        assert client.put(f"/{number}/file", bytes(100 * KIB)).status == 201
        os.utime(daemon.store / f"{number}/file", (1e9 + number, 1e9 + number))
        wait_until(lambda: get_store_size(daemon) <= 1000 * KIB
                   and all(read_tree(daemon.store).values()))
    remaining = sorted(map(int, set(os.listdir(daemon.store)) - {".uploads"}))
    assert remaining in (list(range(20, 30)), list(range(21, 30)))


def test_rejected_upload_evicts_nothing_and_a_large_upload_is_retained(start):
    daemon = start_store(start, EVICTION_INI, {"store/old": bytes(900 * KIB)})
    os.utime(daemon.store / "old", (1e9, 1e9))
    client = daemon.client()
    assert client.put("/new", bytes(1001 * KIB)).status == 507
    assert client.put("/new", bytes(990 * KIB), {"Content-MD5": "A" * 22}).status == 400
    assert list(read_tree(daemon.store)) == ["old"]
    assert client.put("/new", bytes(990 * KIB)).status == 201
    wait_until(lambda: list(read_tree(daemon.store)) == ["new"])


def test_eviction_at_start_skips_files_that_no_request_could_delete(start):
    protected_files = {"store/.git/config": "c", "store/tokens": "sesame\n", "outside/file": "f",
                       "store/inner/file": bytes(2000 * KIB)}
    daemon = start_store(start, """
[route /]
store = store
write_tokens = store/tokens
max_size = 10k
evict = oldest

[route /inner]
store = store/inner
anonymous_writes = on
""", protected_files)
    (daemon.store / "link").symlink_to("../outside")
    for name in protected_files:
        os.utime(daemon.dir / name, (1e9, 1e9))
    daemon.write({f"store/{number}": bytes(10) for number in range(3000)})
    assert daemon.run_command("reload").returncode == 0
    wait_until(lambda: 800 < len(os.listdir(daemon.store)) < 1030)
    assert all((daemon.dir / name).exists() for name in protected_files)
