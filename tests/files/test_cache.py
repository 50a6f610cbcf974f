"""The cache is bounded, and is shared by the routes of a root."""

import contextlib
import os
import re
from pathlib import Path

import pytest

from support.waiting import wait_until

pytestmark = pytest.mark.root  # to read a worker's /proc entries


def get_proc_path(daemon, name):
    return Path(f"/proc/{daemon.get_worker_pids()[0]}/{name}")


def count_watches(daemon):
    return sum(path.read_text().count("inotify wd")
               for path in get_proc_path(daemon, "fdinfo").iterdir())


def count_memfd_bytes(daemon):
    for path in get_proc_path(daemon, "fd").iterdir():
        with contextlib.suppress(FileNotFoundError):  # a descriptor that has just closed
            if "reactord cache" in os.readlink(path):
                return path.stat().st_blocks * 512
    pytest.fail("the worker has no file for its cache")


def get_metric(client, name):
    text = client.get("/metrics").text
    return int(re.search(rf"^reactord_{re.escape(name)} (\d+)", text, re.M)[1])


def test_cache_size_bounds_memory_watches_and_descriptors(start):
    files = {f"{number}/a": b"%d" % number * (50_000 if number % 20 == 0 else 3000)
             for number in range(1000)}
    daemon = start("[server]\ncache_size = 1MiB\n[route /]\nfiles = www\n[route /metrics]\n"
                   "api = metrics", files={f"www/{name}": body for name, body in files.items()})
    client = daemon.client()
    for name, body in files.items():
        assert client.get(f"/{name}").body == body
        assert client.get(f"/{name}-absent").status == 404
    assert 1 << 19 < get_metric(client, "cache_bytes") <= 1 << 20
    wait_until(lambda: count_memfd_bytes(daemon) <= 1 << 20)
    assert count_watches(daemon) < 600
    assert len(list(get_proc_path(daemon, "fd").iterdir())) < 50


def test_frequently_requested_file_is_admitted_to_full_cache(start):
    daemon = start("[server]\ncache_size = 1MiB\n[route /]\nfiles = www\n[route /metrics]\n"
                   "api = metrics", files={f"www/{n}.bin": bytes(30_000) for n in range(300)})
    client = daemon.client()
    for number in range(1, 300):
        client.get(f"/{number}.bin")
    before = get_metric(client, 'cache_requests_total{result="hit"}')
    for _ in range(600):
        client.get("/0.bin")
    assert get_metric(client, 'cache_requests_total{result="hit"}') - before > 100


def test_clients_that_never_read_cannot_pin_every_file_in_memory(start):
    daemon = start("[server]\ncache_size = 4MiB\n[listen main]\naddress = unix:$dir/socket\n"
                   "[route /]\nfiles = www", files={f"www/{n}": bytes(1 << 20) for n in range(40)})
    for number in range(40):
        connection = daemon.connect(str(daemon.dir / "socket"))
        connection.send(f"GET /{number} HTTP/1.1\r\nHost: x\r\n\r\n")
        assert connection.read_response(stream=True).status == 200
    assert count_memfd_bytes(daemon) <= 10 << 20


def test_routes_with_same_root_share_one_entry(start):
    routes = "".join(f"[route /{number}]\nfiles = www\n" for number in range(1000))
    daemon = start(routes + "[route /metrics]\napi = metrics", files={"www/a": "shared"})
    client = daemon.client()
    assert {client.get(f"/{number}/a").text for number in range(0, 1000, 10)} == {"shared"}
    assert get_metric(client, 'cache_requests_total{result="hit"}') >= 90
