"""The `cors` key, on any kind of route."""

import pytest

from support.daemon import run_reactord

APP = "https://app.example"
ALLOW = "access-control-allow-origin"


@pytest.fixture(scope="module")
def daemon(start_for_module):
    return start_for_module("""
        [route /open]
        files = www
        cors = *
        [route /named]
        files = www
        cors = http://localhost:3000, HTTPS://App.Example:443/
        cors_credentials = on
        [route /hash]
        api = hash
        cors = *
        [route /closed]
        files = www
        """, files={"www/a.txt": "text"})


def send_preflight(client, target, origin=APP):
    return client.request("OPTIONS", target, {
        "Origin": origin, "Access-Control-Request-Method": "PUT",
        "Access-Control-Request-Headers": "authorization,range"})


def test_wildcard_origin_is_sent_on_every_response(client):
    for target, request_headers in [("/open/a.txt", {}), ("/open/a.txt", {"If-None-Match": "*"}),
                                    ("/open/absent", {"Origin": APP}), ("/open", {})]:
        headers = client.get(target, request_headers).headers
        assert headers[ALLOW] == headers["access-control-expose-headers"] == "*"
        assert "access-control-allow-credentials" not in headers
    assert client.post("/hash", "abc").headers[ALLOW] == "*"


@pytest.mark.parametrize("origin, allowed", [
    (APP, True), ("http://localhost:3000", True), (None, False), ("null", False),
    (APP + ".evil.example", False), ("http://app.example", False), ("http://localhost", False)])
def test_only_listed_origins_are_allowed(client, origin, allowed):
    headers = client.get("/named/a.txt", {"Origin": origin} if origin else {}).headers
    assert headers.get(ALLOW) == (origin if allowed else None)
    assert ("access-control-allow-credentials" in headers) == allowed
    assert headers["vary"] == "Accept-Encoding, Origin"


def test_preflights(client):
    for target in ("/hash", "/named/absent"):
        response = send_preflight(client, target)
        assert response.status == 204 and response.headers[ALLOW] in ("*", APP)
        assert response.headers["access-control-allow-methods"] == "PUT"
        assert response.headers["access-control-allow-headers"] == "authorization,range"
    assert ALLOW not in send_preflight(client, "/named/a.txt", "https://other.example").headers
    assert ALLOW not in send_preflight(client, "/closed/a.txt").headers
    assert "allow" in client.request("OPTIONS", "/open/a.txt").headers


@pytest.mark.parametrize("lines, cause", [
    ("cors = app.example", "not an origin"), ("cors = on", "not an origin"),
    (f"cors = {APP}/page", "not an origin"), (f"cors = *, {APP}", "write * alone"),
    ("cors = *\ncors_credentials = on", "name the origins"), ("cors_credentials = on", "cors")])
def test_invalid_cors_value_is_reported(start, lines, cause):
    daemon = start(f"[route /]\nrespond = x\n{lines}", launch=False)
    result = run_reactord("check", "--config", daemon.config)
    assert result.returncode == 1 and cause in result.stderr
