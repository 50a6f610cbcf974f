"""`make install` and `make deb`, from a fresh clone of the last commit."""

import os
import re
import shutil
import signal
import subprocess

import pytest

from support.client import Http1Client
from support.load import run_error_free_load
from support.paths import BINARY, REPOSITORY, temporary_directory
from support.waiting import wait_until

pytestmark = [
    pytest.mark.timeout(600),
    pytest.mark.skipif(not (REPOSITORY / ".git").exists(), reason="needs a git checkout"),
    pytest.mark.skipif(BINARY.parent.name.startswith("address"),
                       reason="builds its own binary, so the release run covers it"),
]

# Overlays protect the host's files, in namespaces that are destroyed when this shell exits.
SANDBOX_SCRIPT = """
    mount -t tmpfs layers "$0"
    for name in usr etc var; do
        mkdir "$0/$name" "$0/$name.work"
        layers="lowerdir=/$name,upperdir=$0/$name,workdir=$0/$name.work"
        mount -t overlay overlay -o "$layers" "/$name"
    done
    mount -t tmpfs -o mode=755 run /run
    rm -rf /etc/reactord /etc/logrotate.d/reactord /var/log/reactord
    ip link set lo up
    echo ready
    read -r _
"""


def run_command(*command, **options):
    # An outer make must not pass its variables to this one.
    environment = {"PATH": os.environ["PATH"] + ":/usr/sbin:/sbin", "LC_ALL": "C"}
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True,
                            env=environment, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def run_make(clone, *arguments):
    """Runs make with umask 077, which must not affect the installed modes."""
    return run_command("make", "-s", "-j2", "-C", clone, "CFLAGS=-O0", *arguments, umask=0o077)


def list_files(directory):
    return sorted(str(path.relative_to(directory))
                  for path in directory.rglob("*") if path.is_file())


@pytest.fixture(scope="module")
def clone():
    with temporary_directory() as directory:
        run_command("git", "clone", "--quiet",
                    "--upload-pack=git -c safe.directory='*' upload-pack",
                    REPOSITORY.as_uri(), directory / "clone")
        yield directory / "clone"


@pytest.fixture
def hide_clone(clone):
    hidden = clone.with_name("hidden")
    yield lambda: clone.rename(hidden)
    if hidden.exists():
        hidden.rename(clone)


@pytest.fixture(scope="module")
def package(clone):
    run_make(clone, "deb")
    (built,) = (clone / "build").glob("reactord_*.deb")
    return shutil.move(built, clone.parent)


