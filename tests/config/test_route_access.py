"""An added route, host or listener restriction never silently weakens an access rule."""

import itertools
import random

import pytest

from support.accounts import make_basic_auth, make_password_line
from support.daemon import run_reactord

FILES = {"users": make_password_line("ada", "lovelace"),
         "others": make_password_line("bob", "builder"),
         "www/index.html": "home", "www/open/index.html": "open", "store/": ""}
LISTENERS = "[listen a]\naddress = 127.0.0.1:$port\n[listen b]\naddress = 127.0.0.1:$port_b\n"
RULES = {"allow": "allow = 10.0.0.0/8", "deny": "deny = 127.0.0.0/8",
         "basic_auth": "basic_auth = users"}
AUTH, PROXY, RESPOND = RULES["basic_auth"], "proxy = 127.0.0.1:$port_backend", "respond = ok"

# The protected route, and a route that matches some of its requests.
OVERRIDES = [
    (f"/admin|{PROXY}", f"/admin/import|{PROXY}|response_timeout = 10min"),
    ("/|files = www", "/backups|store = store|anonymous_writes = on"),
    ("/|files = www", "/open|files = www/open"),
    (f"/admin|{PROXY}", f"example.test/|{PROXY}"),
    (f"/admin|{PROXY}", "*.example.test/|proxy = http://LOCALHOST:$port_backend"),
    (f"/a/admin|{PROXY}", f"example.test/a|{PROXY}"),
    (f"*.test/admin|{PROXY}", f"*.example.test/|{PROXY}"),
    (f"*.test/admin|{RESPOND}", f"a.example.test/admin|{RESPOND}"),
    (f"/admin|{RESPOND}", f"example.test/admin/a/b|{RESPOND}"),
    (f"/admin|{RESPOND}|listeners = b", f"/admin/import|{RESPOND}"),
    (f"/admin|{PROXY}|listeners = a", f"/admin/import|{PROXY}|listeners = b"),
]


def make_ini(routes):
    """Each route is its pattern and its keys, separated by "|"."""
    return "".join("[route {}]\n{}\n".format(*route.split("|", 1)).replace("|", "\n")
                   for route in routes) + LISTENERS


def run_check(start, *routes):
    daemon = start(files=FILES, launch=False)
    daemon.ports.default_factory = itertools.count(8000).__next__  # `check` binds no port
    daemon.configure(make_ini(routes))
    (daemon.dir / "store").chmod(0o777)
    return run_reactord("check", "--config", daemon.config)


def assert_conflict(result, exposing, protected, key):
    assert result.returncode == 1
    assert f"[route {exposing.partition('|')[0]}] exposes" in result.stderr
    assert f"[route {protected.partition('|')[0]}]" in result.stderr
    assert f"protects with '{key}'" in result.stderr


def get_status(daemon, path, host="localhost", port_name=""):
    with daemon.connect(daemon.ports[port_name]) as connection:
        return connection.send_request(f"GET {path} HTTP/1.1\r\nHost: {host}\r\n\r\n").status


@pytest.mark.parametrize("key", RULES)
@pytest.mark.parametrize("protected, inner", OVERRIDES)
def test_overriding_route_needs_each_kind_of_rule(start, protected, inner, key):
    protected += f"|{RULES[key]}"
    other_rules = "|".join(rule for name, rule in RULES.items() if name != key)
    assert_conflict(run_check(start, protected, inner), inner, protected, key)
    assert_conflict(run_check(start, f"{inner}|{other_rules}", protected), inner, protected, key)
    for line in RULES[key], "access = inherit", "access = public":
        result = run_check(start, f"{inner}|{line}", protected)
        assert result.returncode == 0, result.stderr


@pytest.mark.parametrize("protected", [f"/admin|{PROXY}|listeners = a", f"a.test/admin|{PROXY}"])
def test_restricted_route_does_not_leave_its_path_to_an_open_route(start, protected):
    protected += f"|{AUTH}"
    assert_conflict(run_check(start, protected, f"/|{PROXY}"), "/", protected, "basic_auth")
    assert run_check(start, protected, f"/|{PROXY}|access = public").returncode == 0


