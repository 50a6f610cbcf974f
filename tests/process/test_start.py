"""Sockets, users and limits, and the one-line error when the daemon cannot start."""

import ctypes
import errno
import fcntl
import os
import pwd
import re
import resource
import shutil
import socket
import stat
import struct
import termios
from pathlib import Path

import pytest

from support.daemon import run_reactord
from support.paths import BINARY
from support.processes import get_descriptors, get_process_status
from support.waiting import wait_until

ROUTE = "[route /]\nrespond = hello\n"
GET = "GET / HTTP/1.1\r\nHost: x\r\n\r\n"


def get_startup_error(daemon, *command):
    result = run_reactord(*command, "--config", daemon.config)
    assert result.returncode == 1 and len(result.stderr.splitlines()) == 1, result.stderr
    return result.stderr


def has_ipv6():
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        return False
    return True


def test_the_ready_line_names_each_listener(start):
    daemon = start(ROUTE + "[listen a]\naddress = 127.0.0.1:$port\n[listen b]\naddress = unix:s")
    assert f"ready: 1 worker on {daemon.url()} unix:{daemon.dir}/s\n" in daemon.log
    assert daemon.connect(daemon.dir / "s").send_request(GET).text == "hello"


@pytest.mark.skipif(not has_ipv6(), reason="needs IPv6")
def test_bare_port_is_dual_stack_and_ipv6_address_is_ipv6_only(start):
    daemon = start("[server]\nworkers = 2\n" + ROUTE +
                   "[listen a]\naddress = :$port\n[listen b]\naddress = [::]:$port_six")
    six = daemon.ports["six"]
    for address in [("127.0.0.1", daemon.port), ("::1", daemon.port), ("::1", six)] * 8:
        assert daemon.connect(address).send_request(GET).text == "hello"
    with pytest.raises(ConnectionRefusedError):
        daemon.connect(six)


def test_port_of_another_reactord_is_in_use(start):
    first = start(ROUTE)
    second = start(f"[listen a]\naddress = 127.0.0.1:{first.port}\n" + ROUTE, launch=False)
    assert re.search(rf"reactord.ini:\d+: cannot listen on 127.0.0.1:{first.port}: .*in use",
                     get_startup_error(second))
    assert second.run_command("check").returncode == 0
    assert not second.control.exists()


def test_a_live_unix_socket_is_in_use_and_a_stale_one_is_replaced(start):
    daemon = start("[listen a]\naddress = unix:s\n" + ROUTE, launch=False)
    path = daemon.dir / "s"
    with socket.create_server(str(path), family=socket.AF_UNIX):
        assert "in use" in get_startup_error(daemon)
    assert path.exists()
    daemon.launch()
    assert daemon.connect(path).send_request(GET).text == "hello"
    assert stat.S_IMODE(path.stat().st_mode) == 0o666
    assert stat.S_IMODE(daemon.control.stat().st_mode) == 0o600
    assert daemon.stop() == 0
    assert not path.exists() and not daemon.control.exists()


@pytest.mark.parametrize("command", [[], ["check"]])
@pytest.mark.parametrize("key", ["[listen a]\naddress = unix:", "[server]\ncontrol = "])
@pytest.mark.parametrize("path, cause", [
    ("file", "in use"), ("file/s", "Not a directory"), ("missing/too/s", "No such file")])
def test_unix_socket_needs_a_directory_and_an_unused_path(start, command, key, path, cause):
    daemon = start(f"{key}{path}\n" + ROUTE, files={"file": "data"}, launch=False)
    assert re.search(rf"cannot listen on \S*{daemon.dir}/{path}: .*{cause}",
                     get_startup_error(daemon, *command))
    assert (daemon.dir / "file").read_text() == "data"


def test_check_reports_missing_socket_directory_except_runtime_directory(start):
    daemon = start("[listen a]\naddress = unix:missing/s\n" + ROUTE, launch=False)
    assert "reactord.ini:1: cannot listen on" in get_startup_error(daemon, "check")
    daemon.configure("[listen a]\naddress = unix:/run/reactord/s\n" + ROUTE)
    assert daemon.run_command("check").returncode == 0


def test_control_socket_directory_is_created(start):
    daemon = start("[server]\ncontrol = run/control.sock\n" + ROUTE, launch=False)
    assert daemon.run_command("check").returncode == 0
    daemon.launch()
    assert daemon.run_command("status").returncode == 0


@pytest.mark.parametrize("command", [[], ["check"]])
@pytest.mark.parametrize("root, cause", [
    ("missing", "does not exist"), ("file", "not a directory")])
def test_document_root_must_be_a_directory(start, command, root, cause):
    daemon = start(f"\n[route /]\nfiles = {root}", files={"file": ""}, launch=False)
    assert re.search(rf"reactord.ini:2: .*{daemon.dir}/{root} .*{cause}",
                     get_startup_error(daemon, *command))


