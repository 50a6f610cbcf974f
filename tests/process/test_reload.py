"""Reloads and upgrades apply any change, lose nothing, and change nothing if they fail."""

import concurrent.futures
import os
import random
import re
import shutil
import signal
import socket

import pytest

from support.daemon import run_reactord
from support.load import run_error_free_load
from support.paths import BINARY
from support.processes import get_descriptors, is_running
from support.slow_disk import SlowDisk
from support.sockets import wait_until_read
from support.waiting import TIMEOUT_SECONDS, wait_until
from support.raw_connection import RawConnection

GET = "GET / HTTP/1.1\r\nHost: x\r\n\r\n"
MAIN = "[listen main]\naddress = 127.0.0.1:$port\n"

both_changes = pytest.mark.parametrize("change", ["reload", "upgrade"])


def make_ini(text, server="", more=""):
    return f"[server]\n{server}\n[route /]\nrespond = {text}\n{more}"


def run_change(daemon, change, ini=None):
    if ini:
        daemon.configure(ini)
    result = daemon.run_command(change)
    assert result.returncode == 0, result.stderr
    return result.stdout


def fetch_bodies(daemon, address=None, count=1):
    """Returns the response bodies of `count` new connections."""
    texts = set()
    for _ in range(count):
        with daemon.connect(address) as connection:
            texts.add(connection.send_request(GET).text)
    return texts


def install_binary(directory, content=None):
    """As a package manager does: a new file, renamed over the old."""
    (directory / "new").write_bytes(BINARY.read_bytes() if content is None else content)
    (directory / "new").chmod(0o755)
    return (directory / "new").rename(directory / "reactord")


def get_request_count(daemon):
    return int(re.search(r"^requests +(\d+)", run_change(daemon, "status"), re.M)[1])


def is_running_binary(pid, binary):
    return os.path.samefile(f"/proc/{pid}/exe", binary)


@both_changes
def test_the_next_connection_sees_the_change_whatever_the_worker_count(start, change):
    daemon = start(make_ini("first", "workers = 2"))
    for workers in (4, 1, 3):
        output = run_change(daemon, change, make_ini(workers, f"workers = {workers}"))
        assert f"{workers} worker" in output
        assert fetch_bodies(daemon, count=30) == {str(workers)}
        wait_until(lambda: len(daemon.get_worker_pids()) == workers)


def test_hup_reloads(start):
    daemon = start(make_ini("old"))
    daemon.configure(make_ini("new"))
    daemon.signal(signal.SIGHUP)
    daemon.wait_for_log("reloaded")
    assert fetch_bodies(daemon) == {"new"}


@both_changes
def test_listeners_are_added_and_removed(start, change):
    daemon = start(make_ini("old", more=MAIN + "[listen gone]\naddress = unix:gone"))
    run_change(daemon, change,
               make_ini("new", more="[listen added]\naddress = 127.0.0.1:$port_added\n"
                                    "[listen local]\naddress = unix:local"))
    assert fetch_bodies(daemon, daemon.ports["added"]) == {"new"}
    assert fetch_bodies(daemon, daemon.dir / "local") == {"new"}
    assert not (daemon.dir / "gone").exists()
    with pytest.raises(ConnectionRefusedError):
        daemon.connect()


def test_a_listener_moves_between_one_address_and_all_on_its_port(start):
    daemon = start(make_ini("one"))
    run_change(daemon, "reload", make_ini("all", more="[listen main]\naddress = :$port"))
    assert fetch_bodies(daemon) == fetch_bodies(daemon, ("127.0.0.2", daemon.port)) == {"all"}
    run_change(daemon, "reload", make_ini("one"))
    assert fetch_bodies(daemon) == {"one"}


def test_the_control_socket_can_move(start):
    daemon = start(make_ini("old"))
    daemon.configure(make_ini("new", "control = moved.sock"))
    assert run_reactord("reload", "--control", daemon.control).returncode == 0
    assert daemon.run_command("status").returncode == 0 and not daemon.control.exists()


