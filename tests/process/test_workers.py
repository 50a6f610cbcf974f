"""Workers that crash or hang, and the daemon's shutdown."""

import hashlib
import os
import signal
import time

import pytest

from support.processes import get_descriptors, is_running
from support.response import Truncated
from support.slow_disk import SlowDisk
from support.sockets import wait_until_read
from support.waiting import wait_until

ROUTES = "[route /]\nrespond = hello\n[route /hash]\napi = hash\n[route /health]\napi = health\n"
GET = "GET / HTTP/1.1\r\nHost: x\r\n\r\n"


def begin_upload(daemon):
    connection = daemon.connect()
    connection.send("POST /hash HTTP/1.1\r\nHost: x\r\nContent-Length: 3\r\n\r\na")
    wait_until_read(connection.socket)
    return connection


def is_rejecting_connections(daemon):
    try:
        daemon.connect().close()
    except ConnectionError:
        return True
    return False


def get_serving_pids(daemon):
    lines = daemon.run_command("status").stdout.splitlines()
    return {int(line.split()[1]) for line in lines if " serving " in line}


def test_a_crash_resets_no_queued_connection(start):
    daemon = start(ROUTES)
    daemon.expect_crash = True
    worker, = daemon.get_worker_pids()
    os.kill(worker, signal.SIGSTOP)
    connections = [daemon.connect() for _ in range(20)]
    os.kill(worker, signal.SIGKILL)
    assert [connection.send_request(GET).text for connection in connections] == ["hello"] * 20
    assert f"worker {worker} killed by signal 9" in daemon.log


def test_a_replacement_runs_the_config_that_was_loaded(start):
    daemon = start(ROUTES)
    daemon.expect_crash = True
    daemon.configure("[route /]\nrespond = edited")
    os.kill(*daemon.get_worker_pids(), signal.SIGKILL)
    daemon.wait_for_log("killed by")
    assert daemon.client().get("/").text == "hello"


def test_replacement_starts_after_document_root_is_removed(start):
    daemon = start(ROUTES + "[route /files]\nfiles = www", files={"www/": ""})
    daemon.expect_crash = True
    (daemon.dir / "www").rmdir()
    os.kill(*daemon.get_worker_pids(), signal.SIGKILL)
    daemon.wait_for_log("killed by")
    assert daemon.client().get("/").text == "hello"


def test_repeated_crashes_back_off_while_sockets_are_reassigned(start):
    daemon = start("[server]\nworkers = 2\n" + ROUTES)
    daemon.expect_crash = True
    remaining_pid = daemon.get_worker_pids()[0]
    descriptor_count = len(get_descriptors(remaining_pid))
    for crashes in range(1, 6):
        killed_pid, = wait_until(lambda: set(daemon.get_worker_pids()) - {remaining_pid})
        killed_at = time.monotonic()
        os.kill(killed_pid, signal.SIGKILL)
        daemon.wait_for_log("killed by", crashes)
    wait_until(lambda: len(get_descriptors(remaining_pid)) == descriptor_count + 1,
               "the socket to be reassigned")
    for _ in range(20):
        with daemon.connect() as connection:
            assert connection.send_request(GET).text == "hello"
    wait_until(lambda: len(get_serving_pids(daemon)) == 2)
    assert time.monotonic() - killed_at >= 0.75
    wait_until(lambda: len(get_descriptors(remaining_pid)) == descriptor_count,
               "the socket to be released")


def test_a_worker_whose_loop_stops_is_replaced(start):
    daemon = start("[server]\nheartbeat_timeout = 2s\n" + ROUTES)
    daemon.expect_crash = True
    worker, = daemon.get_worker_pids()
    os.kill(worker, signal.SIGSTOP)
    assert daemon.client().get("/").text == "hello"
    daemon.wait_for_log(f"worker {worker} killed by the supervisor: its loop stopped")
    wait_until(lambda: not is_running(worker))


def test_term_to_a_worker_replaces_it_gracefully(start):
    daemon = start(ROUTES)
    worker, = daemon.get_worker_pids()
    upload = begin_upload(daemon)
    os.kill(worker, signal.SIGTERM)
    wait_until(lambda: get_serving_pids(daemon) - {worker})
    assert upload.send_request("bc").status == 200
    upload.close()
    wait_until(lambda: not is_running(worker))


