"""Any method token reaches the backend, over every protocol."""

import subprocess

import pytest

from support.sockets import wait_until_read

# Unknown to llhttp, prefixes and extensions of its methods, its RTSP methods, and every tchar.
METHODS = ["LIST", "QUERY", "PROPFIND", "VERSION-CONTROL", "G", "GE", "GETS", "GET_PARAMETER",
           "CONNECTS", "HEADER", "PRI", "PLAY", "SOURCE", "get", "9", "!#$%&'*+-.^_`|~", "M" * 300]


@pytest.fixture(scope="module")
def daemon(backend, start_for_module):
    return start_for_module(f"[route /]\nproxy = {backend}\n[route /hash]\napi = hash")


def format_request(method):
    return f"{method} /v1 HTTP/1.1\r\nHost: a\r\nContent-Length: 2\r\n\r\nhi"


@pytest.mark.parametrize("body", [None, b"abc", [b"a", b"bc"]], ids=["none", "length", "chunked"])
def test_method_is_forwarded(client, body):
    for method in METHODS:
        received = client.request(method, "/v1", body=body).json()
        assert (received["method"], received["size"]) == (method, 3 if body else 0)


def test_pipelined_methods_are_forwarded(connection):
    connection.send("".join(map(format_request, METHODS)))
    assert [connection.read_response().json()["method"] for _ in METHODS] == METHODS


@pytest.mark.parametrize("method", ["LIST", "GET", "GETS", "PRI", "CONNECTS"])
def test_method_may_be_split_at_any_offset(connection, method):
    request = format_request(method)
    prefix = request[:len(method) + 2]
    for fragments in [list(prefix), *([prefix[:offset]] for offset in range(1, len(prefix) + 1))]:
        for fragment in fragments:
            connection.send(fragment)
            wait_until_read(connection.socket)
        assert connection.send_request(request[len("".join(fragments)):]).json()["method"] == method


@pytest.mark.parametrize("method", ["", "LI(ST", "LIST\t", "LIST ", "L\0ST", "LÍST", "GET/"],
                         ids=repr)
def test_method_that_is_not_a_token_is_rejected(connection, method):
    assert connection.send_request(format_request(method)).status == 400


def test_other_handlers_respond_with_405(client):
    response = client.request("LIST", "/hash")
    assert response.status == 405 and "POST" in response.headers["allow"]


def test_curl_sends_a_custom_method(daemon):
    command = ["curl", "-sS", "--http1.1", "-X", "LIST", f"http://127.0.0.1:{daemon.port}/v1"]
    assert b'"method": "LIST"' in subprocess.run(command, capture_output=True, check=True).stdout