@both_changes
@pytest.mark.parametrize("ini, cause", [
    (make_ini("new", "wrokers = 2"), "wrokers"),
    (make_ini("new", more="[route /a]\nfiles = missing"), "does not exist"),
    (make_ini("new", more="[listen a]\naddress = 127.0.0.1:$port_free\n"
                          "[listen b]\naddress = 127.0.0.1:$port_taken"), "in use"),
], ids=["key", "directory", "port"])
def test_invalid_config_is_rejected_and_the_old_one_serves(start, change, ini, cause):
    daemon = start(make_ini("old"))
    workers = daemon.get_worker_pids()
    daemon.configure(ini)
    with socket.create_server(("127.0.0.1", daemon.ports["taken"])):
        result = run_reactord(change, "--control", daemon.control)
    assert result.returncode == 1 and cause in result.stderr and "reactord.ini:" in result.stderr
    assert fetch_bodies(daemon) == {"old"} and daemon.get_worker_pids() == workers
    socket.create_server(("127.0.0.1", daemon.ports["free"])).close()
    run_change(daemon, change, make_ini("fixed"))
    assert fetch_bodies(daemon) == {"fixed"}


@pytest.mark.fuse
def test_reload_onto_stalled_disk_times_out(start, temp_directory):
    daemon = start(make_ini("old"))
    with SlowDisk(temp_directory) as disk:
        disk.stall()
        daemon.configure(f"[route /]\nfiles = {disk.path}/www")
        result = daemon.run_command("reload")
        assert result.returncode == 1 and "timed out" in result.stderr
        assert fetch_bodies(daemon) == {"old"}
        assert daemon.stop() == 0


def test_only_an_upgrade_moves_to_the_binary_on_disk(start, temp_directory):
    daemon = start(make_ini("hello"), binary=install_binary(temp_directory))
    daemon.expect_crash = True
    binary = install_binary(temp_directory)
    run_change(daemon, "reload")
    wait_until(lambda: len(daemon.get_worker_pids()) == 1)
    os.kill(*daemon.get_worker_pids(), signal.SIGKILL)
    daemon.wait_for_log("killed by")
    assert fetch_bodies(daemon) == {"hello"}
    assert not any(is_running_binary(pid, binary)
                   for pid in [daemon.pid, *daemon.get_worker_pids()])

    assert "upgraded" in run_change(daemon, "upgrade")
    wait_until(lambda: len(daemon.get_worker_pids()) == 1)
    assert all(is_running_binary(pid, binary) for pid in [daemon.pid, *daemon.get_worker_pids()])
    os.kill(*daemon.get_worker_pids(), signal.SIGKILL)
    daemon.wait_for_log("killed by", 2)
    assert fetch_bodies(daemon) == {"hello"}


def test_upgrade_resolves_symlink_again(start, temp_directory):
    (temp_directory / "current").symlink_to(BINARY)
    daemon = start(make_ini("hello"), binary=temp_directory / "current")
    for name in ("second", "third"):
        (temp_directory / "current").unlink()
        (temp_directory / "current").symlink_to(shutil.copy(BINARY, temp_directory / name))
        run_change(daemon, "upgrade")
        assert is_running_binary(daemon.pid, temp_directory / name)


@pytest.mark.parametrize("corrupt, cause", [
    (lambda _: b"not a program", "cannot execute"),
    (lambda _: b"#!/bin/sh\n", "it is a script"),
    (lambda content: content.replace(b"/ld-linux", b"/xx-linux"), "its loader is missing"),
    (lambda content: content.replace(b"libuv.so", b"libxx.so"), "exited with status 127"),
    # The name goes to getenv, so it is intact in every build; a comparison with the value may be
    # compiled to immediate operands.
    (lambda content: content.replace(b"REACTORD_PROTOCOL", b"XXXXXXXX_PROTOCOL"),
     "restart is needed"),
    (None, "cannot open"),
], ids=["junk", "script", "loader", "library", "protocol", "missing"])
def test_invalid_binary_is_rejected_and_the_old_one_serves(start, temp_directory, corrupt, cause):
    daemon = start(make_ini("old", "workers = 2"), binary=install_binary(temp_directory))
    daemon.expect_crash = True
    daemon.configure(make_ini("new", "workers = 3"))
    if corrupt:
        install_binary(temp_directory, corrupt(BINARY.read_bytes()))
    else:
        (temp_directory / "reactord").unlink()
    result = daemon.run_command("upgrade")
    assert result.returncode == 1 and cause in result.stderr
    assert fetch_bodies(daemon, count=20) == {"old"}


def test_overrides_outlast_reloads_and_upgrades(start):
    daemon = start(make_ini("hello"), arguments=["-c", "reactord.ini", "--control", "$dir/given"])
    for change in ("reload", "upgrade", "reload", "status"):
        assert run_reactord(change, "--control", daemon.dir / "given").returncode == 0


@both_changes
def test_idle_connection_gets_one_more_healthy_response(start, change):
    daemon = start("[route /]\napi = health")
    connection = daemon.connect()
    assert "connection" not in connection.send_request(GET).headers
    run_change(daemon, change)
    response = connection.send_request(GET)
    assert (response.status, response.headers["connection"]) == (200, "close")
    assert connection.read_until_close() == b""


