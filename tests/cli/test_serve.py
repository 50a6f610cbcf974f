"""`reactord serve` exposes a directory to local clients, and nothing else to anyone."""

import pytest

from support.waiting import wait_until


def start_serve(start, address="127.0.0.1:$port"):
    return start(files={"a.txt": "hello"}, arguments=["serve", "--listen", address])


def get_status(daemon, host):
    return daemon.connect().send_request(f"GET /a.txt HTTP/1.1\r\nHost: {host}\r\n\r\n").status


@pytest.mark.parametrize("hosts, expected", [
    (["localhost", "LocalHost.:80", "app.localhost", "127.0.0.1:8080", "[::1]", "192.0.2.1"], 200),
    (["rebound.test", "localhost.rebound.test", "notlocalhost", "127.0.0.1.rebound.test"], 421),
])
def test_loopback_address_serves_only_local_hosts(start, hosts, expected):
    daemon = start_serve(start)
    assert [get_status(daemon, host) for host in hosts] == [expected] * len(hosts)


def test_host_of_an_absolute_target_is_checked(start):
    request = "GET http://rebound.test/a.txt HTTP/1.1\r\nHost: localhost\r\n\r\n"
    assert start_serve(start).connect().send_request(request).status == 421


def test_wildcard_address_serves_any_host(start):
    assert get_status(start_serve(start, ":$port"), "files.test") == 200


@pytest.mark.parametrize("name", ["stdout.txt", "stderr.txt"])
def test_log_redirected_into_the_directory_is_not_served(start, name):
    daemon = start_serve(start)
    client = daemon.client()
    assert client.get("/a.txt").status == 200
    wait_until(lambda: "/a.txt" in daemon.stdout)
    daemon.write({f"{name}.1": "rotated"})
    (daemon.dir / "link.txt").hardlink_to(daemon.dir / name)
    for path in name, f"{name}.1", "link.txt":
        assert client.get(f"/{path}").status == 404
        assert path not in client.get("/").text
