"""Front-end builds: fallbacks, clean URLs, error pages and cache policy, with a real browser."""

import re
from pathlib import Path

import pytest

from support.browser import render_page
from support.daemon import run_reactord
from support.waiting import wait_until

NAVIGATION_HEADERS = {"Accept": "text/html,application/xhtml+xml,*/*;q=0.8"}
IMMUTABLE_POLICY = "public, max-age=31536000, immutable"
PYTHON_DOCS = Path("/usr/share/doc/python3-doc/html")
SITE = {
    "index.html": '<!doctype html><link rel=icon href="data:,"><link rel=stylesheet '
                  'href=/assets/app.css><script type=module src=/assets/app.mjs></script><body>',
    "assets/app.css": "body { color: rgb(1, 2, 3) }" * 50,
    "assets/lazy.js": "export const word = 'żółć';" + "// padding\n" * 50,
    "assets/empty.wasm": b"\0asm\1\0\0\0",
    "assets/app.mjs": """
        const { word } = await import("./lazy.js");
        const wasm = await fetch("/assets/empty.wasm");
        const missing = await fetch("/assets/gone.js");
        const other = await fetch(`http://localhost:${location.port}/shared/about.html`,
                                  { headers: { "X-Needs-Preflight": "1" } });
        document.body.textContent = [location.pathname, word, getComputedStyle(document.body).color,
            wasm.headers.get("Content-Type"), missing.status, await other.text(),
            other.headers.has("ETag")].join("|");""",
    "about.html": "about", "about/team.html": "team", "blog/index.html": "blog", "font.woff2": "",
    "404.html": "not here " * 50, "403.html": "not for you", "locked.txt": "", ".env": "secret",
}


@pytest.fixture(scope="module")
def daemon(start_for_module):
    started = start_for_module(f"""
        [route /]
        files = www
        spa = on
        cache_control = /assets/* {IMMUTABLE_POLICY}
        cache_control = *.woff2 max-age=60
        [route /site]
        files = www
        clean_urls = on
        error_page = 404 404.html
        error_page = 403 /403.html
        cache_control = * {IMMUTABLE_POLICY}
        [route /by-rule]
        files = www
        spa = on
        cache_control = * {IMMUTABLE_POLICY}
        [route /by-header]
        files = www
        spa = on
        header = Cache-Control: {IMMUTABLE_POLICY}
        cache_control = about/ no-store
        error_page = 404 /deleted.html
        [route /shared]
        files = www
        cors = *
        """, files={f"www/{name}": content for name, content in SITE.items()}
        | {"www/deleted.html": ""})
    (started.dir / "www/deleted.html").unlink()
    (started.dir / "www/locked.txt").chmod(0)
    return started


@pytest.mark.parametrize("target, headers", [
    ("/users/42", NAVIGATION_HEADERS), ("/users/jo.smith", NAVIGATION_HEADERS),
    ("/users/42/", NAVIGATION_HEADERS), ("/about/", NAVIGATION_HEADERS),
    ("/assets/page", NAVIGATION_HEADERS), ("/users/42", {}), ("/users/42", {"Accept": "*/*"}),
    ("/packages/chart.js", {"Sec-Fetch-Dest": "document"}), ("/by-rule/a", NAVIGATION_HEADERS),
    ("/by-header/a", NAVIGATION_HEADERS)])
def test_navigation_request_gets_the_index(client, target, headers):
    response = client.get(target, headers)
    assert (response.status, response.text) == (200, SITE["index.html"])
    assert response.headers["cache-control"] == "no-cache"
    assert response.headers["vary"] == "Accept-Encoding, Accept, Sec-Fetch-Dest"
    assert client.get(target, headers | {"If-None-Match": response.headers["etag"]}).status == 304


