"""RFC 9110 requirements that apply to every handler."""

import pytest

from support.backend import Backend
from support.proxy_protocol import make_v1_header

TEXT = "[route /]\nrespond = text\n"
HTTPS = "GET HTTPS://a/ HTTP/1.1\r\nHost: a\r\n\r\n"


@pytest.fixture(scope="module")
def daemon(start_for_module):
    with Backend() as backend:
        backend.add_handler(lambda peer, _: peer.respond(headers="Vary:\r\nVary: Cookie\r\n"),
                            "/app")
        yield start_for_module(TEXT + f"""
            [route /closed]
            respond = closed
            status = 405
            [route /read-only]
            respond = closed
            status = 405
            header = Allow: GET
            [route /moved]
            redirect = /
            [route /health]
            api = health
            [route /metrics]
            api = metrics
            [route /status]
            api = status
            [route /hash]
            api = hash
            [route /files]
            files = www
            listing = on
            checksums = on
            [route /app]
            proxy = {backend}
            cors = https://a.test
            """, files={"www/a": "a"})


@pytest.mark.parametrize("target", [
    "/", "/health", "/metrics", "/status", "/status?json", "/files/a", "/files/",
    "/files/a?checksum=md5", "/files/?checksum=md5"])
def test_preconditions_apply_to_every_successful_response(client, target):
    unconditional, not_modified = client.get(target), client.get(target, {"If-None-Match": "*"})
    assert (unconditional.status, not_modified.status) == (200, 304)
    assert not_modified.headers.get("cache-control") == unconditional.headers.get("cache-control")
    for headers, status in [({"If-Match": '"other"'}, 412), ({"If-Match": "W/"}, 412),
                            ({"If-Match": "*"}, 200), ({"If-None-Match": '"other", W/'}, 200)]:
        assert client.get(target, headers).status == status, headers


@pytest.mark.parametrize("method, target, status", [
    ("GET", "/closed", 405), ("GET", "/moved", 308), ("GET", "/files/b?checksum=md5", 404),
    ("OPTIONS", "/health", 200), ("GET", "/app", 200)])
def test_preconditions_are_ignored_for_other_responses(client, method, target, status):
    assert client.request(method, target, {"If-Match": '"other"'}).status == status


def test_fixed_405_has_an_allow_header(client):
    assert client.get("/closed").headers["allow"] == ""
    assert client.get("/read-only").headers["allow"] == "GET"


@pytest.mark.parametrize("expectations, status", [
    (["100-continue,"], 100), ([", 100-continue"], 100), (["100-continue"] * 2, 100),
    (["100-continue", "magic"], 417)])
def test_expect_is_a_list(connection, expectations, status):
    lines = "".join(f"Expect: {each}\r\n" for each in expectations)
    request = f"POST /hash HTTP/1.1\r\nHost: a\r\nContent-Length: 1\r\n{lines}\r\n"
    assert connection.send_request(request).status == status


def test_merged_list_has_no_empty_element(client):
    assert client.get("/app").headers["vary"] == "Cookie, Origin"


def test_https_target_requires_tls(daemon, connection):
    assert connection.send_request(HTTPS).status == 421
    with daemon.client("http1-tls") as client:
        assert client.get("https://localhost/").text == "text"


def test_https_target_is_accepted_from_a_trusted_proxy(start):
    ini = "[server]\ntrusted_proxies = 127.0.0.1\n" + TEXT
    assert start(ini).connect().send_request(HTTPS).text == "text"
    daemon = start(ini + "[listen main]\naddress = 127.0.0.1:$port\nproxy_protocol = on")
    header = make_v1_header("192.0.2.1", "192.0.2.2", (1, 443))
    assert daemon.connect().send_request(header + HTTPS.encode()).text == "text"
