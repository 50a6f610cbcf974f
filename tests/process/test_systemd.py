"""The shipped units, under a real systemd that runs in namespaces of its own."""

import os
import re
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

import pytest

from support.daemon import SANITIZER_REPORT
from support.paths import BINARY, REPOSITORY, temporary_directory, write_files
from support.waiting import TIMEOUT_SECONDS, wait_until

UNITS = ["reactord.service", "reactord.socket"]
NAMESPACES = ["--mount", "--pid", "--net", "--uts", "--ipc", "--cgroup"]

# There is no journal and no other unit, and the system call filter rightly forbids the ptrace that
# LeakSanitizer needs.
NO_DEPENDENCIES = "[Unit]\nDefaultDependencies=no\n"
SERVICE_ADDITIONS = """[Service]
StandardOutput=append:/test/service.txt
StandardError=inherit
Environment=ASAN_OPTIONS=detect_leaks=0
"""


def make_units(binary):
    return {name: (REPOSITORY / "systemd" / name).read_text().replace("/usr/bin/reactord", binary)
            for name in UNITS}


def run(*command):
    return subprocess.run(command, capture_output=True, text=True, timeout=3 * TIMEOUT_SECONDS)


class Machine:
    def __init__(self, directory, init):
        self.directory, self.init = directory, init

    def run(self, *command):
        return run("nsenter", f"--target={self.init}", *NAMESPACES, *command)

    def run_checked(self, *command):
        result = self.run(*command)
        assert result.returncode == 0, f"{result.stderr}\n{self.log}"
        return result.stdout.strip()

    def get_property(self, name):
        return self.run_checked("systemctl", "show", "--value", f"--property={name}", "reactord")

    def get(self, port=80):
        return self.run_checked("curl", "-sS", "--noproxy", "*", f"http://127.0.0.1:{port}/")

    def get_worker_pids(self):
        return self.run("pgrep", "-P", self.get_property("MainPID")).stdout.split()

    def configure(self, text, address="127.0.0.1:80", more=""):
        (self.directory / "etc/reactord.ini").write_text(
            "[server]\nworkers = 2\nuser = www-data\naccess_log = /var/log/reactord/access.log\n"
            f"[listen main]\naddress = {address}\n[route /]\nrespond = {text}\n{more}")

    def install(self):
        Path(shutil.copy(BINARY, self.directory / "new")).rename(self.directory / "reactord")

    @property
    def log(self):
        return "".join((self.directory / name).read_text()
                       for name in ("console.txt", "service.txt"))


@pytest.fixture(scope="module")
def cgroup():
    """A new group below our own, which is all of the hierarchy that the test's systemd sees."""
    mounts = run("findmnt", "-n", "-t", "cgroup2", "-o", "TARGET").stdout.split()
    own = re.search(r"^0::(.*)", Path("/proc/self/cgroup").read_text(), re.M)
    if not mounts or not own or not os.access(mounts[0] + own[1], os.W_OK):
        pytest.skip("needs a writable cgroup2 hierarchy")
    if run("unshare", *NAMESPACES, "--fork", "true").returncode != 0:
        pytest.skip("needs to make namespaces")
    group = Path(tempfile.mkdtemp(prefix="reactord-test-", dir=mounts[0] + own[1]))
    yield group
    wait_until(lambda: "populated 0" in (group / "cgroup.events").read_text())
    for directory, _, _ in os.walk(group, topdown=False):
        os.rmdir(directory)


@pytest.fixture(scope="module")
def booted(cgroup):
    with temporary_directory() as directory:
        units = make_units("/test/reactord") | {
            "idle.target": NO_DEPENDENCIES,
            "reactord.service.d/test.conf":
                NO_DEPENDENCIES + "StartLimitBurst=0\n" + SERVICE_ADDITIONS,
            "reactord.socket.d/test.conf": NO_DEPENDENCIES}
        write_files(directory / "units", units)
        write_files(directory, {"root/": "", "etc/": "", "console.txt": "", "service.txt": ""})
        boot = subprocess.Popen(
            ["setpriv", "--pdeathsig=KILL", "unshare", *NAMESPACES, "--kill-child",
             Path(__file__).with_name("boot_systemd.sh"), directory], stdin=subprocess.DEVNULL,
            preexec_fn=lambda: (cgroup / "cgroup.procs").write_text("0"))
        try:
            init = wait_until(lambda: run("pgrep", "-P", str(boot.pid), "-x", "systemd").stdout)
            machine = Machine(directory, int(init))
            wait_until(lambda: machine.run("systemctl", "is-system-running").returncode == 0)
            machine.install()
            yield machine
        finally:
            boot.kill()
            boot.wait()


