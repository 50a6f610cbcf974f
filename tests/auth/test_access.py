"""allow, deny, rate_limit, max_client_connections, and Cache-Control on protected routes."""

import contextlib
import os
import signal
import time

import pytest

from support.accounts import make_basic_auth, make_password_line
from support.response import Truncated
from support.waiting import wait_until

GET = "GET / HTTP/1.1\r\nHost: a\r\n\r\n"
BEHIND_PROXY = "[server]\nworkers = 3\ntrusted_proxies = 127.0.0.1\n"


@pytest.fixture(scope="module")
def daemon(start_for_module):
    return start_for_module(BEHIND_PROXY + """
[route /allow-list]
respond = in
allow = 10.0.0.0/8, fd00::/8
deny = 10.9.0.0/16, fd00::9

[route /deny-list]
respond = in
deny = 10.9.0.0/16, 127.0.0.2

[route /hourly]
respond = in
rate_limit = 1/h

[route /also-hourly]
respond = in
rate_limit = 1 / hour
header = Cache-Control: public

[route /per-second]
respond = in
rate_limit = 20/s

[route /files]
files = www
basic_auth = users
cache_control = *.js public, max-age=60, s-maxage=600, private="A, B", immutable

[route /header]
files = www/
basic_auth = users
header = Cache-Control: PUBLIC, max-age=5
""", {"users": make_password_line("ada", "lovelace"), "www/a.js": "", "www/a.html": "",
      "www/a": ""})


def get_from_address(client, target, address):
    return client.get(target, {"X-Forwarded-For": address})


@pytest.mark.parametrize("address, allow_status, deny_status", [
    ("10.1.2.3", 200, 200), ("10.9.0.1", 403, 403), ("11.0.0.0", 403, 200), ("fd00::1", 200, 200),
    ("fd00::9", 403, 200), ("::ffff:10.9.0.1", 403, 403), ("2001:db8::1", 403, 200),
])
def test_allow_and_deny_lists(daemon, address, allow_status, deny_status):
    client = daemon.client()
    assert get_from_address(client, "/allow-list", address).status == allow_status
    assert get_from_address(client, "/deny-list", address).status == deny_status


def test_x_forwarded_for_from_untrusted_peer_is_ignored(daemon):
    request = "GET /deny-list HTTP/1.1\r\nHost: a\r\nX-Forwarded-For: 10.1.2.3\r\n\r\n"
    assert daemon.connect(source="127.0.0.2").send_request(request).status == 403


def test_rate_limit_is_per_route_and_client_across_workers_and_reloads(daemon):
    def get_statuses(target, *addresses):
        return [get_from_address(daemon.client(), target, address).status for address in addresses]
    assert get_statuses("/hourly", *["192.0.2.1"] * 12) == [200] + [429] * 11
    assert get_statuses("/also-hourly", "192.0.2.1") == get_statuses("/hourly",
                                                                     "192.0.2.2") == [200]
    assert get_statuses("/hourly", "2001:db8::1", "2001:db8::2:3", "2001:db8:0:1::1") == [200, 429,
                                                                                          200]
    assert daemon.run_command("reload").returncode == 0
    rejected = get_from_address(daemon.client(), "/hourly", "192.0.2.1")
    assert rejected.status == 429 and 3400 < int(rejected.headers["retry-after"]) <= 3600


def test_default_burst_equals_the_rate_count_and_refills(daemon):
    clients, start_time = [daemon.client() for _ in range(6)], time.monotonic()
    statuses = [get_from_address(client, "/per-second", "192.0.2.3").status
                for client in clients * 20]
    assert statuses[:20] == [200] * 20
    assert statuses.count(200) <= 21 + 20 * (time.monotonic() - start_time)
    wait_until(lambda: get_from_address(clients[0], "/per-second", "192.0.2.3").status == 200)


@pytest.mark.parametrize("target, policy", [
    ("/files/a", "private, no-cache"), ("/files/a.html", "private, no-cache"),
    ("/files/none", "private, no-cache"),
    ("/files/a.js", "private, max-age=60, immutable"), ("/header/a", "private, max-age=5"),
    ("/deny-list", "private"), ("/also-hourly", "public"),
])
def test_protected_response_is_private(daemon, target, policy):
    assert daemon.client().get(target, make_basic_auth("ada", "lovelace")).headers[
        "cache-control"] == policy


def is_admitted(connection, proxy_header=""):
    try:
        return connection.send_request(proxy_header + GET).status == 200
    except Truncated:
        return False


def test_max_client_connections_survives_worker_crashes(start):
    daemon = start(BEHIND_PROXY + "max_client_connections = 5\n[route /]\nrespond = in")
    daemon.expect_crash = True

    def open_connections(count, source):
        connections = (daemon.connect(source=source) for _ in range(count))
        return [connection for connection in connections if is_admitted(connection)]
    admitted = open_connections(12, "127.0.0.2")
    assert len(admitted) == 5
    assert len(open_connections(5, "127.0.0.3")) == 5 and len(open_connections(12,
                                                                               "127.0.0.1")) == 12
    admitted[0].close()
    wait_until(lambda: open_connections(1, "127.0.0.2"))
    assert daemon.run_command("upgrade").returncode == 0
    workers = daemon.get_worker_pids()
    for worker in workers:
        with contextlib.suppress(ProcessLookupError):
            os.kill(worker, signal.SIGKILL)
    wait_until(lambda: len(set(daemon.get_worker_pids()) - set(workers))
               == len(daemon.get_worker_pids()) == 3)
    assert len(open_connections(12, "127.0.0.2")) == 5
    for worker in daemon.get_worker_pids():
        os.kill(worker, signal.SIGKILL)
    wait_until(lambda: open_connections(1, "127.0.0.2"))


def test_max_client_connections_uses_the_proxy_protocol_address(start):
    daemon = start(BEHIND_PROXY + "max_client_connections = 1\n[route /]\nrespond = in\n"
                   "[listen main]\naddress = 127.0.0.1:$port\nproxy_protocol = on")
    assert [is_admitted(daemon.connect(), f"PROXY TCP4 192.0.2.{host} 192.0.2.9 1 2\r\n")
            for host in (1, 1, 2)] == [True, False, True]
