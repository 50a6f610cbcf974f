"""`check` rejects a route that would match nothing or could never respond as configured."""

import pytest

from support.certificates import get_localhost_certificate
from support.daemon import run_reactord

LISTENERS = "[listen plain]\naddress = :80\n[listen secure]\naddress = :443\ntls = on\n"


def run_check(start, routes, files=None):
    daemon = start(routes + "\n" + LISTENERS + get_localhost_certificate().section(), files,
                   launch=False)
    return run_reactord("check", "--config", daemon.config)


def make_redirects(redirects):
    """Each redirect is a pattern, a location and any further lines, separated by spaces."""
    return "".join("[route {}]\nredirect = {}\n".format(*redirect.split(" ", 1)).replace(
        " keep_path", "\nkeep_path = on").replace(" listeners=", "\nlisteners = ")
        for redirect in redirects)


@pytest.mark.parametrize("pattern", [
    "/admin, /internal", "/admin,/internal", "/admin /internal", "/admin\t/internal",
    "/admin;/internal", "/admin;",
    "/admin/ internal", "/admin|/internal", '"/admin" "/internal"',
    "/(admin|internal)", "/{admin,internal}", "a.test/admin, b.test/admin", "a.test, b.test",
    "= /admin", "^~ /admin", "~ ^/admin", "~* \\.php$", "@fallback", "/admin$", "/admin/.+",
    "/admin {", "/v[0-9]", "/users/:id", "/users/{id}", "/users/<id>", "/admin\\users", "_/",
    "*.php", "robots.txt"])
def test_list_or_foreign_pattern_fails(start, pattern):
    result = run_check(start, f"[route {pattern}]\nrespond = ok")
    assert result.returncode == 1 and "reactord.ini:1: " in result.stderr


def test_literal_punctuation_still_matches(start):
    patterns = {"/a%2Cb": "/a,b", "/my files": "/my%20files", "/~ada": "/~ada", "/@ada": "/@ada",
                "/$metadata": "/$metadata", "/a:b": "/a:b", "/c++": "/c++", "/C_(x)": "/C_(x)"}
    client = start("".join(f"[route {pattern}]\nrespond = ok\n" for pattern in patterns)).client()
    assert {client.get(path).status for path in patterns.values()} == {200}


@pytest.mark.parametrize("redirects", [
    ["/docs /docs/intro"], ["/docs /docs/"], ["/docs /%64ocs?a#b"], ["/ /new keep_path"],
    ["/a /b", "/b /c/d", "/c /a"], ["/a /b keep_path", "/b/x /a/x"], ["*.test/a /a/b"],
    ["/a /b", "a.test/b /a"], ["a.test/ https://A.test/home"],
    ["a.test/ http://b.test keep_path", "b.test/ https://a.test:443 keep_path"],
    ["*.a.test/ https://www.a.test"], ["/ http://localhost/a"],
    ["/ https listeners=plain", "a.test/ http://a.test listeners=secure"]], ids=str)
def test_redirect_loop_fails(start, redirects):
    result = run_check(start, make_redirects(redirects))
    assert result.returncode == 1 and "redirect loop" in result.stderr


@pytest.mark.parametrize("redirects", [
    ["/docs /docs2"], ["/served /served/here/a"], ["/a / keep_path"], ["/a /b", "/b /c"],
    ["/ https://other.test"], ["a.test/ http://a.test:8080"], ["www.a.test/ https://a.test"],
    ["a.test/ https://a.test listeners=plain"], ["/a /b listeners=plain", "/b /a listeners=secure"],
    ["a.test/a /b", "b.test/b /a"]], ids=str)
def test_redirect_that_terminates_passes(start, redirects):
    result = run_check(start, make_redirects(redirects) + "[route /served/here]\nrespond = ok")
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize("page, message", [
    ("/absent.html", "No such file"), ("/errors", "not a regular file"),
    ("/.404.html", "does not serve")])
def test_error_page_that_cannot_be_served_fails(start, page, message):
    result = run_check(start, f"[route /]\nfiles = www\nerror_page = 404 {page}",
                       {"www/errors/": "", "www/.404.html": ""})
    assert result.returncode == 1 and f"www{page}" in result.stderr and message in result.stderr