@pytest.mark.parametrize("hung", [False, True])
def test_workers_never_outlive_the_supervisor(start, hung):
    daemon = start("[server]\nworkers = 2\n" + ROUTES)
    daemon.expect_status = -signal.SIGKILL
    workers = daemon.get_worker_pids()
    if hung:
        os.kill(workers[0], signal.SIGSTOP)
    daemon.signal(signal.SIGKILL)
    wait_until(lambda: not any(map(is_running, workers)))


@pytest.mark.parametrize("send", [os.kill, os.killpg])
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_stop_finishes_requests_in_flight(start, send, number):
    daemon = start("[server]\nworkers = 2\n" + ROUTES)
    upload = begin_upload(daemon)
    send(daemon.pid, number)
    wait_until(lambda: is_rejecting_connections(daemon))
    response = upload.send_request("bc")
    assert hashlib.sha256(b"abc").hexdigest() in response.text
    assert response.headers["connection"] == "close"
    upload.close()
    assert daemon.wait() == 0


def test_idle_connection_does_not_delay_a_stop(start):
    daemon = start(ROUTES)
    connection = daemon.connect()
    connection.send_request(GET)
    daemon.signal(signal.SIGTERM)
    assert connection.read_until_close() == b""
    connection.close()
    assert daemon.wait() == 0


@pytest.mark.parametrize("setting, second", [("drain_timeout = 100ms", False), ("", True),
                                             ("stop_delay = 1h", True)])
def test_deadline_or_second_signal_aborts_requests(start, setting, second):
    daemon = start(f"[server]\n{setting}\n" + ROUTES)
    upload = begin_upload(daemon)
    daemon.signal(signal.SIGTERM)
    if second:
        daemon.wait_for_log("stopping")
        daemon.signal(signal.SIGTERM)
    assert daemon.wait() == 0
    with pytest.raises(Truncated):
        upload.read_response()
    assert "resets 1 unfinished" in daemon.log


def test_hung_worker_does_not_delay_a_stop(start):
    daemon = start(ROUTES)
    daemon.expect_crash = True
    worker, = daemon.get_worker_pids()
    os.kill(worker, signal.SIGSTOP)
    daemon.signal(signal.SIGTERM)
    daemon.wait_for_log("stopping")
    assert daemon.stop() == 0
    assert not is_running(worker)


def test_health_fails_during_the_stop_delay_while_all_else_is_served(start):
    daemon = start("[server]\nstop_delay = 1h\n" + ROUTES)
    daemon.expect_crash = True
    assert daemon.client().get("/health").status == 200
    daemon.signal(signal.SIGTERM)
    wait_until(lambda: daemon.client().get("/health").status == 503)
    assert daemon.client().get("/").text == "hello"
    assert "stopping" in daemon.run_command("status").stdout
    assert "stopping" in daemon.run_command("reload").stderr

    os.kill(*daemon.get_worker_pids(), signal.SIGKILL)
    daemon.wait_for_log("killed by")
    assert daemon.client().get("/health").status == 503


def test_listeners_close_after_the_stop_delay(start):
    daemon = start("[server]\nstop_delay = 300ms\n" + ROUTES)
    start_time = time.monotonic()
    assert daemon.stop() == 0
    assert time.monotonic() - start_time >= 0.29


@pytest.mark.fuse
def test_stalled_disk_does_not_delay_a_stop(start, temp_directory):
    with SlowDisk(temp_directory) as disk:
        (disk.backing / "file").write_text("text")
        daemon = start(f"[server]\ndrain_timeout = 0s\n[route /]\nfiles = {disk.path}")
        daemon.expect_crash = True
        disk.stall()
        daemon.connect().send("GET /file HTTP/1.1\r\nHost: x\r\n\r\n")
        disk.wait_until_stalled()
        daemon.signal(signal.SIGTERM)
        assert daemon.wait() == 0
        assert "still waiting for a disk" in daemon.log and is_rejecting_connections(daemon)