@pytest.fixture
def machine(booted):
    booted.configure("first")
    yield booted
    booted.run_checked("systemctl", "stop", *UNITS)
    booted.run("systemctl", "reset-failed")
    assert not SANITIZER_REPORT.search(booted.log), booted.log


def test_the_units_verify_and_are_hardened(temp_directory):
    write_files(temp_directory, make_units(str(BINARY)))
    result = run("systemd-analyze", "verify", "--recursive-errors=no", "--man=no",
                 *(temp_directory / name for name in UNITS))
    assert (result.returncode, result.stderr) == (0, "")
    result = run("systemd-analyze", "security", "--offline=true", "--threshold=30",
                 temp_directory / "reactord.service")
    assert result.returncode == 0, result.stdout


@pytest.mark.root
def test_start_and_stop(machine):
    machine.run_checked("systemctl", "start", "reactord")
    assert machine.get() == "first"
    assert machine.get_property("StatusText") == "ready: 2 workers on http://127.0.0.1:80/"
    for worker in machine.get_worker_pids():
        assert re.search(r"CapPrm:\s+0+\n", machine.run_checked("cat", f"/proc/{worker}/status"))
    as_a_worker = ["nsenter", f"--target={machine.get_worker_pids()[0]}", "--mount",
                   "-S", "33", "-G", "33"]
    machine.run_checked(*as_a_worker, "mkdir", "/var/lib/reactord/artifacts/a")
    assert machine.run(*as_a_worker, "mkdir", "/run/reactord/other").returncode != 0

    machine.run_checked("systemctl", "restart", "reactord")
    assert machine.run_checked("stat", "--format=%U", "/var/lib/reactord/artifacts/a") == "www-data"
    machine.run_checked("systemctl", "stop", "reactord")
    assert machine.get_property("Result") == "success"
    assert machine.get_property("ExecMainStatus") == "0"
    assert "GET / " in machine.run_checked("cat", "/var/log/reactord/access.log")


@pytest.mark.root
def test_the_shipped_rotation_moves_the_log_to_a_new_file(machine):
    write_files(machine.directory, {"logrotate": (REPOSITORY / "conf/logrotate").read_text()})
    machine.run_checked("systemctl", "start", "reactord")
    log = "/var/log/reactord/access.log"
    wait_until(lambda: machine.get() and machine.run_checked("cat", log))
    machine.run_checked("/usr/sbin/logrotate", "--force", "--state=/dev/null", "/test/logrotate")
    wait_until(lambda: machine.get() and machine.run("cat", log).stdout)
    assert "GET / " in machine.run_checked("cat", f"{log}.1")
    assert machine.get_property("NRestarts") == "0"


@pytest.mark.root
def test_files_are_served_inside_the_sandbox(machine):
    write_files(machine.directory, {"www/index.html": "from a file"})
    machine.configure("first", more="[route 127.0.0.1/]\nfiles = /test/www")
    machine.run_checked("systemctl", "start", "reactord")
    assert machine.get() == "from a file"


@pytest.mark.root
def test_failed_start_is_reported(machine):
    machine.configure("first", more="[route /a]\nfiles = /missing")
    assert machine.run("systemctl", "start", "reactord").returncode != 0
    assert "/missing does not exist" in machine.log


@pytest.mark.root
def test_reload_reports_success_and_failure(machine):
    machine.run_checked("systemctl", "start", "reactord")
    machine.configure("second", more="[listen low]\naddress = 127.0.0.1:81")
    machine.run_checked("systemctl", "reload", "reactord")
    assert machine.get() == machine.get(81) == "second"

    machine.configure("third", more="misspelt = on")
    assert machine.run("systemctl", "reload", "reactord").returncode != 0
    assert "misspelt" in machine.get_property("StatusText")
    assert (machine.get_property("ActiveState"), machine.get()) == ("active", "second")


