"""Reading ini files from disk. tests/unit/config covers values and syntax errors."""

import re

import pytest

from support.daemon import run_reactord
from support.paths import REPOSITORY

MINIMAL_INI = "[listen a]\naddress = 127.0.0.1:80\n[route /]\napi = health\n"


def run_check(directory, content):
    (directory / "a.ini").write_bytes(content if isinstance(content, bytes) else content.encode())
    return run_reactord("check", "--config", "a.ini", cwd=directory)


def test_error_is_one_line_with_the_path_as_given(temp_directory):
    result = run_check(temp_directory, MINIMAL_INI + "\nmax_bdy = 1k\n")
    assert (result.returncode, result.stdout) == (1, "")
    assert result.stderr == "a.ini:6: unknown key 'max_bdy' in [route]; did you mean 'max_body'?\n"


def test_utf16_is_reported_as_the_cause(temp_directory):
    result = run_check(temp_directory, MINIMAL_INI.encode("utf-16"))
    assert result.returncode == 1 and "a.ini:1: " in result.stderr and "UTF-8" in result.stderr


@pytest.mark.parametrize("path, cause", [
    ("missing.ini", "No such file"), (".", "Is a directory"), ("/dev/zero", "at most 16 MiB")])
def test_unreadable_file_is_reported(temp_directory, path, cause):
    result = run_reactord("check", "--config", path, cwd=temp_directory)
    assert result.returncode == 1
    assert result.stderr.startswith(f"{path}: ") and cause in result.stderr


def test_duplicate_is_found_among_50000_routes(temp_directory):
    """A quadratic comparison would exceed the command's timeout."""
    routes = "".join(f"[route host{n % 100}.example/{n}]\nrespond = {n}\n" for n in range(50000))
    result = run_check(temp_directory,
                       MINIMAL_INI + routes + "[route HOST0.example/0/]\napi = hash\n")
    assert "a.ini:100005: " in result.stderr and "repeats the route on line 5" in result.stderr


def test_first_listener_over_the_limit_is_rejected(temp_directory):
    listeners = "".join(f"[listen n{n}]\naddress = unix:{n}\n" for n in range(100000))
    result = run_check(temp_directory, MINIMAL_INI + listeners)
    assert "a.ini:2003: " in result.stderr and "at most 1000 listeners" in result.stderr


def test_ini_file_with_bom_crlf_and_mixed_case_is_accepted(start):
    ini = ("\ufeff[Listen Main] ; loopback\r\n\tAddress: localhost:$port\r\n"
           "[SERVER]\r\n  Workers = 1 # one\r\n"
           "[Route /]\r\n  Files = my site ; beside this file\r\n"
           "  Header = Content-Security-Policy: default-src 'self'; img-src *\r\n"
           f"[route /{'long' * 100}]\r\n  respond = \"{'a ; b # ' * 1000}\"")
    daemon = start(files={"conf/my site/index.html": "home"}, launch=False)
    daemon.write({"conf/a.ini": daemon.expand(ini)})
    daemon.launch(["--config", "conf/a.ini"])
    home = daemon.client().get("/")
    assert home.text == "home"
    assert home.headers["content-security-policy"] == "default-src 'self'; img-src *"
    assert daemon.client().get("/" + "long" * 100).text == "a ; b # " * 1000


def test_example_in_the_reference_is_valid(temp_directory):
    page = (REPOSITORY / "docs/configuration.md").read_text()
    example = re.search(r"```ini\n(.*?)```", page, re.S)
    result = run_check(temp_directory, example[1].replace("/var/www/site", str(temp_directory)))
    assert result.returncode == 0, result.stderr
