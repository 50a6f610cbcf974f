"""The burst size of rate_limit."""

import subprocess

import pytest

from support.accounts import make_password_line


@pytest.mark.parametrize("keys, expected", [
    ("5/h", 5), ("5/h\nrate_burst = 1", 1), ("5/h\nrate_burst = 8", 8), ("7/1d", 7),
    ("1/1d\nrate_burst = 1000000000", 12)])
def test_burst_size(start, keys, expected):
    client = start(f"[route /]\nrespond = ok\nrate_limit = {keys}").client()
    assert [client.get("/").status for _ in range(12)] == [200] * expected + [429] * (12 - expected)


@pytest.mark.parametrize("count", [1, 60])
def test_wget_can_respond_to_a_challenge(start, count):
    daemon = start(f"[route /]\nrespond = ok\nrate_limit = {count}/h\nbasic_auth = users",
                   {"users": make_password_line("ada", "lovelace")})
    command = ["wget", "-qO-", "--no-proxy", "--user=ada", "--password=lovelace", daemon.url()]
    assert subprocess.run(command, capture_output=True, check=True).stdout == b"ok"


@pytest.mark.parametrize("count", [1, 60])
def test_request_can_follow_its_preflight(start, count):
    client = start(f"[route /]\nrespond = ok\nrate_limit = {count}/h\ncors = *").client()
    headers = {"Origin": "https://a.test", "Access-Control-Request-Method": "GET"}
    assert client.request("OPTIONS", "/", headers=headers).status == 204
    assert client.get("/").status == 200
