"""The event loop never blocks: a stalled disk delays only the requests that need it."""

import os
import subprocess

import pytest

from support.slow_disk import SlowDisk
from support.waiting import wait_until

pytestmark = pytest.mark.fuse

INI = """
    [server]
    {server}
    [route /]
    files = www
    [route /slow]
    files = {disk}
    [route /health]
    api = health
"""
DIRECTORY_COUNT = 40  # more than the pool has threads


@pytest.fixture
def disk(temp_directory):
    with SlowDisk(temp_directory) as mounted:
        for number in range(DIRECTORY_COUNT):
            (mounted.backing / str(number)).mkdir()
            (mounted.backing / str(number) / "a.txt").write_text(f"slow {number}")
        yield mounted


@pytest.fixture
def start_daemon(disk, start):
    def launch_daemon(server=""):
        files = {f"www/{number}.txt": f"quick {number}" for number in range(DIRECTORY_COUNT)}
        return start(INI.format(server=server, disk=disk.path), files=files)
    yield launch_daemon
    disk.resume()


def send_request(daemon, target):
    connection = daemon.connect()
    connection.send(f"GET {target} HTTP/1.1\r\nHost: x\r\n\r\n")
    return connection


def assert_other_routes_respond(daemon):
    client = daemon.client()
    assert client.get("/health").status == 200
    for number in range(DIRECTORY_COUNT):
        assert client.get(f"/{number}.txt").text == f"quick {number}"


def test_stalled_disk_blocks_only_its_own_uncached_files(disk, start_daemon):
    daemon = start_daemon()
    client = daemon.client()
    assert client.get("/0.txt").status == client.get("/slow/0/a.txt").status == 200
    disk.stall()
    waiting = [send_request(daemon, f"/slow/{n}/a.txt") for n in range(1, DIRECTORY_COUNT)]
    disk.wait_until_stalled()
    assert_other_routes_respond(daemon)
    assert client.get("/slow/0/a.txt").text == "slow 0"
    disk.resume()
    assert [connection.read_response().text for connection in waiting] == [
        f"slow {n}" for n in range(1, DIRECTORY_COUNT)]


def test_cached_file_is_served_while_revalidation_stalls(disk, start_daemon):
    client = start_daemon().client()
    assert client.get("/slow/0/a.txt").status == 200
    disk.stall()
    wait_until(lambda: client.get("/slow/0/a.txt").text == "slow 0" and disk.get_stalled_count())
    assert client.get("/slow/0/a.txt").text == "slow 0"


@pytest.mark.parametrize("size", [8 << 20, 80 << 20], ids=["copied", "sendfile"])
def test_stalled_download_blocks_no_other_request(disk, start_daemon, protocol, size):
    with open(disk.backing / "large", "wb") as large:
        large.truncate(size)
    daemon = start_daemon()
    download = daemon.client(protocol).get("/slow/large", stream=True)
    received = len(next(download.fragments))
    disk.stall()
    assert_other_routes_respond(daemon)
    disk.resume()
    assert received + sum(map(len, download.fragments)) == size


def test_close_on_stalled_disk_blocks_no_other_request(disk, start_daemon):
    with open(disk.backing / "large", "wb") as large:
        large.truncate(200 << 20)
    daemon = start_daemon()
    connection = send_request(daemon, "/slow/large")
    connection.read_response(stream=True)
    disk.stall()
    connection.close()
    disk.wait_until_stalled()
    assert_other_routes_respond(daemon)


def test_pool_timeout_returns_503(disk, start_daemon):
    daemon = start_daemon("pool_timeout = 200ms")
    disk.stall()
    for connection in [send_request(daemon, f"/slow/{n}/a.txt") for n in range(DIRECTORY_COUNT)]:
        response = connection.read_response()
        assert response.status == 503 and "retry-after" in response.headers
    disk.resume()
    wait_until(lambda: daemon.client().get("/slow/1/a.txt").text == "slow 1")


def test_clients_can_disconnect_during_load(disk, start_daemon):
    daemon = start_daemon()
    disk.stall()
    connections = [send_request(daemon, f"/slow/{n // 2}/a.txt")
                   for n in range(2 * DIRECTORY_COUNT)]
    disk.wait_until_stalled()
    for connection in connections[1:]:
        connection.close()
    assert_other_routes_respond(daemon)
    disk.resume()
    assert connections[0].read_response().text == "slow 0"


def test_change_by_another_host_is_detected(disk, start_daemon):
    client = start_daemon().client()
    assert client.get("/slow/0/a.txt").text == "slow 0"
    assert client.get("/slow/0/new.txt").status == 404
    (disk.backing / "0/a.txt").write_text("changed elsewhere")
    (disk.backing / "0/new.txt").write_text("new")
    wait_until(lambda: client.get("/slow/0/a.txt").text == "changed elsewhere")
    wait_until(lambda: client.get("/slow/0/new.txt").text == "new")


def test_request_after_change_does_not_join_earlier_load(disk, temp_directory, start):
    (temp_directory / "next/1").mkdir(parents=True)
    (temp_directory / "next/1/a.txt").write_text("next release")
    (temp_directory / "current").symlink_to(disk.path)
    daemon = start(f"[route /]\nfiles = {temp_directory}/current")
    disk.stall()
    early = send_request(daemon, "/1/a.txt")
    disk.wait_until_stalled()
    (temp_directory / "link").symlink_to("next")
    os.replace(temp_directory / "link", temp_directory / "current")
    assert daemon.client().get("/1/a.txt").text == "next release"
    disk.resume()
    assert early.read_response().text == "slow 1"
    assert daemon.client().get("/1/a.txt").text == "next release"


def test_mount_over_cached_directory_is_watched(temp_directory, start):
    (temp_directory / "a.txt").write_text("below")
    client = start(f"[route /]\nfiles = {temp_directory}").client()
    assert client.get("/a.txt").text == "below"
    subprocess.run(["mount", "-t", "tmpfs", "-o", "mode=755", "tmpfs", temp_directory], check=True)
    try:
        wait_until(lambda: client.get("/a.txt").status == 404)
        for text in map(str, range(5)):
            (temp_directory / "a.txt").write_text(text)
            assert client.get("/a.txt").text == text
    finally:
        subprocess.run(["umount", "--lazy", temp_directory], check=True)