@both_changes
def test_old_worker_exits_at_the_drain_deadline(start, change):
    daemon = start("[server]\ndrain_timeout = 200ms\n[route /]\napi = hash")
    old, = daemon.get_worker_pids()
    connection = daemon.connect()
    connection.send("POST / HTTP/1.1\r\nHost: x\r\nContent-Length: 3\r\n\r\n")
    wait_until_read(connection.socket)
    run_change(daemon, change)
    wait_until(lambda: not is_running(old))


def test_concurrent_changes_all_apply_and_leak_no_descriptor(start):
    daemon = start(make_ini("hello", "workers = 2"))

    def count_stable_descriptors():
        wait_until(lambda: len(daemon.get_worker_pids()) == 2)
        run_change(daemon, "status")
        return len(get_descriptors(daemon.pid))
    before = count_stable_descriptors()
    with concurrent.futures.ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda change: run_change(daemon, change), ["reload", "upgrade"] * 3))
    assert "generation 7" in run_change(daemon, "status")
    wait_until(lambda: count_stable_descriptors() <= before)


def test_commands_report_the_cause_of_a_connection_failure(start):
    daemon = start(make_ini("hello"), launch=False)
    result = daemon.run_command("reload")
    assert result.returncode == 1
    assert f"no daemon is listening on {daemon.control}" in result.stderr
    daemon.config.write_text(daemon.expand(make_ini("hello", more=MAIN)))
    result = daemon.run_command("status")
    assert result.returncode == 1 and "no control socket" in result.stderr


def test_twenty_reloads_and_five_upgrades_under_load_lose_nothing(start, temp_directory):
    content = random.Random(1).randbytes(32 << 20)
    ini = "[server]\nworkers = {}\naccess_log = off\n[route /]\nfiles = www"
    daemon = start(ini.format(2), files={"www/small": "x" * 1024, "www/large": content},
                   binary=install_binary(temp_directory))
    download = daemon.client().get("/large", stream=True)
    received = bytearray()
    url = daemon.url("/small")
    with run_error_free_load(url), run_error_free_load(url, "-H", "Connection: close"):
        for step in range(25):
            target_count = get_request_count(daemon) + 200
            wait_until(lambda: get_request_count(daemon) >= target_count)
            if step % 5 == 4:
                install_binary(temp_directory)
            run_change(daemon, "upgrade" if step % 5 == 4 else "reload", ini.format(1 + step % 3))
            received += next(download.fragments)
    assert " draining " in run_change(daemon, "status"), "the download did not span the changes"
    assert received + b"".join(download.fragments) == content
    assert "error" not in daemon.log


@pytest.mark.parametrize("stopped", [False, True])
@both_changes
def test_status_responds_during_a_change_and_other_changes_are_queued(start, change, stopped):
    daemon = start(make_ini("old", "heartbeat_timeout = 1m"))
    [worker] = daemon.get_worker_pids()
    os.kill(worker, signal.SIGSTOP)  # a change ends only when the old workers have responded
    with concurrent.futures.ThreadPoolExecutor() as pool, socket.socket(socket.AF_UNIX) as second:
        first = pool.submit(daemon.run_command, change)
        wait_until(lambda: "generation 2" in run_change(daemon, "status"))
        second.connect(str(daemon.dir / "control.sock"))
        second.sendall(b"reload")
        second.shutdown(socket.SHUT_WR)
        assert "generation 2" in run_change(daemon, "status") and not first.done()
        if stopped:
            daemon.signal(signal.SIGTERM)
            daemon.wait_for_log("stopping")
        os.kill(worker, signal.SIGCONT)
        assert first.result().returncode == stopped
        response = second.makefile().read()
    assert response.startswith("1the daemon is stopping" if stopped else "0reloaded")
    if stopped:
        assert daemon.wait() == 0


def test_drain_waits_for_download_in_the_socket_buffer(start):
    content = bytes(200_000)
    daemon = start("[route /]\nfiles = www", files={"www/index.html": content})
    with socket.socket() as slow, daemon.connect() as idle:
        slow.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        slow.settimeout(TIMEOUT_SECONDS)
        slow.connect(("127.0.0.1", daemon.port))
        connection = RawConnection(slow)
        connection.send(GET)
        wait_until(lambda: daemon.stdout)
        idle.send_request(GET)
        run_change(daemon, "reload")
        assert idle.read_until_close() == b""  # so the grace period is over
        assert connection.send_request(GET).body == content
