"""Clients whose address a trusted proxy omits or reports inconsistently."""

import re

import pytest

from support.backend import Backend, get_received_headers
from support.waiting import wait_until


@pytest.fixture(scope="module")
def daemon(start_for_module):
    with Backend() as backend:
        yield start_for_module(f"""
            [server]
            trusted_proxies = 127.0.0.1, 172.16.0.0/12
            [route /]
            proxy = {backend}
            [route /allow]
            respond = ok
            allow = 127.0.0.1, 10.0.0.0/8
            [route /deny]
            respond = ok
            deny = 203.0.113.0/24
            [route /rate]
            respond = ok
            rate_limit = 2/h
            """)


def get_statuses(client, headers):
    return [client.get(path, headers).status for path in ("/allow", "/deny")]


def make_headers(x_forwarded_for, forwarded_for):
    return {"X-Forwarded-For": x_forwarded_for, "Forwarded": f"for={forwarded_for}"}


@pytest.mark.parametrize("name, value", [
    *(("Forwarded", value) for value in (
        "for=unknown", "for=_hidden", 'for="_a:_b"', "for=", "", "proto=https", 'for="10.0.0.5',
        "for=10.0.0.5, for=unknown", "for=203.0.113.9;for=10.0.0.5", "for=10.0.0.5, by=a")),
    *(("X-Forwarded-For", value) for value in (
        "unknown", "unix", "", ",", "10.0.0.5, x", "10.0.0.5:x", "10.0.0.5:65536", "10.0.0.05",
        "10.0.0.5 203.0.113.9", "unknown, 127.0.0.1"))])
def test_unknown_client_passes_no_network_rule(client, name, value):
    assert get_statuses(client, {name: value}) == [403, 403]
    received = get_received_headers(client.get("/", {name: value}))
    assert (received["x-real-ip"], received["x-forwarded-for"]) == ("unknown", "unknown, 127.0.0.1")


@pytest.mark.parametrize("headers, expected", [
    ({}, "127.0.0.1"), ({"Forwarded": 'for="10.0.0.5:_port"'}, "10.0.0.5"),
    (make_headers("10.0.0.5", '"10.0.0.5:80"'), "10.0.0.5"),
    (make_headers("10.0.0.5, 172.16.0.1", "172.16.0.1"), "10.0.0.5"),
    (make_headers("172.16.0.1", "10.0.0.5, for=172.16.0.1"), "10.0.0.5"),
    ({"X-Forwarded-For": "10.0.0.5", "Forwarded": "proto=https"}, "10.0.0.5")])
def test_consistent_headers_identify_the_client(client, headers, expected):
    assert get_statuses(client, headers) == [200, 200]
    assert get_received_headers(client.get("/", headers))["x-real-ip"] == expected


@pytest.mark.parametrize("other, expected", [
    ("203.0.113.9", [403, 403]), ("unknown", [403, 403]), ("192.0.2.1", [403, 200]),
    ("172.16.0.1", [403, 200]), ("10.0.0.6", [200, 200])])
def test_conflicting_clients_must_both_pass(client, other, expected):
    for headers in make_headers("10.0.0.5", other), make_headers(other, "10.0.0.5"):
        assert get_statuses(client, headers) == expected
        received = get_received_headers(client.get("/", headers))
        listed = headers["X-Forwarded-For"].replace("unknown", "10.0.0.5")
        assert (received["x-real-ip"], received["x-forwarded-for"]) == (listed,
                                                                        f"{listed}, 127.0.0.1")
        assert "forwarded" not in received


def test_conflicting_header_does_not_anonymize_the_log(daemon):
    daemon.client().get("/conflict", make_headers("192.0.2.8", "unknown"))
    wait_until(lambda: re.search(r"^192\.0\.2\.8 .*/conflict", daemon.stdout, re.M))


def test_forged_header_neither_resets_a_rate_limit_nor_exhausts_another_client(daemon):
    client = daemon.client()

    def send_requests(header_sets):
        return [client.get("/rate", headers).status for headers in header_sets]
    forged = [f"198.51.100.{host}" for host in range(3)]
    expected = [200, 200, 429]
    assert send_requests(make_headers(each, "192.0.2.1") for each in forged) == expected
    assert send_requests(make_headers("192.0.2.2", "1" + each[3:]) for each in forged) == expected
    assert send_requests([{"X-Forwarded-For": forged[0]}] * 3) == expected
    assert send_requests([make_headers("192.0.2.3", forged[0])]) == [429]
    assert send_requests({"Forwarded": f"for=_{index}"} for index in range(3)) == expected
