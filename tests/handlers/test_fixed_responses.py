"""`respond`, `redirect` and `api = health`."""

import pytest


@pytest.fixture(scope="module")
def daemon(start_for_module):
    return start_for_module("""
        [route /text]
        respond = héllo
        [route /gone]
        respond = it has gone
        status = 410
        [route /empty]
        respond = ""
        status = 204
        [route /health]
        api = health
        [route /fixed]
        redirect = https://example.com/new
        status = 302
        [route /moved]
        redirect = https://example.com/new/
        keep_path = on
        [route /top]
        redirect = /
        keep_path = on
        [route /bare]
        redirect = https://example.com
        keep_path = on
        [route /tagged]
        redirect = /new?from=old#end
        keep_path = on
        [route /secure]
        redirect = https
    """)


@pytest.mark.parametrize("method", ["GET", "POST", "PURGE"])
def test_respond_returns_its_text_for_any_method(client, method):
    response = client.request(method, "/text/below")
    assert (response.status, response.text) == (200, "héllo")
    assert response.headers["content-type"] == "text/plain; charset=utf-8"


def test_status_overrides(client):
    assert (client.get("/gone").status, client.get("/gone").text) == (410, "it has gone")
    assert (client.get("/empty").status, client.get("/empty").text) == (204, "")
    assert client.get("/fixed").status == 302
    assert client.get("/moved").status == 308


def test_health(client):
    response = client.get("/health")
    assert (response.status, response.json()) == (200, {"status": "ok"})
    assert response.headers["cache-control"] == "no-store"


@pytest.mark.parametrize("target, location", [
    ("/fixed/a?b", "https://example.com/new"),
    ("/moved", "https://example.com/new/"),
    ("/moved/a/b?c=%20", "https://example.com/new/a/b?c=%20"),
    ("/m%6fved/a%2Fb+c@d", "https://example.com/new/a%2Fb+c@d"),
    ("/moved/a/../%0d%0aX:%3f", "https://example.com/new/a/../%0d%0aX:%3f"),
    ("/moved//a//%2f/./b;c=%2E?", "https://example.com/new//a//%2f/./b;c=%2E?"),
    ("/moved/100%/%00%ff", "https://example.com/new/100%/%00%ff"),
    ("//x/../moved/a//b", "https://example.com/new/a//b"),
    ("/secure//a/../%2F%zz?", "https://site.test/secure//a/../%2F%zz?"),
    ("/tagged/a?b", "/new/a?from=old&b#end"),
    ("/secure/a%20b?c", "https://site.test/secure/a%20b?c"),
    # None of these may redirect to another host.
    ("/top//other.test", "/.//other.test"),
    ("/top%2F/other.test", "/.//other.test"),
    ("/top/\\other.test", "/%5Cother.test"),
    ("/top/%2Fother.test", "/%2Fother.test"),
    ("/top/./%09/other.test", "/./%09/other.test"),
    ("/bare%2F@other.test", "https://example.com/@other.test"),
])
def test_redirect_location(client, target, location):
    assert client.get(target, {"Host": "Site.test:8080"}).headers["location"] == location