@pytest.mark.root
@pytest.mark.parametrize("command", [[], ["check"]])
@pytest.mark.parametrize("root", ["private/deep/www", "private", "link", "link/www"])
def test_error_names_the_unsearchable_directory(start, command, root):
    daemon = start(f"[route /]\nfiles = {root}", files={"private/deep/www/": ""}, launch=False)
    (daemon.dir / "link").symlink_to("private/deep")
    (daemon.dir / "private").chmod(0o700)
    message = get_startup_error(daemon, *command)
    assert "nobody" in message and message.endswith(f"enter {daemon.dir}/private\n")


@pytest.mark.root
@pytest.mark.parametrize("command", [[], ["check"]])
def test_an_unknown_user_is_named(start, command):
    daemon = start(ROUTE + "[server]\nuser = no-such-user", launch=False)
    assert re.search(r"reactord.ini:\d+: .*no user named no-such-user",
                     get_startup_error(daemon, *command))


@pytest.mark.parametrize("command", [[], ["check"]])
def test_access_log_open_error_names_its_line(start, command):
    daemon = start("[server]\naccess_log = missing/a.log\n" + ROUTE, launch=False)
    line = daemon.config.read_text().splitlines().index("access_log = missing/a.log") + 1
    assert f"reactord.ini:{line}: cannot open the access log" in get_startup_error(daemon, *command)


@pytest.mark.root
def test_workers_drop_root_and_supervisor_drops_unused_capabilities(start):
    daemon = start(ROUTE, extra_groups=[0, 4])
    nobody = pwd.getpwnam("nobody")
    worker = get_process_status(*daemon.get_worker_pids())
    assert set(worker["Uid"].split()) == {str(nobody.pw_uid)}
    assert set(worker["Gid"].split() + worker["Groups"].split()) == {str(nobody.pw_gid)}
    assert {int(worker[name], 16) for name in ("CapPrm", "CapEff", "CapInh", "CapAmb")} == {0}
    assert worker["NoNewPrivs"] == "1"
    needed = sum(1 << number for number in (0, 1, 5, 6, 7, 10))
    assert int(get_process_status(daemon.pid)["CapPrm"], 16) & ~needed == 0


@pytest.mark.root
def test_user_key_is_ignored_without_root(start):
    daemon = start("[server]\nuser = root\n" + ROUTE, launch=False)
    os.chown(daemon.dir, 12345, 12345)
    daemon.launch(binary=shutil.copy(BINARY, daemon.dir), user=12345, group=12345)
    assert set(get_process_status(*daemon.get_worker_pids())["Uid"].split()) == {"12345"}
    assert daemon.client().get("/").text == "hello"


def forbid_close_range():
    """As a kernel before 5.9 does, by a seccomp filter."""
    close_range, fail_with, allow, set_seccomp, set_no_new_privs = 436, 0x50000, 0x7fff0000, 22, 38
    load_number, skip_unless_equal, return_value = 0x20, 0x15, 0x06
    steps = [(load_number, 0, 0, 0), (skip_unless_equal, 0, 1, close_range),
             (return_value, 0, 0, fail_with | errno.ENOSYS), (return_value, 0, 0, allow)]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    program, prctl = struct.pack("HP", len(steps), ctypes.addressof(code)), ctypes.CDLL(None).prctl
    assert prctl(set_no_new_privs, 1, 0, 0, 0) == 0 and prctl(set_seccomp, 2, program) == 0


@pytest.mark.parametrize("kernel", [None, forbid_close_range])
def test_a_worker_inherits_no_stray_descriptor(start, temp_directory, kernel):
    with open(temp_directory / "stray", "w") as stray:
        daemon = start(ROUTE, pass_fds=[stray.fileno()], preexec_fn=kernel)
    assert str(temp_directory / "stray") not in get_descriptors(*daemon.get_worker_pids())


def test_workers_detach_from_terminal_and_ctrl_c_stops_them(start):
    keyboard, terminal = os.openpty()
    with open(keyboard, "wb", buffering=0) as keys, open(terminal) as stdin:
        daemon = start(ROUTE, stdin=stdin, preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0))
        terminals = [int(Path(f"/proc/{pid}/stat").read_text().split()[6])
                     for pid in (daemon.pid, *daemon.get_worker_pids())]
        assert terminals[0] != 0 and terminals[1] == 0
        keys.write(b"\x03")
        assert daemon.wait() == 0


@pytest.mark.parametrize("env, threads", [({}, 7), ({"UV_THREADPOOL_SIZE": "19"}, 19)])
def test_thread_pool_has_the_configured_size(start, env, threads):
    daemon = start("[server]\nthreads = 7\n[route /]\napi = hash", env=env)
    daemon.client().post("/", bytes(1 << 20))
    loop_and_logs = 3
    thread_count = int(get_process_status(*daemon.get_worker_pids())["Threads"])
    assert threads < thread_count <= threads + loop_and_logs


