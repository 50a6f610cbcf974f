"""A request that is sent after a change gets the new content. These tests wait only for changes
that inotify does not report."""

import mmap
import os
import shutil
import signal
from pathlib import Path

import pytest

from support.waiting import wait_until


@pytest.fixture
def site(start):
    daemon = start("[server]\nworkers = 2\n[route /]\nfiles = site/current", launch=False, files={
        "site/one/a/b/c.txt": "old", "site/one/x/b/c.txt": "new", "site/two/a/b/c.txt": "new",
        "next/current/a/b/c.txt": "new"})
    os.symlink("one", daemon.dir / "site/current")
    daemon.launch()
    return daemon


def get_results(clients, target):
    responses = [client.get(target) for client in clients]
    return {response.text if response.status == 200 else response.status for response in responses}


def replace_symlink(link, target):
    os.symlink(target, "temporary")
    os.replace("temporary", link)


def overwrite_preserving_times(path):
    before = os.stat(path)
    with open(path, "r+") as file:
        file.write("new")
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def replace_directory(old, new):
    os.rename(old, "gone")
    os.rename(new, old)


FILE = "site/one/a/b/c.txt"
CHANGES = {
    "write": (lambda: Path(FILE).write_text("new"), "new"),
    "write with the same size and date": (lambda: overwrite_preserving_times(FILE), "new"),
    "truncate": (lambda: os.truncate(FILE, 1), "o"),
    "rename over": (lambda: os.replace("site/two/a/b/c.txt", FILE), "new"),
    "rename away": (lambda: os.rename(FILE, "gone"), 404),
    "delete": (lambda: os.unlink(FILE), 404),
    "chmod": (lambda: os.chmod(FILE, 0), 403),
    "chmod of a directory": (lambda: os.chmod("site/one/a", 0), 403),
    "chmod above the root": (lambda: os.chmod("site", 0), 403),
    "file becomes a link": (lambda: replace_symlink(FILE, "../../x/b/c.txt"), "new"),
    "file becomes a link out": (lambda: replace_symlink(FILE, "../../../two/a/b/c.txt"), 404),
    "directory replaced": (lambda: replace_directory("site/one/a", "site/one/x"), "new"),
    "root removed": (lambda: shutil.rmtree("site/one"), 404),
    "root's link swapped": (lambda: replace_symlink("site/current", "two"), "new"),
    "root's target replaced": (lambda: replace_directory("site/one", "site/two"), "new"),
    "root's parent replaced": (lambda: replace_directory("site", "next"), "new"),
}


@pytest.mark.parametrize("change", CHANGES)
def test_change_invalidates_cache_of_every_worker_immediately(site, monkeypatch, change):
    apply_change, expected = CHANGES[change]
    monkeypatch.chdir(site.dir)
    clients = [site.client() for _ in range(8)]
    assert get_results(clients, "/a/b/c.txt") == {"old"}
    apply_change()
    assert get_results(clients, "/a/b/c.txt") == {expected}


def test_negative_entries_and_symlinks_are_invalidated(site, monkeypatch):
    monkeypatch.chdir(site.dir)
    clients = [site.client() for _ in range(8)]
    assert get_results(clients, "/p/q/c.txt") == get_results(clients, "/p/") == {404}
    site.write({"site/one/p/index.html": "index"})
    assert get_results(clients, "/p/") == {"index"} and get_results(clients, "/p/q/c.txt") == {404}
    replace_symlink("site/one/p/q", "../hop/b")
    assert get_results(clients, "/p/q/c.txt") == {404}
    replace_symlink("site/one/hop", "a")
    assert get_results(clients, "/p/q/c.txt") == {"old"}
    Path(FILE).write_text("edited")
    assert get_results(clients, "/p/q/c.txt") == {"edited"}
    replace_symlink("site/one/hop", "x")
    assert get_results(clients, "/p/q/c.txt") == {"new"}


@pytest.mark.parametrize("size, rounds", [(10, 500), (100_000, 50), (1_100_000, 10)])
def test_writes_to_open_file_invalidate_cache(site, protocol, size, rounds):
    client = site.client(protocol)
    with open(site.dir / FILE, "wb", buffering=0) as file:
        for number in range(rounds):
            content = (b"%d" % number).rjust(size)
            os.pwrite(file.fileno(), content, 0)
            for _ in range(2):
                assert client.get("/a/b/c.txt").body == content


def run_while_worker_is_stopped(daemon, apply_change):
    [worker] = daemon.get_worker_pids()
    os.kill(worker, signal.SIGSTOP)
    try:
        wait_until(lambda: ") T " in Path(f"/proc/{worker}/stat").read_text())
        apply_change()
    finally:
        os.kill(worker, signal.SIGCONT)


@pytest.mark.parametrize("overflow", [False, True])
def test_change_is_detected_when_socket_was_readable_first(start, overflow):
    daemon = start("[route /]\nfiles = www", files={"www/a.txt": "old", "www/0": "", "www/1": ""})
    connection = daemon.connect()
    assert connection.send_request("GET /a.txt HTTP/1.1\r\nHost: x\r\n\r\n").text == "old"
    limit = int(Path("/proc/sys/fs/inotify/max_queued_events").read_text())

    def apply_change():
        connection.send("GET /a.txt HTTP/1.1\r\n")
        for number in range(limit + 1 if overflow else 0):
            os.utime(f"{daemon.dir}/www/{number % 2}")
        (daemon.dir / "www/a.txt").write_text("new")
        connection.send("Host: x\r\n\r\n")

    run_while_worker_is_stopped(daemon, apply_change)
    assert connection.read_response().text == "new"


def test_revalidation_detects_changes_without_inotify_events(start):
    names = ["linked", "mapped", "idle"]
    daemon = start("[route /]\nfiles = www", files={f"www/{name}": "old" for name in names})
    client = daemon.client()
    for name in ("linked", "idle"):
        os.link(daemon.dir / "www" / name, daemon.dir / name)
    with open(daemon.dir / "www/mapped", "r+b") as file, mmap.mmap(file.fileno(), 0) as mapping:
        assert get_results([client], "/idle") == {"old"}
        for text in ("one", "two"):
            assert client.get("/linked").status == client.get("/mapped").status == 200
            mapping[:] = text.encode()
            for name in ("linked", "idle"):
                (daemon.dir / name).write_text(text)
            wait_until(lambda: client.get("/linked").text == client.get("/mapped").text == text)
    assert client.get("/idle").text == "two"  # a second has passed, so the entry has expired


@pytest.mark.root
def test_unwatched_file_is_revalidated_on_each_request(start):
    daemon = start("[route /]\nfiles = www", files={"www/closed/index.html": ""})
    (daemon.dir / "www/closed").chmod(0o711)
    client = daemon.client()
    assert client.get("/closed").status == 301
    for text in map(str, range(20)):
        assert client.get(f"/closed/{text}").status == 404
        daemon.write({"www/closed/index.html": text, f"www/closed/{text}": text})
        assert client.get("/closed/").text == client.get(f"/closed/{text}").text == text
    assert len(daemon.wait_for_log("cannot watch")) == 1
