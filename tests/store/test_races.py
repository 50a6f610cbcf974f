"""Concurrent clients and workers on one store."""

import fcntl
import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.dates import wait_for_valid_date
from support.processes import NO_QUARANTINE, get_peak_memory
from support.slow_disk import SlowDisk
from support.stores import (OPEN_STORE, format_put_headers, list_staged_uploads, read_tree,
                            start_store)
from support.waiting import wait_until

MIB = 1 << 20


@pytest.fixture(scope="module")
def daemon(start_for_module):
    return start_store(start_for_module, "[server]\nworkers = 4\n" + OPEN_STORE)


def race_uploads(daemon, targets, headers):
    """Sends the bodies (00, 01...) only after every upload has passed its early checks."""
    connections = [daemon.connect() for _ in targets]
    for connection, target in zip(connections, targets):
        assert connection.send_request(
            format_put_headers(target, 2, headers | {"Expect": "100-continue"})).status == 100
    for number, connection in enumerate(connections):
        connection.send(f"{number:02}")
    return [connection.read_response().status for connection in connections]


@pytest.mark.parametrize("target", ["/created", "/in/new/directories"])
def test_exactly_one_of_50_concurrent_creates_succeeds(daemon, target):
    statuses = race_uploads(daemon, [target] * 50, {"If-None-Match": "*"})
    assert sorted(statuses) == [201] + [412] * 49
    assert daemon.client().get(target).text == f"{statuses.index(201):02}"


@pytest.mark.parametrize("header_name, validator",
                         [("If-Match", "etag"), ("If-Unmodified-Since", "last-modified")])
def test_exactly_one_of_50_concurrent_replacements_succeeds(daemon, header_name, validator):
    (daemon.store / validator).write_text("old")
    wait_for_valid_date(daemon.client(), f"/{validator}")
    value = daemon.client().head(f"/{validator}").headers[validator]
    assert sorted(race_uploads(daemon, [f"/{validator}"] * 50,
                               {header_name: value})) == [204] + [412] * 49


def test_pipelined_read_observes_the_preceding_write(start):
    daemon = start_store(start, "[server]\nworkers = 1\n" + OPEN_STORE + "sync = off\n")
    connections, iterations = [daemon.connect() for _ in range(16)], range(40)
    for name, connection in enumerate(connections):
        get, delete = (f"{method} /{name} HTTP/1.1\r\nHost: a\r\n\r\n"
                       for method in ("GET", "DELETE"))
        put = format_put_headers(f"/{name}", 2).decode()
        connection.send("".join(f"{put}{iteration:02}{get}{delete}{get}"
                                for iteration in iterations))
    for connection in connections:
        for iteration in iterations:
            responses = [connection.read_response() for _ in range(4)]
            assert [response.status for response in responses] == [201, 200, 204, 404]
            assert responses[1].text == f"{iteration:02}"


def test_concurrent_uploads_share_new_directories(daemon):
    assert race_uploads(daemon, [f"/shared/{n % 3}/deep/{n}" for n in range(30)], {}) == [201] * 30
    assert len(read_tree(daemon.store / "shared")) == 30


def test_compare_and_swap_loses_no_update(daemon):
    def increment_counter(client):
        for _ in range(10):
            while True:
                response = client.get("/counter")
                headers = {"If-Match": response.headers["etag"]}
                if client.put("/counter", str(int(response.text) + 1), headers).status == 204:
                    break
    daemon.client().put("/counter", "0")
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(increment_counter, [daemon.client() for _ in range(6)]))
    assert daemon.client().get("/counter").text == "60"


def test_next_get_on_any_worker_observes_a_write(daemon):
    clients = [daemon.client() for _ in range(12)]
    for number, writer in enumerate(clients):
        assert writer.put("/fresh/file", str(number)).status == 201
        assert {client.get("/fresh/file").text for client in clients} == {str(number)}
        assert writer.request("DELETE", "/fresh/file").status == 204
        assert {client.get("/fresh/file").status for client in clients} == {404}


def test_reload_does_not_remove_an_upload_in_progress(start):
    daemon = start_store(start)
    connection = daemon.connect()
    connection.send(format_put_headers("/slow", 2 * MIB) + bytes(MIB))
    active_uploads = wait_until(lambda: list_staged_uploads(daemon.store))
    (daemon.store / ".uploads/0123456789abcdef").touch()
    assert daemon.run_command("reload").returncode == 0
    wait_until(lambda: list_staged_uploads(daemon.store) == active_uploads)
    assert daemon.client().put("/quick", "holds no lock").status == 201
    assert connection.send_request(bytes(MIB)).status == 201
    assert read_tree(daemon.store) == {"slow": bytes(2 * MIB), "quick": b"holds no lock"}


def test_contended_lock_blocks_no_thread_and_times_out_with_503(start):
    daemon = start_store(start, "[server]\nthreads = 1\npool_timeout = 1s\n" + OPEN_STORE,
                         {"store/old": "old"})
    lock_descriptor = os.open(daemon.store, os.O_RDONLY)
    fcntl.flock(lock_descriptor, fcntl.LOCK_EX)
    connection = daemon.connect()
    connection.send(format_put_headers("/new", 3) + b"new")
    wait_until(lambda: list_staged_uploads(daemon.store))
    assert daemon.client().get("/old").text == "old"
    assert connection.read_response().status == 503
    os.close(lock_descriptor)
    wait_until(lambda: read_tree(daemon.store) == {"old": b"old"})
    assert daemon.client().put("/new", "new").status == 201


@pytest.mark.fuse
def test_stalled_store_blocks_nothing_else_and_commits_nothing_after_the_timeout(start,
                                                                                 temp_directory):
    with SlowDisk(temp_directory) as disk:
        disk.backing.chmod(0o777)
        daemon = start(f"[server]\npool_timeout = 500ms\n[route /]\nstore = {disk.path}\n"
                       "anonymous_writes = on\n[route /hash]\napi = hash")
        assert daemon.client().put("/first", "first").status == 201
        disk.stall()
        connection = daemon.connect()
        connection.send(format_put_headers("/late", 4) + b"late")
        disk.wait_until_stalled()
        assert daemon.client().post("/hash", bytes(MIB)).status == 200
        assert connection.read_response().status == 503
        disk.resume()
        assert daemon.stop() == 0
        assert read_tree(disk.backing) == {"first": b"first"}


def test_upload_uses_constant_memory(start):
    daemon = start_store(start, OPEN_STORE + "sync = off", env=NO_QUARANTINE)

    def measure_upload_peak(count):
        assert daemon.client().put(f"/{count}", iter([bytes(MIB)] * count)).status == 201
        return get_peak_memory(daemon.get_worker_pids()[0])
    initial_peak = measure_upload_peak(8)
    assert measure_upload_peak(128) - initial_peak < 24 * MIB
