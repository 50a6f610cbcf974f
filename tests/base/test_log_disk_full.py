"""Log files that several workers share, on a disk that fills and recovers."""

import fcntl
import os
import re
import subprocess

import pytest

from support.accounts import make_basic_auth, make_password_line
from support.waiting import wait_until

INI = "[server]\nworkers = 4\naccess_log = {}\n[route /]\nrespond = ok\nbasic_auth = users"
USERS = {"users": make_password_line("ada", "lovelace")}
ACCESS_LINE = r'127\.0\.0\.1 - - \[[^]]+\] "GET /\w+ HTTP/1.1" 401 \d+ "-" "[^"]*" id=\w+ \S+'
ERROR_LINE = (r"[\dT:-]{19}Z reactord\[\d+\]: (?!.*reactord\[)"
              r"(?!warning: wrong(?!.* \(id \w{32}\)$)).*")


@pytest.fixture
def log_directory(temp_directory):
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=256k", "logs",
                       temp_directory]).returncode:
        pytest.skip("cannot mount a tmpfs")
    yield temp_directory
    subprocess.run(["umount", "--lazy", temp_directory], check=True)


def send_requests(daemon, label, request_count):
    """Each request writes a line to both logs, from any worker."""
    for _ in range(request_count):
        with daemon.client() as client:
            assert client.get("/" + label + "x" * 230,
                              make_basic_auth("ada", "wrong")).status == 401


@pytest.mark.root
@pytest.mark.parametrize("shares_file", [False, True])
def test_lines_are_never_truncated_or_interleaved(log_directory, start, shares_file):
    error_log, filler = log_directory / "error.log", log_directory / "filler"
    access_log = error_log if shares_file else log_directory / "access.log"
    with error_log.open("wb") as output:
        daemon = start(INI.format("stdout" if shares_file else access_log), USERS, stdout=output,
                       stderr=output, ready=False)
    wait_until(lambda: "ready" in error_log.read_text())
    send_requests(daemon, "before", 1)
    wait_until(lambda: '"GET /before' in access_log.read_text())
    with filler.open("wb", buffering=0) as file:
        file.write(bytes(1 << 20))
    assert os.statvfs(log_directory).f_bfree == 0
    send_requests(daemon, "during", 20)
    old_workers = set(daemon.get_worker_pids())
    assert daemon.run_command("reload").returncode == 0
    wait_until(lambda: not old_workers & set(daemon.get_worker_pids()))  # workers flush at exit
    filler.unlink()
    send_requests(daemon, "after", 8)
    daemon.stop()
    assert access_log.read_text().count('"GET /during') < 20
    assert access_log.read_text().count('"GET /after') == 8
    assert error_log.read_text().count("for GET /after") == 8
    for line in (access_log.read_text() + error_log.read_text()).splitlines():
        assert re.fullmatch(ACCESS_LINE, line) or (
            re.fullmatch(ERROR_LINE, line) and '"GET' not in line), line


def test_lock_of_another_process_does_not_block_the_log(start):
    daemon = start(INI.format("$dir/access.log"), USERS)
    with (daemon.dir / "access.log").open() as log:
        fcntl.lockf(log, fcntl.LOCK_SH)
        send_requests(daemon, "locked", 1)
        assert "/locked" in wait_until(log.read)


@pytest.mark.root
def test_full_disk_does_not_change_the_log(log_directory, start):
    """A partial write and its truncation would make `tail -f` print the whole log again."""
    access_log = log_directory / "access.log"
    daemon = start(f"[server]\naccess_log = {access_log}\n[route /]\nrespond = ok")
    client = daemon.client()
    client.get("/" + "x" * 2500)
    wait_until(access_log.read_text)
    with (log_directory / "filler").open("wb", buffering=0) as file:
        file.write(bytes(1 << 20))
    modified_ns = access_log.stat().st_mtime_ns
    client.get("/" + "y" * 2500)  # only a part of its line fits in the last page
    daemon.wait_for_log("the access log dropped")
    assert access_log.stat().st_mtime_ns == modified_ns