@pytest.mark.parametrize("routes", [
    (f"/admin|{PROXY}|{AUTH}", f"/|{PROXY}", f"/administrator|{PROXY}"),
    (f"/admin|{PROXY}|{AUTH}", "a.test/|proxy = 127.0.0.1:$port_other", "b.test/|files = www"),
    (f"a.test/|{PROXY}|{AUTH}", f"b.test/|{PROXY}", f"/|{PROXY}"),
    (f"/|{PROXY}|{AUTH}|listeners = a", f"/|{PROXY}|listeners = b", f"/a|{PROXY}|listeners = b"),
    (f"/metrics|api = metrics|{AUTH}|listeners = a", f"/|{PROXY}"),
    (f"/|{PROXY}|{AUTH}", f"/open|{PROXY}|access = public", f"/open/a|{PROXY}"),
    (f"/admin|{PROXY}|{AUTH}", f"a.test/|{PROXY}", f"a.test/admin|{PROXY}|access = inherit"),
])
def test_routes_that_weaken_no_rule_pass(start, routes):
    result = run_check(start, *routes)
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize("routes, message", [
    ((f"/a|{RESPOND}|access = inherit",), "no route encloses [route /a]"),
    ((f"/|{RESPOND}|{AUTH}|listeners = a", f"/|{RESPOND}|basic_auth = others|listeners = b",
      f"/a|{RESPOND}|access = inherit"), "is ambiguous"),
    (("/|files = www|access = public", f"/secret|files = www/open|{AUTH}"), "exposes files"),
    ((f"/|{RESPOND}|allow = 10.0.0.0/8|deny = 0.0.0.0/0",), "no client is admitted"),
])
def test_contradictory_access_keys_fail(start, routes, message):
    result = run_check(start, *routes)
    assert result.returncode == 1 and message in result.stderr


def test_inherited_rules_are_enforced(start, protocol):
    daemon = start(make_ini([
        f"/a/b/c|{RESPOND}|access = inherit", f"/a/b|{RESPOND}|access = inherit",
        f"/a|{RESPOND}|{AUTH}", f"/a/open|{RESPOND}|access = public",
        f"/a/own|{RESPOND}|access = inherit|basic_auth = others",
        f"/denied|{RESPOND}|deny = 127.0.0.0/8",
        f"/denied/more|{RESPOND}|access = inherit|deny = 10.0.0.0/8"]), FILES)
    client = daemon.client(protocol)
    expected = {"/a/b": 401, "/a/b/c": 401, "/a/open": 200, "/denied/more": 403}
    assert {path: client.get(path).status for path in expected} == expected
    response = client.get("/a/b/c", make_basic_auth("ada", "lovelace"))
    assert (response.status, response.headers["cache-control"]) == (200, "private")
    assert client.get("/a/own", make_basic_auth("ada", "lovelace")).status == 401
    assert client.get("/a/own", make_basic_auth("bob", "builder")).status == 200


@pytest.mark.parametrize("seed", range(12))
def test_no_accepted_route_opens_a_protected_request(start, seed):
    """Adds random routes, keeps those that `check` accepts, and compares the responses."""
    generator = random.Random(seed)
    patterns = list(map("".join, itertools.product(["", "*.test", "*.a.test", "a.test"],
                                                   ["/", "/x", "/x/y", "/x/y/z"])))
    generator.shuffle(patterns)
    routes = [f"{patterns.pop()}|{PROXY}|{AUTH}"]
    requests = list(itertools.product(["/", "/x", "/x/y", "/x/y/z"],
                                      ["other", "b.test", "a.test", "b.a.test"], ["", "b"]))
    daemon = start(make_ini(routes), FILES)
    protected = [request for request in requests if get_status(daemon, *request) == 401]
    for pattern in patterns:
        route = f"{pattern}|{PROXY}|" + generator.choice(["", "access = inherit"])
        route += generator.choice(["", "|listeners = a", "|listeners = b"])
        if run_check(start, *routes, route).returncode == 0:
            routes.append(route)
    daemon = start(make_ini(routes), FILES)
    assert {get_status(daemon, *request) for request in protected} == {401}, routes


@pytest.mark.parametrize("redirect_pattern", ["/", "*.test/", "shop.test/"])
def test_https_redirect_applies_to_routes_without_listeners(start, redirect_pattern):
    site = "shop.test/" if redirect_pattern != "shop.test/" else "shop.test/cart"
    daemon = start(make_ini([
        f"{redirect_pattern}|redirect = https|listeners = a", f"{site}|{RESPOND}",
        f"shop.test/admin|{RESPOND}|{AUTH}", f"/admin|{RESPOND}|{AUTH}",
        f"{redirect_pattern}.well-known|{RESPOND}|listeners = a"]), FILES, tls=True)
    paths = ["/cart", "/admin", "/.well-known/a"]
    assert [get_status(daemon, path, "shop.test") for path in paths] == [308, 308, 200]
    assert [get_status(daemon, path, "shop.test", "b") for path in paths[:2]] == [200, 401]
    assert daemon.client("http1-tls").get("/admin").status == 401


def test_route_that_is_always_redirected_to_https_fails(start):
    result = run_check(start, "/|redirect = https", f"/health|{RESPOND}")
    assert result.returncode == 1 and "[route /health] is unreachable" in result.stderr