@pytest.mark.root
def test_an_upgrade_keeps_the_main_process_and_its_watchdog(machine):
    machine.run_checked("systemctl", "start", "reactord")
    main = machine.get_property("MainPID")
    machine.install()
    machine.run_checked("/test/reactord", "upgrade", "--control", "/run/reactord/control.sock")
    assert machine.run_checked("readlink", f"/proc/{main}/exe") == "/test/reactord"
    last_ping = machine.get_property("WatchdogTimestampMonotonic")
    wait_until(lambda: machine.get_property("WatchdogTimestampMonotonic") != last_ping)
    assert (machine.get_property("MainPID"), machine.get()) == (main, "first")
    assert machine.get_property("StatusText").startswith("upgraded")


@pytest.mark.root
def test_service_recovers_from_crashes(machine):
    machine.run_checked("systemctl", "start", "reactord")
    main = machine.get_property("MainPID")
    machine.run_checked("kill", "-KILL", *machine.get_worker_pids())
    assert (machine.get(), machine.get_property("MainPID")) == ("first", main)

    machine.run_checked("kill", "-KILL", main)
    wait_until(lambda: machine.get_property("NRestarts") == "1"
               and machine.get_property("SubState") == "running")
    assert machine.get() == "first"


@pytest.mark.root
def test_the_socket_unit_starts_the_service_and_outlasts_it(machine):
    machine.configure("first", "systemd:http")
    machine.run_checked("systemctl", "start", "reactord.socket")
    assert machine.get() == "first"
    for change in ("reload", "upgrade"):
        machine.configure(change, "systemd:http")
        machine.run_checked("/test/reactord", change, "--control", "/run/reactord/control.sock")
        assert machine.get() == change
    machine.run_checked("systemctl", "stop", "reactord.service")
    assert machine.get() == "upgrade"


def make_socket_activation_options(sockets, names):
    """Options that pass sockets as sd_listen_fds(3) describes."""
    redirections = " ".join(f"{3 + index}<&{each.fileno()}" for index, each in enumerate(sockets))
    return dict(wrapper=["bash", "-c", f'LISTEN_PID=$$ exec "$@" {redirections}', "bash"],
                env={"LISTEN_FDS": str(len(sockets)), "LISTEN_FDNAMES": names},
                pass_fds=[each.fileno() for each in sockets])


def test_one_name_may_have_several_sockets_and_an_unused_one_is_reported(start):
    with socket.create_server(("127.0.0.1", 0)) as one, \
            socket.create_server(("127.0.0.1", 0)) as two, \
            socket.create_server(("127.0.0.1", 0)) as three:
        daemon = start("[server]\nworkers = 3\n[listen a]\naddress = systemd:web\n"
                       "[route /]\nrespond = hello",
                       **make_socket_activation_options([one, two, three], "web:spare:web"))
        for each in (one, three):
            connection = daemon.connect(each.getsockname())
            assert connection.send_request("GET / HTTP/1.1\r\nHost: x\r\n\r\n").text == "hello"
    assert "address = systemd:spare" in daemon.log and "systemd:web" not in daemon.log


def test_a_missing_socket_is_named(start):
    daemon = start("[listen a]\naddress = systemd:web\n[route /]\nrespond = hello", ready=False)
    daemon.expect_status = 1
    assert daemon.wait() == 1 and "systemd passed no socket named web" in daemon.log


def test_stop_extends_systemd_timeout_by_drain_timeout(start, temp_directory):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind(f"\0{temp_directory}")
        manager.settimeout(TIMEOUT_SECONDS)
        daemon = start("[server]\ndrain_timeout = 1h\n[route /]\nrespond = hello",
                       env={"NOTIFY_SOCKET": f"@{temp_directory}"})
        assert daemon.stop() == 0
        ready, stopping, extension = (manager.recv(4096).decode() for _ in range(3))
    assert ready.startswith("READY=1\n") and stopping.startswith("STOPPING=1\n")
    assert int(extension.removeprefix("EXTEND_TIMEOUT_USEC=")) > 3600e6
