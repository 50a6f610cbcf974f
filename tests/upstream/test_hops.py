"""What RFC 9110 requires of each hop: Max-Forwards, no loops, and a 426 that names its protocol."""

import pytest

from support.backend import get_received_headers


@pytest.fixture(scope="module")
def daemon(backend, start_for_module):
    return start_for_module(f"[route /]\nproxy = {backend}")


@pytest.mark.parametrize("method, received, sent", [
    ("OPTIONS", "1", "0"), ("TRACE", "70", "69"), ("OPTIONS", "many", "many"), ("GET", "0", "0"),
    ("PATCH", "0", "0"), ("GET", "5", "5")])
def test_max_forwards_counts_down_for_options_and_trace(client, method, received, sent):
    response = client.request(method, "/", {"Max-Forwards": received})
    assert get_received_headers(response)["max-forwards"] == sent
    assert "max-forwards" not in get_received_headers(client.request(method, "/"))


@pytest.mark.parametrize("method, status", [("OPTIONS", 204), ("TRACE", 405)])
def test_last_hop_responds_without_forwarding(client, backend, method, status):
    response = client.request(method, "/last", {"Max-Forwards": "0"})
    assert response.status == status and "GET" in response.headers["allow"]
    assert backend.count("/last") == 0


@pytest.mark.parametrize("offered", ["websocket", "h2c, WebSocket", "h2c"])
def test_426_keeps_a_supported_upgrade_header(client, protocol, backend, offered):
    headers = f"Upgrade: {offered}\r\nConnection: upgrade\r\n"
    response = client.get(backend.add_handler(lambda peer, _: peer.respond("no", 426, headers))[0])
    is_possible = offered != "h2c" and protocol.startswith("http1")
    assert (response.status, response.text) == (426, "no")
    assert (response.headers.get("upgrade"), response.headers.get("connection")) == (
        ("websocket", "Upgrade") if is_possible else (None, None))


@pytest.mark.parametrize("keys", [
    "strip_prefix = on", "proxy_header = X-Tenant: blue", "proxy_header = Host: inside.test",
    "proxy_header = Host:", "proxy_header = Host: one.test\nproxy_header = Host: other.test"])
def test_forwarding_loop_is_rejected(start, keys):
    daemon = start(f"[route /]\nproxy = 127.0.0.1:$port\n{keys}")
    assert daemon.client().get("/a").status == 502
    daemon.wait_for_log("502 for GET /a .*it is reactord itself")


def test_forwarding_loop_through_unix_socket_is_rejected(start):
    daemon = start("[listen a]\naddress = unix:one\n[listen b]\naddress = unix:two\n"
                   "[route /]\nproxy = unix:two\nproxy_header = X-Tenant: blue\n"
                   "[route /on]\nlisteners = a\nproxy = unix:two\n"
                   "[route /on/ward]\nlisteners = b\nrespond = arrived")
    request = "GET {} HTTP/1.1\r\nHost: a\r\n\r\n"
    assert daemon.connect(
        daemon.dir / "one").send_request(request.format("/on/ward")).text == "arrived"
    assert daemon.connect(daemon.dir / "two").send_request(request.format("/")).status == 502
    daemon.wait_for_log("502 for GET / .*it is reactord itself")


def test_request_may_be_forwarded_to_another_local_route(start):
    client = start("""
        [route /old]
        proxy = 127.0.0.1:$port
        strip_prefix = on
        [route /]
        proxy = 127.0.0.1:$port
        proxy_header = Host: inside.test
        [route inside.test/]
        respond = arrived
        """).client()
    assert client.get("/old/old/a").text == "arrived"