def test_the_descriptor_limit_is_raised_and_bounds_connections(start):
    daemon = start(ROUTE, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (64, 256)))
    worker, = daemon.get_worker_pids()
    assert re.search(r"open files +256 +256", Path(f"/proc/{worker}/limits").read_text())
    for _ in range(300):
        assert daemon.connect().send_request(GET).text == "hello"
    assert 128 < len(get_descriptors(worker)) < 256 - 16
    assert "Too many open files" not in daemon.log


def test_auto_follows_affinity(start):
    one = {min(os.sched_getaffinity(0))}
    daemon = start("[server]\nworkers = auto\n" + ROUTE,
                   preexec_fn=lambda: os.sched_setaffinity(0, one))
    assert len(daemon.get_worker_pids()) == 1


@pytest.mark.root
@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="needs two CPUs")
@pytest.mark.parametrize("groups, mount, quotas, workers", [
    ("0::/a/b", "cgroup2 rw", {"a/b/cpu.max": "150000 100000"}, 2),
    ("0::/a/b", "cgroup2 rw", {"a/b/cpu.max": "max 100000", "a/cpu.max": "50000 100000"}, 1),
    ("0::/outside/view", "cgroup2 rw", {"cpu.max": "100000 100000"}, 1),
    ("4:cpuset:/b\n3:cpu,cpuacct:/a", "cgroup rw,cpu,cpuacct",
     {"a/cpu.cfs_quota_us": "100000", "a/cpu.cfs_period_us": "100000"}, 1),
    ("3:cpu:/a", "cgroup rw,cpu", {"a/cpu.cfs_quota_us": "-1", "a/cpu.cfs_period_us": "100"}, 2),
])
def test_auto_follows_the_cgroup_quota(start, groups, mount, quotas, workers):
    """A machine has only one kind of cgroup, so each is shown to the daemon in a private /proc."""
    daemon = start("[server]\nworkers = auto\n" + ROUTE, files=quotas, launch=False)
    daemon.write({"cgroup": groups + "\n", "mounts": f"none {daemon.dir} {mount} 0 0\n"})
    script = 'for f in cgroup mounts; do mount --bind $f /proc/$$/$f || exit; done; exec "$@"'
    two = sorted(os.sched_getaffinity(0))[:2]
    daemon.launch(wrapper=["unshare", "--mount", "sh", "-c", script, "sh"],
                  preexec_fn=lambda: os.sched_setaffinity(0, two))
    assert len(daemon.get_worker_pids()) == workers


def start_with_task_limit(start, ini, limit):
    """LeakSanitizer is off, because at exit it needs tasks that the limit may not leave."""
    daemon = start(ini, launch=False)
    user = 1_000_000 + os.getpid()  # the limit counts all of a user's tasks
    os.chown(daemon.dir, user, user)
    daemon.launch(binary=shutil.copy(BINARY, daemon.dir), user=user, group=user,
                  env={"ASAN_OPTIONS": "detect_leaks=0"},
                  preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NPROC, (limit, limit)))
    return daemon


@pytest.mark.root
def test_the_pools_fit_a_limit_on_tasks_even_during_a_reload(start):
    daemon = start_with_task_limit(start, "[server]\nworkers = 2\n[route /]\napi = hash", 40)
    for _ in range(2):
        for _ in range(12):
            assert daemon.client().post("/", bytes(300_000)).status == 200
        assert daemon.run_command("reload").returncode == 0
    daemon.wait_for_log("limit on tasks lowers threads from 32 to 5")


@pytest.mark.root
def test_draining_workers_fit_a_limit_on_tasks(start):
    daemon = start_with_task_limit(
        start, "[tcp echo]\naddress = 127.0.0.1:$port\nservice = echo", 40)
    for _ in range(2):
        connection = daemon.connect()
        connection.send("a")
        assert connection.read(1) == b"a"
        assert daemon.run_command("reload").returncode == 0
    daemon.wait_for_log(r"max_draining_workers \(1\) exceeded")


@pytest.mark.root
def test_the_pools_fit_the_cgroup_s_limit_on_tasks(start):
    mount = re.search(r"(\S+) (cgroup2|cgroup \S*pids)", Path("/proc/self/mounts").read_text())
    if not mount:
        pytest.skip("needs a mounted cgroup")
    script = 'mount --bind group "$0" && exec "$@"'
    daemon = start("[route /]\napi = hash", {"group/pids.max": "21"},
                   wrapper=["unshare", "--mount", "sh", "-c", script, mount[1]])
    assert daemon.client().post("/", bytes(300_000)).status == 200
    assert 5 < int(get_process_status(*daemon.get_worker_pids())["Threads"]) <= 9


def test_connections_spread_evenly(start):
    daemon = start("[server]\nworkers = 4\n" + ROUTE)
    before = {pid: len(get_descriptors(pid)) for pid in daemon.get_worker_pids()}
    for _ in range(400):
        daemon.connect()

    def count_connections():
        return [len(get_descriptors(pid)) - count for pid, count in before.items()]
    wait_until(lambda: sum(count_connections()) >= 400)
    assert len(count_connections()) == 4 and min(count_connections()) > 50
