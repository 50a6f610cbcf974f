import hashlib
import os
import pwd
import re
import socket
from pathlib import Path

import pytest

from support.daemon import run_reactord
from support.waiting import wait_until


def test_version():
    result = run_reactord("--version")
    assert result.returncode == 0 and re.fullmatch(r"reactord \d+\.\d+\.\d+\n", result.stdout)


@pytest.mark.parametrize("arguments", [["--help"], ["-h"], ["serve", "--help"]])
def test_help(arguments):
    result = run_reactord(*arguments)
    assert (result.returncode, result.stderr) == (0, "")
    assert "reactord serve [DIR] [--listen ADDRESS]" in result.stdout
    assert "/etc/reactord/reactord.ini" in result.stdout
    assert max(map(len, result.stdout.splitlines())) <= 80


@pytest.mark.parametrize("arguments, cause", [
    (["chekc"], "did you mean 'check'?"),
    (["site.ini"], "--config site.ini"),
    (["check", "site.ini"], "goes after --config"),
    (["--confg=a"], "unknown flag '--confg'; did you mean '--config'?"),
    (["check", "-xh"], "unknown flag '-xh'"),
    (["--config"], "--config needs its FILE"),
    (["--config="], "--config needs its FILE"),
    (["-c", "a", "--config", "b"], "--config is repeated"),
    (["--version=2"], "--version takes no value"),
    (["--listen", "127.0.0.1:80"], "--listen does not apply"),
    (["serve", "--config", "a"], "--config does not apply to 'reactord serve'"),
    (["serve", "a", "b"], "unexpected argument 'b'"),
    (["serve", ""], "DIR is empty"),
])
def test_usage_error(arguments, cause):
    result = run_reactord(*arguments)
    assert (result.returncode, result.stdout) == (2, "")
    assert cause in result.stderr


def test_check_binds_nothing(start):
    daemon = start("[route /]\napi = health", launch=False)
    with socket.create_server(("127.0.0.1", daemon.port)):
        result = run_reactord(f"--config={daemon.config}", "check")
    assert (result.returncode, result.stdout) == (0, f"{daemon.config}: ok\n")
    assert not daemon.control.exists()


def test_check_validates_paths(start):
    daemon = start("[route /]\nfiles = missing", launch=False)
    result = daemon.run_command("check")
    assert result.returncode == 1 and str(daemon.dir / "missing") in result.stderr


@pytest.mark.parametrize("size", ["lots", "-1", "0", "1025", "8x", "2.5"])
def test_invalid_thread_pool_size_is_rejected(start, size):
    daemon = start("[route /]\napi = health", launch=False)
    result = run_reactord("--config", daemon.config, env=os.environ | {"UV_THREADPOOL_SIZE": size})
    assert result.returncode == 1
    assert result.stderr.startswith("UV_THREADPOOL_SIZE: ") and size in result.stderr


@pytest.mark.parametrize("name", ['a" ;b #c', "line\nbreak", " ~%41 ", "-dash", "caf\udce9"])
def test_serve_accepts_any_directory_name(start, name):
    daemon = start(files={f"{name}/a.txt": "hello"},
                   arguments=["serve", "--listen", "127.0.0.1:$port", "--", name])
    assert daemon.client().get("/a.txt").text == "hello"


def test_serve_defaults_to_the_working_directory_and_the_calling_user(start, temp_directory):
    temp_directory.chmod(0o700)
    daemon = start(files={"index.html": "home"}, directory=temp_directory,
                   arguments=["serve", "-l", "127.0.0.1:$port"])
    assert daemon.client().get("/").text == "home"
    assert hashlib.sha256(b"abc").hexdigest() in daemon.client().post("/-/hash", b"abc").text
    for worker in daemon.get_worker_pids():
        assert f"Uid:\t{os.getuid()}\t" in Path(f"/proc/{worker}/status").read_text()


@pytest.mark.parametrize("arguments, cause", [
    (["--listen", "8080"], "--listen: write 127.0.0.1:8080"),
    (["missing", "--listen", "unix:s"], "/missing"),
])
def test_serve_reports_the_cause_of_an_error(temp_directory, arguments, cause):
    result = run_reactord("serve", *arguments, cwd=temp_directory)
    assert result.returncode == 1
    assert cause in result.stderr and len(result.stderr.splitlines()) == 1


@pytest.mark.root
def test_flags_override_the_ini_file_across_reloads(start):
    ini = "[server]\nuser = nobody\ncontrol = ini.sock\n[route /]\nrespond = "
    daemon = start(ini + "before", arguments=[
        "--config", "reactord.ini", "--user", "daemon", "--control", "flag.sock"])
    daemon.configure(ini + "after")
    result = run_reactord("reload", "--control", "flag.sock", cwd=daemon.dir)
    assert result.returncode == 0, result.stderr
    assert daemon.client().get("/").text == "after"
    assert [path.name for path in daemon.dir.glob("*.sock")] == ["flag.sock"]
    wait_until(lambda: len(daemon.get_worker_pids()) == 1, "the old worker to exit")
    status = Path(f"/proc/{daemon.get_worker_pids()[0]}/status").read_text()
    assert f"Uid:\t{pwd.getpwnam('daemon').pw_uid}\t" in status
