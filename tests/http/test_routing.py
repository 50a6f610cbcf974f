"""Route selection, and the rules that apply to every route."""

import pytest

ROUTES = ["/", "/docs", "/docs/api", "/café", "example.com/", "example.com/shop",
          "*.example.com/", "*.eu.example.com/only", "partial.test/here"]


@pytest.fixture(scope="module")
def daemon(start_for_module):
    return start_for_module("".join(f"[route {name}]\nrespond = {name}\n" for name in ROUTES) + """
        [route /health]
        api = health
        header = Cache-Control: max-age=60
        header = Content-Type: text/x-custom
        header = X-Twice: 1
        header = X-Twice: 2
        header = Server:
        [route /small]
        api = hash
        max_body = 10k
    """)


@pytest.mark.parametrize("host, target, route", [
    ("a", "/", "/"),
    ("a", "/docs", "/docs"),
    ("a", "/docs/", "/docs"),
    ("a", "/docsets", "/"),
    ("a", "/Docs", "/"),
    ("a", "/docs?/api", "/docs"),
    ("a", "/docs/api/v1", "/docs/api"),
    ("a", "//docs//./api", "/docs/api"),
    ("a", "/docs/api/..", "/docs"),
    ("a", "/x/%2e%2E/%64ocs", "/docs"),
    ("a", "/caf%C3%A9/menu", "/café"),
    ("example.com", "/docs", "example.com/"),
    ("EXAMPLE.com.:8080", "/shop/cart", "example.com/shop"),
    ("www.example.com", "/shop", "*.example.com/"),
    ("a.b.example.com", "/", "*.example.com/"),
    ("notexample.com", "/", "/"),
    ("fr.eu.example.com", "/only", "*.eu.example.com/only"),
    ("fr.eu.example.com", "/other", "*.example.com/"),
    ("eu.example.com", "/only", "*.example.com/"),
    ("partial.test", "/docs", "/docs"),
    ("[::1]:80", "/docs", "/docs"),
])
def test_most_specific_route_is_selected(client, host, target, route):
    assert client.get(target, {"Host": host}).text == route


def test_absolute_target_overrides_host(connection):
    assert connection.send_request(
        "GET http://example.com HTTP/1.1\r\nHost: a\r\n\r\n").text == "example.com/"


def test_route_matches_only_on_its_listeners(start):
    daemon = start("""
        [listen main]
        address = 127.0.0.1:$port
        [listen admin]
        address = 127.0.0.1:$port_admin
        [route /secret]
        respond = secret
        listeners = admin
    """)
    request = "GET /secret HTTP/1.1\r\nHost: a\r\n\r\n"
    assert daemon.connect(daemon.ports["admin"]).send_request(request).text == "secret"
    assert daemon.connect().send_request(request).status == 404


def test_other_methods_get_an_allow_header(client):
    for method, status in ("GET", 405), ("PATCH", 405), ("OPTIONS", 204):
        response = client.request(method, "/small")
        assert (response.status, response.headers["allow"]) == (status, "POST, PUT, OPTIONS")


def test_header_lines_add_replace_and_remove(client):
    headers = client.get("/health").headers
    assert headers.all("x-twice") == ["1", "2"]
    assert (headers["content-type"], headers["cache-control"]) == ("text/x-custom", "max-age=60")
    assert "server" not in headers


def test_error_response_gets_every_header_line_except_cache_control(client):
    response = client.request("DELETE", "/health")
    assert (response.status, response.headers.all("x-twice")) == (405, ["1", "2"])
    assert response.headers["cache-control"] == "no-cache"


@pytest.mark.parametrize("size, status", [(10_240, 200), (10_241, 413)])
def test_max_body_applies_with_or_without_content_length(client, size, status):
    assert client.post("/small", b"x" * size).status == status
    assert client.post("/small", iter([b"x" * 10_000, b"x" * (size - 10_000)])).status == status
