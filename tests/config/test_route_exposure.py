"""A redirect to HTTPS or a protected path also covers the routes that would bypass it."""

import pytest

from support.accounts import make_password_line
from support.daemon import run_reactord

FILES = {"users": make_password_line("ada", "lovelace")}
LISTENER = "[listen http]\naddress = 127.0.0.1:$port\n"
AUTH, PROXY, RESPOND = "basic_auth = users", "proxy = 127.0.0.1:$port_backend", "respond = ok"


def make_ini(*routes):
    """Each route is its pattern and its keys, separated by "|"."""
    return LISTENER + "".join("[route {}]\n{}\n".format(*route.split("|", 1)).replace("|", "\n")
                              for route in routes)


@pytest.mark.parametrize("redirect, tls, expected", [
    ("/|redirect = https://example.test|keep_path = on|listeners = http", True, [308, 308]),
    ("/|redirect = HTTPS://example.test:8443|listeners = http", True, [308, 308]),
    ("/|redirect = https://example.test|listeners = http", False, [401, 200]),
    ("/|redirect = https://example.test", True, [401, 200]),
    ("/|redirect = http://example.test|listeners = http", True, [401, 200]),
])
def test_plaintext_redirect_to_an_https_url_covers_other_routes(start, redirect, tls, expected):
    daemon = start(make_ini(redirect, f"/admin|{RESPOND}|{AUTH}", f"shop.test/|{RESPOND}",
                            f"/.well-known|{RESPOND}|listeners = http"), FILES, tls=tls)
    client = daemon.client()
    assert [client.get("/admin").status, client.get("/", {"Host": "shop.test"}).status] == expected
    assert client.get("/.well-known/a").status == 200
    if tls:
        assert daemon.client("http1-tls").get("/admin").status == 401


def run_check(start, *routes):
    return run_reactord("check", "--config", start(make_ini(*routes), FILES, launch=False).config)


@pytest.mark.parametrize("alias", ["www.a.test/", "*.a.test/", "b.test/"])
def test_alias_host_cannot_bypass_a_protected_path(start, alias):
    site = f"a.test/|{PROXY}", f"a.test/admin|{PROXY}|{AUTH}"
    result = run_check(start, *site, f"{alias}|{PROXY}")
    assert result.returncode == 1
    assert f"[route {alias}] exposes requests that [route a.test/admin]" in result.stderr
    assert f"add a protected [route {alias}admin]" in result.stderr
    for routes in ([f"{alias}|{PROXY}|access = public"], [f"{alias}|{PROXY}|{AUTH}"],
                   [f"{alias}|{PROXY}", f"{alias}admin|{PROXY}|{AUTH}"], [f"{alias}api|{PROXY}"],
                   [f"{alias}|proxy = 127.0.0.1:$port_other"]):
        result = run_check(start, *site, *routes)
        assert result.returncode == 0, result.stderr


def test_unprotected_hosts_may_share_a_backend(start):
    result = run_check(start, f"a.test/|{PROXY}", f"a.test/admin|{PROXY}", f"b.test/|{PROXY}")
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize("blocked, exposing, others", [
    ("/admin", "example.test/", [f"/|{PROXY}"]),
    ("a.test/admin", "/", []),
    ("a.test/admin", "www.a.test/", [f"a.test/|{PROXY}"]),
])
def test_other_host_cannot_bypass_a_blocked_path(start, blocked, exposing, others):
    block = "respond = no|status = 403|access = public"
    result = run_check(start, f"{blocked}|{block}", f"{exposing}|{PROXY}", *others)
    assert result.returncode == 1
    assert f"[route {exposing}] exposes requests that [route {blocked}]" in result.stderr
    for routes in ([f"{blocked}|{block}", f"{exposing}|{PROXY}|access = public"],
                   [f"{blocked}|{block}", f"{exposing}|{PROXY}|allow = 10.0.0.0/8"],
                   [f"{blocked}|{block}", f"{exposing}|{PROXY}", f"{exposing}admin|{block}"],
                   [f"{blocked}|{RESPOND}", f"{exposing}|{PROXY}"]):
        result = run_check(start, *routes, *others)
        assert result.returncode == 0, result.stderr
