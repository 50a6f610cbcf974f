"""After any crash or failure, a store contains only the complete old file or the new one."""

import collections
import contextlib
import os
import re
import shutil
import signal
import subprocess

import pytest

from support.backend import reset
from support.processes import is_running
from support.raw_connection import RawConnection
from support.response import Truncated
from support.stores import (OPEN_STORE, format_put_headers, list_staged_uploads, read_tree,
                            start_store)
from support.waiting import wait_until

KIB, MIB = 1 << 10, 1 << 20
OLD, NEW = {"a/file": b"old"}, b"new" * 1000
TARGETS = {"replacing": "a/file", "in new directories": "a/b/c/file"}
ONE_THREAD = "[server]\nthreads = 1\n" + OPEN_STORE


def start_with_old_file(start, ini=OPEN_STORE):
    return start_store(start, ini, {"store/a/file": OLD["a/file"]})


def kill_and_restart(daemon):
    """Kills every process at once, and starts the daemon again."""
    processes = daemon.get_worker_pids()
    os.killpg(daemon.pid, signal.SIGKILL)
    daemon.wait()
    wait_until(lambda: not any(map(is_running, processes)))
    daemon.launch()
    wait_until(lambda: not (daemon.store / ".uploads").exists(), "removal of staged files")


@contextlib.contextmanager
def trace_worker(daemon, *options):
    """Yields a list that receives the pool's system calls on the store, as (name, line)."""
    assert daemon.client().request("DELETE", "/absent").status == 404  # starts the pool thread
    (worker,), calls, trace = daemon.get_worker_pids(), [], daemon.dir / "trace"
    command = ["strace", "-f", "-y", "-p", str(worker), "-o", trace, *options]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as strace:
        assert "attached" in strace.stderr.readline()
        try:
            yield calls
        finally:
            strace.kill()  # detaching from an exiting process can hang
    calls += [(name, line) for line in trace.read_text().splitlines()
              for name in re.findall(r"^\d+ +(\w+)\(", line)
              if str(daemon.store) in line]


CALLS = "openat2,flock,mkdirat,fsync,renameat,renameat2"


def trace_put(start, target):
    """Returns the daemon, and each system call of a PUT as (name, ordinal among that name's
    calls)."""
    daemon = start_with_old_file(start, ONE_THREAD)
    with trace_worker(daemon, "-e", f"trace={CALLS}") as calls:
        assert daemon.client().put(f"/{target}", NEW).status in (201, 204)
    call_counts = collections.Counter()
    return daemon, [(name, call_counts.update([name]) or call_counts[name]) for name, _ in calls]


def restore_old_file(daemon):
    for name in "a/b", ".uploads":
        shutil.rmtree(daemon.store / name, ignore_errors=True)
    (daemon.store / "a/file").write_bytes(OLD["a/file"])


@pytest.mark.root
@pytest.mark.parametrize("target", TARGETS.values(), ids=TARGETS)
def test_kill_at_each_system_call_of_a_put(start, target):
    daemon, steps = trace_put(start, target)
    daemon.expect_crash = True
    outcomes = []
    for name, number in steps:
        restore_old_file(daemon)
        with trace_worker(daemon, "-e", f"inject={name}:signal=KILL:when={number}"):
            with pytest.raises(Truncated):
                daemon.client().put(f"/{target}", NEW)
        kill_and_restart(daemon)
        outcomes.append([OLD, OLD | {target: NEW}].index(read_tree(daemon.store)))
    assert len(outcomes) > 12 and outcomes == sorted(outcomes) and set(outcomes) == {0, 1}


@pytest.mark.root
@pytest.mark.parametrize("target", TARGETS.values(), ids=TARGETS)
def test_failed_system_call_of_a_put_is_never_reported_as_success(start, target):
    daemon, steps = trace_put(start, target)
    for name, number in steps:
        if not re.match("mkdir|fsync|rename", name):
            continue
        restore_old_file(daemon)
        with trace_worker(daemon, "-e", f"inject={name}:error=ENOSPC:when={number}"):
            assert daemon.client().put(f"/{target}", NEW).status == 507
        is_after_the_rename = name == "fsync" and number > 1
        assert read_tree(daemon.store) == OLD | ({target: NEW} if is_after_the_rename else {})


