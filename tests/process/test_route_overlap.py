"""No route reaches the files that another protects."""

import os

import pytest

from support.accounts import make_basic_auth, make_password_line
from support.daemon import run_reactord
from support.stores import read_tree, start_store

FILES = {"users": make_password_line("ada", "lovelace"), "others": "", "www/index.html": "public",
         "www/private/secret.txt": "classified", "www/private2/": "", "www/open/": ""}
LISTENERS = "[listen a]\naddress = 127.0.0.1:$port\n[listen b]\naddress = 127.0.0.1:$port_b\n"
AUTH, WRITABLE = "basic_auth = users", "anonymous_writes = on"


def run_check(start, *routes):
    """Each route is its name and its keys, with bars between them."""
    sections = ("[route {}]\n{}\n".format(*route.split("|", 1)).replace("|", "\n")
                for route in routes)
    daemon = start("".join(sections) + LISTENERS, FILES, launch=False)
    (daemon.dir / "link").symlink_to("www/private")
    for directory in "www", "www/private":
        (daemon.dir / directory).chmod(0o777)
    return run_reactord("check", "--config", daemon.config)


@pytest.mark.parametrize("exposing, protecting", [
    ("/|files = www", f"/secret|files = www/private|{AUTH}"),
    ("/|files = www", f"example.com/private|files = www/private|{AUTH}"),
    ("example.com/|files = www", f"/private|files = www/private|{AUTH}"),
    ("/|files = www", f"/private|files = www/private|{AUTH}|listeners = a"),
    ("/|files = link", f"/private|files = www/private|{AUTH}"),
    ("/all|files = /", f"/private|files = www/private|{AUTH}"),
    ("/open|files = www/open", f"/|files = www|{AUTH}"),
    (f"/private|store = www/private|{WRITABLE}", f"/|files = www|{AUTH}"),
    ("/a|files = www|basic_auth = others", f"/b|files = www/private|{AUTH}"),
    ("/a|files = www|allow = 10.0.0.0/8", "/b|files = www|allow = 10.0.0.0/9"),
    ("/a|files = www|deny = 10.0.0.0/9", "/b|files = www|deny = 10.0.0.0/8"),
    ("/a|files = www", f"/b|store = www/private|{WRITABLE}|allow = ::1"),
    (f"/a|store = www|{WRITABLE}", "/b|store = www/private|write_tokens = others"),
    (f"/a|store = www|{WRITABLE}|max_size = 1G", f"/b|store = www/private|{WRITABLE}"),
])
def test_an_exposure_fails_check_in_either_order(start, exposing, protecting):
    for routes in (exposing, protecting), (protecting, exposing):
        result = run_check(start, *routes)
        assert result.returncode == 1
        assert f"[route {exposing.partition('|')[0]}] exposes" in result.stderr


@pytest.mark.parametrize("routes", [
    ("/|files = www", f"/private|files = link|{AUTH}"),
    ("/a|files = www/private2", f"/b|files = www/private|{AUTH}"),
    (f"/a|files = www|{AUTH}", f"/b|files = www/private|{AUTH}"),
    ("/|files = www|basic_auth = others", f"/private|files = www/private|{AUTH}"),
    ("/|files = www|rate_limit = 1/s", "/b|files = www"),
    ("/|files = www", "/upload|store = www|write_tokens = others"),
    (f"/a|store = www|{WRITABLE}", f"/b|store = www|{WRITABLE}|listing = on"),
])
def test_routes_that_expose_nothing_pass(start, routes):
    result = run_check(start, *routes)
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize("route, cause", [
    ("/|store = www", "needs a write access rule"),
    ("/|store = www|anonymous_writes = off", "needs a write access rule"),
    (f"/|store = www|{WRITABLE}|write_users = users", "do nothing"),
    (f"/|store = www|{WRITABLE}|evict = oldest", "needs max_size"),
    (f"/|store = absent|{WRITABLE}", "does not exist"),
    (f"/|store = /usr|{WRITABLE}", "cannot write to /usr"),
    ("/|files = www|write_tokens = others", "needs store"),
    ("/|files = www|basic_auth = absent", "cannot read"),
    *((f"/|files = www|rate_limit = {rate}", "is not a rate") for rate in ("9", "9/", "/s", "9/x")),
    *((f"/|files = www|rate_limit = {rate}", "outside") for rate in ("0/s", "1/2d", "2000000/s")),
])
def test_other_errors_fail_check(start, route, cause):
    result = run_check(start, route)
    assert result.returncode == 1 and cause in result.stderr


PATH_VARIANTS = [
    "/private/secret.txt", "//private/secret.txt", "/./private//secret.txt",
    "/x/../private/secret.txt", "/%70rivate/secret.txt", "/private%2Fsecret.txt",
    "/x/%2e%2e/private/secret.txt", "/x/..%2fprivate/secret.txt", "/PRIVATE/secret.txt",
    "/private;x/secret.txt", "/private\\secret.txt", "/private./secret.txt",
    "http://other/private/secret.txt", "/directory/secret.txt", "/file", "/directory/",
    "/file?checksum=md5", "/private/../directory/secret.txt"]


@pytest.mark.parametrize("outer", ["files = store", f"store = store\n{WRITABLE}"])
def test_no_path_variant_reaches_protected_directory_from_outer_route(start, outer):
    expected = {"secret.txt": b"classified"}
    daemon = start_store(start, f"[route /]\n{outer}\nlisting = on\nchecksums = on\n"
                         f"[route /private]\nfiles = store/private\n{AUTH}",
                         {"users": FILES["users"], "store/private/secret.txt": "classified",
                          "store/PRIVATE/secret.txt": "as a disk that ignores case would show it"})
    os.symlink("private", daemon.store / "directory")
    os.symlink("private/secret.txt", daemon.store / "file")
    client = daemon.client()
    credentials = make_basic_auth("ada", "lovelace")
    assert client.get("/private/secret.txt", credentials).text == "classified"
    assert client.get("/", {"Accept": "application/json"}).text.count("name") == 0
    for target in PATH_VARIANTS:
        for host in "localhost", "LOCALHOST.:80", "other":
            assert client.get(target, {"Host": host}).status in (400, 401, 404), target
        assert client.request("DELETE", target).status >= 400
        client.put(target, "changed")
    assert read_tree(daemon.store / "private") == expected
    assert b"changed" not in read_tree(daemon.store / "PRIVATE").values()
