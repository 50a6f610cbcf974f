"""Caching and sandbox policies that neither a backend nor a `header` line may weaken."""

import pytest

from support.backend import Backend
from support.browser import render_page

TARGETED_HEADERS = {
    "CDN-Cache-Control": "max-age=600", "cloudflare-cdn-cache-control": "max-age=600",
    "Netlify-CDN-Cache-Control": "public, durable", "Akamai-Cache-Control": "max-age=600",
    "X-LiteSpeed-Cache-Control": "public", "Surrogate-Control": 'content="ESI/1.0"',
    "Edge-Control": "!no-store, cache-maxage=1h", "X-Accel-Expires": "600", "X-Cache-TTL": "600"}
ERROR_POLICIES = [
    ("no-store", "no-store"), ("private, max-age=0", "private, max-age=0"),
    ("No-Cache, no-transform", "No-Cache, no-transform"), ("", "no-cache"),
    ("private, max-age=600", "private, no-cache"), ("public, max-age=600, immutable", "no-cache")]
SECURITY_POLICIES = [
    ("img-src *", "img-src *; sandbox"), ("", "sandbox"),
    ("img-src sandbox", "img-src sandbox; sandbox"), ("sandboxed", "sandboxed; sandbox"),
    ("img-src *;SANDBOX allow-scripts", "img-src *;SANDBOX allow-scripts")]
PAGE = "<p id=a>inert</p><script>a.textContent = 'exec' + 'uted'</script>"


@pytest.fixture(scope="module")
def backend():
    with Backend() as started:
        yield started


@pytest.fixture(scope="module")
def daemon(start_for_module, backend):
    routes = {
        "/public": f"proxy = {backend}",
        "/private": f"proxy = {backend}\nallow = 127.0.0.1\nheader = Vercel-CDN-Cache-Control: a",
        "/revalidated": f"proxy = {backend}\nheader = Cache-Control: no-cache",
        "/cdn": "files = www\nheader = CDN-Cache-Control: max-age=600\n"
                "header = Expires: Fri, 01 Jan 2100 00:00:00 GMT"}
    for index, (line, _) in enumerate(ERROR_POLICIES):
        routes[f"/error{index}"] = f"files = www\nheader = Cache-Control: {line}"
    for index, (line, _) in enumerate(SECURITY_POLICIES):
        routes[f"/store{index}"] = ("store = store\nanonymous_writes = on\n"
                                    f"header = Content-Security-Policy: {line}")
    daemon = start_for_module("".join(f"[route {path}]\n{keys}\n" for path, keys in routes.items()),
                              {"www/a.txt": "a", "store/a.html": PAGE}, launch=False)
    (daemon.dir / "store").chmod(0o777)
    daemon.launch()
    return daemon


def fetch_headers(client, backend, path, status, headers):
    lines = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
    backend.add_handler(lambda peer, _: peer.respond(status=status, headers=lines), path)
    response = client.get(path)
    assert response.status == status
    return response.headers


@pytest.mark.parametrize("status", [200, 301, 404])
def test_protected_route_removes_headers_that_target_shared_caches(client, backend, status):
    public = fetch_headers(client, backend, "/public", status, TARGETED_HEADERS)
    assert {name: public[name] for name in TARGETED_HEADERS} == TARGETED_HEADERS
    private = fetch_headers(client, backend, "/private", status, TARGETED_HEADERS)
    assert not [name for name in [*TARGETED_HEADERS, "Vercel-CDN-Cache-Control"] if name in private]
    assert private["cache-control"].startswith("private")


def test_protected_route_keeps_headers_that_forbid_storing(client, backend):
    expected = {"CDN-Cache-Control": "no-store", "X-Accel-Expires": "0"}
    headers = fetch_headers(client, backend, "/private", 200, expected)
    assert {name: headers[name] for name in expected} == expected


@pytest.mark.parametrize("index", range(len(ERROR_POLICIES)))
def test_errors_get_only_restricting_directives(client, index):
    for response in client.get(f"/error{index}/missing"), client.post(f"/error{index}/a.txt", ""):
        assert response.status in (404, 405)
        assert response.headers["cache-control"] == ERROR_POLICIES[index][1]


@pytest.mark.parametrize("path", ["/unrouted", "/cdn/missing"])
def test_errors_get_no_lifetime(client, path):
    headers = client.get(path).headers
    assert headers["cache-control"] == "no-cache"
    assert "expires" not in headers and "cdn-cache-control" not in headers


@pytest.mark.parametrize("path, policy, expected", [
    ("/public", None, None), ("/public", "public", "public"),
    ("/public", "max-age=60", "max-age=60"), ("/private", "s-maxage=60", "private"),
    ("/revalidated", "max-age=60", "no-cache"), ("/revalidated", "no-store", "no-cache, no-store")])
def test_only_route_rules_change_the_policy_of_a_backend_error(client, backend, path, policy,
                                                               expected):
    headers = fetch_headers(client, backend, path, 410, {"Cache-Control": policy} if policy else {})
    assert headers.get("cache-control") == expected


@pytest.mark.parametrize("index", range(len(SECURITY_POLICIES)))
def test_store_keeps_its_sandbox(client, index):
    for status, headers in (200, {}), (206, {"Range": "bytes=0-1"}), (304, {"If-None-Match": "*"}):
        response = client.get(f"/store{index}/a.html", headers)
        assert response.status == status
        assert response.headers["content-security-policy"] == SECURITY_POLICIES[index][1]


def test_chromium_runs_no_uploaded_script(daemon):
    assert ">inert<" in render_page(daemon.url("/store0/a.html"))[0]