@pytest.mark.parametrize("target, headers", [
    ("/assets/gone.js", {"Accept": "*/*"}), ("/gone.css", {"Accept": "text/css,*/*;q=0.1"}),
    ("/avatar", {"Accept": "image/avif,image/*,*/*;q=0.8"}), ("/by-header/gone.js", {}),
    ("/chunk", {"Accept": "*/*", "Sec-Fetch-Dest": "script"}), ("/.env", NAVIGATION_HEADERS),
    ("/api/users", {"Accept": "*/*", "Sec-Fetch-Dest": "empty"}),
    ("/shared/users", NAVIGATION_HEADERS),
    ("/api/users", {"Accept": "application/json, text/html;q=0"})])
def test_non_navigation_request_gets_404(client, target, headers):
    response = client.get(target, headers)
    assert response.status == 404 and response.headers["cache-control"] == "no-cache"


def test_clean_urls(client):
    expected = {"about": "about", "about.html": "about", "about/team": "team", "blog/": "blog"}
    assert {path: client.get(f"/site/{path}").text for path in expected} == expected
    assert client.get("/site/about").headers["content-type"] == "text/html; charset=utf-8"
    assert client.get("/site/blog").headers["location"] == "blog/"
    assert client.get("/shared/about/team").status == 404


def test_error_page_preserves_the_status(client):
    for path, status in [("absent", 404), ("absent/", 404), (".env", 404), ("locked.txt", 403)]:
        response = client.get(f"/site/{path}", {"If-None-Match": "*", "Range": "bytes=0-0"})
        assert (response.status, response.text) == (status, SITE[f"{status}.html"])
        assert response.headers["cache-control"] == "no-cache" and "etag" not in response.headers


def test_cache_policy_is_selected_by_the_served_file(client):
    expected = {"/assets/app.css": IMMUTABLE_POLICY, "/font.woff2": "max-age=60", "/": "no-cache",
                "/about.html": "no-cache", "/shared/font.woff2": "no-cache",
                "/site/about": IMMUTABLE_POLICY,
                "/by-header/font.woff2": IMMUTABLE_POLICY, "/by-header/about/team.html": "no-store"}
    for headers in ({}, {"If-None-Match": "*"}):
        assert {path: client.get(path, headers).headers.get("cache-control")
                for path in expected} == expected
    for headers in ({"If-Match": '"other"'}, {"Range": "bytes=9999-"}):
        assert client.get("/assets/app.css", headers).headers["cache-control"] == "no-cache"


@pytest.mark.parametrize("line, cause", [
    ("media_type = text/plain", "two parts"), ("media_type = .a plain", "not a media type"),
    ("media_type = text/plain .a", "not a file extension"),
    ("error_page = 500 a.html", "403 or 404"),
    ("error_page = 404 ../a.html", "inside"), ("error_page = 404 a\nerror_page = 404 b", "already"),
    ("cache_control = no-cache", "two parts"), ("cache_control = *.{js,css} no-cache", "own line"),
    ("cache_control = *.js *.css no-cache", "directives"),
    ("cache_control = public, max-age=60", "pattern")])
def test_invalid_rule_is_reported(start, line, cause):
    daemon = start(f"[route /]\nfiles = .\n{line}", launch=False)
    result = run_reactord("check", "--config", daemon.config)
    assert result.returncode == 1 and cause in result.stderr


def test_app_runs_in_chromium(daemon):
    page, _ = render_page(daemon.url("/users/jo.smith"))
    assert "/users/jo.smith|żółć|rgb(1, 2, 3)|application/wasm|404|about|true" in page


def test_python_docs_load_in_chromium_without_failed_requests(start):
    daemon = start(f"[route /]\nfiles = {PYTHON_DOCS}\noutside_symlinks = on\n"
                   f"[route /strict]\nfiles = {PYTHON_DOCS}")
    page, console = render_page(daemon.url("/library/bisect.html"))
    assert "copybutton" in page and not console  # added by a script
    assert daemon.client().get("/_static/jquery.js?last").status == 200  # served through a symlink
    wait_until(lambda: "?last" in daemon.stdout)
    statuses = re.findall(r'HTTP/1\.1" (\d+) ', daemon.stdout)
    assert len(statuses) > 8 and set(statuses) <= {"200", "304"}
    assert daemon.client().get("/strict/_static/jquery.js").status == 404
