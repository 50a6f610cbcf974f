"""Responses stay fresh when inotify reaches its limits, which a user namespace lowers."""

import contextlib
import os
import signal
import subprocess
from pathlib import Path

import pytest

from support.processes import get_process_status
from support.waiting import wait_until

INI = "[route /]\nfiles = www\nlisting = on\nchecksums = on"
FILES = {f"www/{number}/a": "old" for number in range(12)}


def make_limit_wrapper(name, value):
    """The inner namespace makes the daemon an unprivileged user, so it does not call setuid."""
    script = f'echo {value} >/proc/sys/user/{name} && exec unshare --map-user=1 --map-group=1 "$@"'
    wrapper = ["unshare", "--map-root-user", "sh", "-c", script, "sh"]
    if subprocess.run([*wrapper, "true"]).returncode:
        pytest.skip("needs user namespaces")
    return wrapper


def fetch_state(client, number):
    entries = client.get(f"/{number}/", {"Accept": "application/json"}).json()
    return (client.get(f"/{number}/a").text, client.get(f"/{number}/b").status,
            [entry["name"] for entry in entries], client.get(f"/{number}/?checksum=md5").text)


def modify_directory(daemon, number, text, with_b):
    """Modifies a directory, and returns the expected result of `fetch_state`."""
    directory = daemon.dir / f"www/{number}"
    (directory / "a").write_text(text)
    (directory / "b").touch() if with_b else (directory / "b").unlink(missing_ok=True)
    names = sorted(os.listdir(directory))
    return (text, 200 if with_b else 404, names,
            subprocess.check_output(["md5sum", *names], cwd=directory, text=True))


@pytest.mark.parametrize("name, value", [
    ("max_inotify_instances", 0), ("max_inotify_watches", 0), ("max_inotify_watches", 3),
    ("max_inotify_watches", 8)])
def test_responses_are_fresh_with_too_few_watches(start, name, value):
    daemon = start(INI, FILES, wrapper=make_limit_wrapper(name, value))
    client = daemon.client()
    for text, with_b in ("one", False), ("two", True), ("six", False):
        for number in range(len(FILES)):
            expected = modify_directory(daemon, number, text, with_b)
            assert fetch_state(client, number) == fetch_state(client, number) == expected
    assert len(daemon.wait_for_log("cannot watch the parent .*max_user_watches")) == 1


@contextlib.contextmanager
def suspend_process(pid):
    os.kill(pid, signal.SIGSTOP)
    try:
        wait_until(lambda: get_process_status(pid)["State"].startswith("T"))
        yield
    finally:
        os.kill(pid, signal.SIGCONT)


def test_queue_overflow_invalidates_every_entry_and_watches_are_restored(start):
    daemon = start(INI, FILES)
    client = daemon.client()
    fetch_state(client, 0), fetch_state(client, 1), fetch_state(client, 2)
    with suspend_process(*daemon.get_worker_pids()):
        for count in range(int(Path("/proc/sys/fs/inotify/max_queued_events").read_text()) + 1):
            os.utime(f"{daemon.dir}/www/{1 + count % 2}/a")
        expected = modify_directory(daemon, 0, "new", True)  # these events are dropped
    assert fetch_state(client, 0) == expected
    expected = modify_directory(daemon, 0, "end", False)
    assert fetch_state(client, 0) == expected
