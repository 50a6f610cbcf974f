"""The memory use of slow downloads, jobs in progress and draining workers."""

import contextlib
import os
import random
import re
import signal
from pathlib import Path

import pytest

from support import raw_http2
from support.client import PROTOCOLS
from support.metrics import scrape_metrics
from support.waiting import wait_until

pytestmark = pytest.mark.root  # to read a worker's memory

KIB, MIB = 1 << 10, 1 << 20
ROUTES = "[route /]\nfiles = www\n[route /metrics]\napi = metrics"


def create_files(daemon, count, size):
    for index in range(count):
        with open(daemon.dir / f"www/{index}.txt", "wb") as file:
            file.truncate(size)


def get_heap_bytes(pid):
    return int(re.search(r"RssAnon:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) * KIB


def get_memfd_bytes(pid):
    for path in Path(f"/proc/{pid}/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):  # a descriptor that has just closed
            if "reactord cache" in os.readlink(path):
                return path.stat().st_blocks * 512
    pytest.fail("the worker has no memfd for its cache")


def is_sanitized(pid):
    """A sanitizer's allocator does not return freed memory."""
    return bool(re.search("lib[at]san", Path(f"/proc/{pid}/maps").read_text()))


def start_stalled_download(daemon, protocol, target):
    """Leaves the body unread. In HTTP/2 it is the socket that fills, not the window."""
    connection = PROTOCOLS[protocol](daemon).open_connection()
    if protocol.startswith("http1"):
        connection.send(f"GET {target} HTTP/1.1\r\nHost: localhost\r\n\r\n")
    else:
        session = raw_http2.RawHttp2(connection, 1 << 30)
        headers = [(":method", "GET"), (":scheme", "http"), (":path", target),
                   (":authority", "localhost")]
        session.send(*session.encode_headers(1, headers, last=True))
    return connection


@contextlib.contextmanager
def stop_process(pid):
    os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(pid, signal.SIGCONT)


@pytest.mark.parametrize("protocol, limit_kib, is_burst", [
    ("http1", 15, False), ("http1", 15, True), ("http1-tls", 48, False), ("http2", 64, False),
    ("http2-tls", 80, False)])
def test_stalled_downloads_fit_in_connection_memory(start, protocol, limit_kib, is_burst):
    """Load shedding begins at three quarters of connection_memory. `threads` is fixed because a
    work queue borrows threads on a busy machine, and each has a stack and a hashing buffer."""
    count = 100
    memory_kib = max(4096, count * limit_kib * 4 // 3)
    daemon = start(f"[server]\nthreads = 4\nconnection_memory = {memory_kib}KiB\n{ROUTES}",
                   files={"www/": ""}, tls=True)
    create_files(daemon, count, 10 * MIB)
    worker = daemon.get_worker_pids()[0]
    scrape_metrics(daemon)
    max_bytes = get_heap_bytes(worker) + count * limit_kib * KIB + 6 * MIB
    with contextlib.ExitStack() as stack:
        with stop_process(worker) if is_burst else contextlib.nullcontext():
            for index in range(count):
                stack.enter_context(start_stalled_download(daemon, protocol, f"/{index}.txt"))
        wait_until(lambda: scrape_metrics(daemon).sum("cache_requests_total") >= count)
        wait_until(lambda: scrape_metrics(daemon).sum("lane_depth") <= 1)
        # A read buffer is released 100 ms after its client stalls.
        wait_until(lambda: is_sanitized(worker) or get_heap_bytes(worker) <= max_bytes,
                   f"RssAnon to fall to {max_bytes} bytes")
        assert scrape_metrics(daemon).sum("connections_shed_total") == 0


def test_downloads_are_intact_after_buffer_truncation(start, protocol):
    """Together they exceed the worker's budget for read buffers."""
    content = random.Random(1).randbytes(5 * MIB)
    daemon = start(f"[server]\ncache_size = 1MiB\n{ROUTES}", files={"www/file": content}, tls=True)
    with contextlib.ExitStack() as stack:
        downloads = [stack.enter_context(daemon.client(protocol)).get(
            "/file", {"Range": f"bytes={index}-"}, stream=True) for index in range(32)]
        for index, download in enumerate(downloads):
            assert b"".join(download.fragments) == content[index:]


@pytest.mark.parametrize("size, headers, repeat_count", [
    (MIB, "", 1), (3 * MIB, "", 3), (MIB, "Accept-Encoding: gzip\r\n", 1),
], ids=["load", "promotion", "compression"])
def test_cache_size_bounds_burst_of_stalled_downloads(start, size, headers, repeat_count):
    daemon = start("[server]\ncache_size = 16MiB\n[listen main]\naddress = unix:$dir/socket\n"
                   + ROUTES, files={"www/": ""})
    create_files(daemon, 100, size)
    with contextlib.ExitStack() as stack:
        connections = [stack.enter_context(daemon.connect(str(daemon.dir / "socket")))
                       for _ in range(100 * repeat_count)]
        for index, connection in enumerate(connections):
            connection.send(f"GET /{index % 100}.txt HTTP/1.1\r\nHost: x\r\n{headers}\r\n")
        assert {connection.read_response(stream=True).status for connection in connections} == {200}
        wait_until(lambda: get_memfd_bytes(daemon.get_worker_pids()[0]) <= 16 * MIB)


def test_draining_worker_releases_its_cache(start):
    files = {f"www/{index}": bytes(MIB if index < 10 else 50 * KIB) for index in range(400)}
    daemon = start(ROUTES, files=files | {"www/large": bytes(40 * MIB)})
    worker = daemon.get_worker_pids()[0]
    with daemon.client() as client:
        for index in range(400):
            client.get(f"/{index}")
        download = client.get("/large", stream=True)
        heap_bytes = get_heap_bytes(worker)
        assert get_memfd_bytes(worker) >= 10 * MIB
        assert daemon.run_command("reload").returncode == 0
        wait_until(lambda: get_memfd_bytes(worker) == 0)
        wait_until(lambda: is_sanitized(worker) or get_heap_bytes(worker) < heap_bytes - 15 * MIB)
        assert b"".join(download.fragments) == bytes(40 * MIB)