@pytest.mark.root
@pytest.mark.parametrize("size", [KIB, 2 * MIB])
def test_error_at_close_fails_an_upload_without_sync(start, size):
    """NFS flushes the last bytes at close, and reports a full disk then."""
    daemon = start_with_old_file(start, ONE_THREAD + "sync = off\n")
    with trace_worker(daemon, "-e", "inject=close:error=EDQUOT"):
        assert daemon.client().put("/a/file", bytes(size)).status == 507
    assert read_tree(daemon.store) == OLD


@pytest.mark.root
def test_file_is_synced_before_the_rename_and_directories_before_the_response(start):
    daemon = start_with_old_file(start, ONE_THREAD)
    with trace_worker(daemon, "-e", "trace=fsync,renameat,renameat2,unlinkat") as calls:
        assert daemon.client().put("/a/b/file", NEW).status == 201
        assert daemon.client().request("DELETE", "/a/file").status == 204
    sequence = [re.search(r"/store(\S*?)[0-9a-f]{16}>|/store(\S*)>", line).group(1, 2)
                if name == "fsync" else name[:6] for name, line in calls if "= 0" in line]
    assert [step if isinstance(step, str) else step[0] or step[1] for step in sequence] == [
        "/.uploads/", "rename", "rename", "/a/b", "/a", "", "unlink", "/a", ""]


@pytest.mark.parametrize("disconnect", [RawConnection.close, reset])
def test_client_disconnect_at_any_offset(start, disconnect):
    daemon = start_with_old_file(start)
    for sent in 0, 1, 100 * KIB, 256 * KIB, 700 * KIB, 2 * MIB - 1:
        for target in TARGETS.values():
            connection = daemon.connect()
            connection.send(format_put_headers(f"/{target}", 2 * MIB) + bytes(sent))
            if sent >= 256 * KIB:
                wait_until(lambda: list_staged_uploads(daemon.store))
            disconnect(connection)
            wait_until(lambda: read_tree(daemon.store) == OLD)
    assert daemon.stop() == 0 and read_tree(daemon.store) == OLD


def test_replacement_worker_removes_staged_files_of_a_killed_worker(start):
    daemon = start_with_old_file(start)
    daemon.expect_crash = True
    daemon.connect().send(format_put_headers("/a/file", 2 * MIB) + bytes(MIB))
    wait_until(lambda: list_staged_uploads(daemon.store))
    os.kill(daemon.get_worker_pids()[0], signal.SIGKILL)
    wait_until(lambda: read_tree(daemon.store) == OLD)
    assert daemon.client().put("/a/file", NEW).status == 204


def test_restart_removes_staged_files_of_a_killed_daemon(start):
    daemon = start_with_old_file(start, "[server]\nworkers = 2\n" + OPEN_STORE)
    for number in range(8):
        daemon.connect().send(format_put_headers(f"/new/{number}", MIB)
                              + bytes(MIB - 1 - number * 90 * KIB))
    wait_until(lambda: len(list_staged_uploads(daemon.store)) == 8)
    kill_and_restart(daemon)
    assert read_tree(daemon.store) == OLD


@pytest.fixture
def small_disk(temp_directory):
    mount = ["mount", "-t", "tmpfs", "-o", "size=1m,nr_inodes=16,mode=777", "tmpfs", temp_directory]
    if subprocess.run(mount, capture_output=True).returncode:
        pytest.skip("cannot mount a tmpfs")
    yield temp_directory
    subprocess.run(["umount", "--lazy", temp_directory], check=True)


@pytest.mark.root
def test_full_disk(start, small_disk):
    daemon = start(f"[route /]\nstore = {small_disk}\nanonymous_writes = on")
    client, expected_tree = daemon.client(), {"existing": bytes(900 * KIB)}
    assert client.put("/existing", expected_tree["existing"]).status == 201
    assert daemon.connect().send_request(
        format_put_headers("/new", MIB, {"Expect": "100-continue"})).status == 507
    for target in "/existing", "/new/directory/file":
        assert client.put(target, bytes(200 * KIB)).status == 507
        assert client.put(target, iter([bytes(100 * KIB)] * 6)).status == 507
    assert client.put("/more/directories/than" + "/inodes" * 16, "x").status == 507
    assert read_tree(small_disk) == expected_tree
    daemon.wait_for_log("cannot write to .*No space left")
    assert client.request("DELETE", "/existing").status == 204
    assert client.put("/new", bytes(900 * KIB)).status == 201