@pytest.fixture
def sandbox(temp_directory):
    """A command prefix that enters an overlay of this host, with its own network namespace."""
    namespace_process = subprocess.Popen(
        ["unshare", "--mount", "--net", "--pid", "--kill-child", "--mount-proc",
         "sh", "-ec", SANDBOX_SCRIPT, temp_directory],
        stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    with namespace_process:
        if (output := namespace_process.stdout.readline()) != "ready\n":
            pytest.skip(f"needs namespaces and overlayfs: {output}")
        shell = run_command("pgrep", "-P", namespace_process.pid).strip()
        yield ["nsenter", "--target", shell, "--mount", "--net", "--pid"]


def assert_serves_welcome(port):
    with Http1Client(port) as client:
        assert "reactord is running" in client.get("/").text
        assert client.post("/hash", b"abc").json()["bytes"] == 3


def test_installed_daemon_serves_and_logs(clone, hide_clone, start, temp_directory):
    run_make(clone, "install", f"PREFIX={temp_directory}")
    hide_clone()
    daemon = start(launch=False)
    ini = temp_directory / "etc/reactord/reactord.ini"
    ini.write_text(ini.read_text().replace(":8080", f":{daemon.port}"))
    assert run_command(temp_directory / "bin/reactord", "check") == f"{ini}: ok\n"
    daemon.launch([], binary=temp_directory / "bin/reactord")
    assert_serves_welcome(daemon.port)
    run_command(temp_directory / "bin/reactord", "reload")
    wait_until(lambda: "POST /hash" in (temp_directory / "var/log/reactord/access.log").read_text())
    unit = (temp_directory / "lib/systemd/system/reactord.service").read_text()
    assert f"ExecStart={temp_directory}/bin/reactord" in unit and str(ini) in unit
    assert f"ReadWritePaths={temp_directory}/var {temp_directory}/run\n" in unit


def test_uninstall_removes_every_installed_file(clone, temp_directory):
    stage = temp_directory / "a stage"
    run_make(clone, "install", f"DESTDIR={stage}")
    assert {"usr/local/bin/reactord", "etc/reactord/reactord.ini", "etc/logrotate.d/reactord",
            "usr/local/share/man/man8/reactord.8"} <= set(list_files(stage))
    ini = (stage / "etc/reactord/reactord.ini").read_text()
    assert "files = /usr/local/share/reactord/welcome" in ini and str(stage) not in ini
    run_make(clone, "uninstall", f"DESTDIR={stage}")
    assert list_files(stage) == []


def test_edited_ini_is_never_replaced_or_removed(clone, temp_directory):
    run_make(clone, "install", f"DESTDIR={temp_directory}")
    ini = temp_directory / "etc/reactord/reactord.ini"
    ini.write_text("mine")
    for target in ("install", "uninstall", "uninstall"):
        run_make(clone, target, f"DESTDIR={temp_directory}")
        assert ini.read_text() == "mine"
    assert list_files(temp_directory) == ["etc/reactord/reactord.ini"]


def test_man_pages_render_and_list_every_key_and_flag(clone):
    run_make(clone)
    table = (clone / "src/config/options.def").read_text()
    keys = re.findall(r"^OPTION\(\w+,\s*(\w+)", table, re.M)
    flags = re.findall(r"--\w+", run_command(clone / "build/reactord", "--help"))
    for page, names in (("reactord.ini.5", keys), ("reactord.8", flags)):
        result = subprocess.run(["groff", "-man", "-ww", "-Tutf8", "-P-cbou", page],
                                cwd=clone / "build", capture_output=True, text=True)
        assert result.stderr == "" and "`" not in result.stdout
        assert names and set(names) <= set(re.findall(r"[\w-]+", result.stdout))


def test_stale_reference_fails_lint_until_it_is_regenerated(clone):
    run_make(clone, "docs")
    page = clone / "docs/configuration.md"
    generated = page.read_text()
    page.write_text(re.sub(r"\| `workers` .*\n", "", generated))
    with pytest.raises(AssertionError, match="configuration.md is stale"):
        run_make(clone, "lint-docs")
    run_make(clone, "docs", "lint-docs", "-j1")
    assert page.read_text() == generated


def test_package_declares_its_libraries_and_conffiles(package):
    depends = run_command("dpkg-deb", "--field", package, "Depends")
    for library in ("libc6", "libuv1", "libinih1", "libssl3"):
        assert re.search(rf"\b{library}(t64)? \(>= ", depends), depends
    assert run_command("dpkg-deb", "--info", package, "conffiles").split() == [
        "/etc/logrotate.d/reactord", "/etc/reactord/reactord.ini"]
    for line in run_command("dpkg-deb", "--contents", package).splitlines():
        assert re.match(r"(drwxr-xr-x|-rwxr-xr-x|-rw-r--r--|lrwxrwxrwx) root/root"
                        r"|.*/var/log/reactord/$", line)


def test_unpacked_package_serves(package, hide_clone, start, temp_directory):
    hide_clone()
    run_command("dpkg-deb", "--extract", package, temp_directory)
    daemon = start(launch=False)
    ini = (temp_directory / "etc/reactord/reactord.ini").read_text().replace("= /",
                                                                             f"= {temp_directory}/")
    daemon.config.write_text(ini.replace(":8080", f":{daemon.port}"))
    (temp_directory / "run").mkdir()
    daemon.launch(binary=temp_directory / "usr/bin/reactord")
    assert_serves_welcome(daemon.port)


@pytest.mark.root
def test_dpkg_upgrades_a_daemon_under_load_and_preserves_the_edited_ini(package, sandbox):
    ini, url = "/etc/reactord/reactord.ini", "http://127.0.0.1:8080/"
    run_command(*sandbox, "dpkg", "--install", package)
    run_command(*sandbox, "sh", "-c", f"echo '; mine' >>{ini}")
    daemon = subprocess.Popen([*sandbox, "/usr/bin/reactord"], stderr=subprocess.PIPE, text=True)
    assert any("ready" in line for line in daemon.stderr)
    assert "reactord is running" in run_command(*sandbox, "curl", "--noproxy", "*", "-sS", url)
    supervisor = run_command("pgrep", "-P", daemon.pid).strip()

    log = f"/proc/{supervisor}/root/var/log/reactord/access.log"
    with run_error_free_load(url, wrapper=["nsenter", "--target", supervisor, "--net"]):
        wait_until(lambda: os.path.getsize(log) > 10000)
        run_command(*sandbox, "dpkg", "--install", package)
        assert os.readlink(f"/proc/{supervisor}/exe") == "/usr/bin/reactord"  # not "(deleted)"
        logged = os.path.getsize(log)
        wait_until(lambda: os.path.getsize(log) > logged + 10000)

    os.kill(int(supervisor), signal.SIGTERM)
    assert daemon.wait() == 0
    run_command(*sandbox, "dpkg", "--remove", "reactord")
    assert run_command(*sandbox, "tail", "-1", ini) == "; mine\n"
    run_command(*sandbox, "dpkg", "--purge", "reactord")
    assert run_command(*sandbox, "find", "/etc", "/var/log", "-name", "reactord*") == ""
