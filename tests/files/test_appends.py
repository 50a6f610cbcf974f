"""An append does not abort a transfer, but an overwrite that also extends the file does."""

import base64
import contextlib
import hashlib
import os
import random
import subprocess
import sys
import time

import pytest

from support.response import Truncated
from support.waiting import wait_until

KIB, MIB = 1 << 10, 1 << 20
CONTENT = random.Random(1).randbytes(MIB - 1) * 60
APPENDER = """
import sys, time
with open(sys.argv[1], "ab", buffering=0) as file:
    for _ in range(300_000):
        file.write(b"+")
        time.sleep(0.00005)
"""


@pytest.fixture(scope="module")
def daemon(start_for_module):
    return start_for_module("[route /]\nfiles = www\nchecksums = on", files={"www/": ""})


@pytest.fixture
def path(daemon):
    path = daemon.dir / "www/file.log"
    yield path
    path.unlink()


def append(path):
    with open(path, "ab") as file:
        file.write(b"+")


@contextlib.contextmanager
def append_continuously(path):
    size = path.stat().st_size
    with subprocess.Popen([sys.executable, "-c", APPENDER, path]) as appender:
        try:
            wait_until(lambda: path.stat().st_size > size)
            yield
        finally:
            appender.kill()


def wait_until_settled(path):
    wait_until(lambda: time.time() - path.stat().st_ctime > 2.1)


@pytest.mark.parametrize("size", [10, 50 * KIB, 900 * KIB, 3 * MIB, 50 * MIB])
def test_file_under_continuous_appends_is_served(client, path, size):
    path.write_bytes(CONTENT[:size])
    with append_continuously(path):
        for _ in range(20 if size < MIB else 1):
            minimum_size = path.stat().st_size
            response = client.get("/file.log")
            assert response.status == 200 and len(response.body) >= minimum_size
            assert response.body == CONTENT[:size].ljust(len(response.body), b"+")
        response = client.get("/file.log", {"Range": f"bytes=3-{size - 2}"})
        assert response.body == CONTENT[3:size - 1]


def test_multiple_ranges_survive_appends(client, path):
    path.write_bytes(CONTENT[:20 * MIB])
    with append_continuously(path):
        body = client.get("/file.log", {"Range": "bytes=9000000-18999999,5-5000004"}).body
    parts = body.split(b"\r\n" + body[:body.index(b"\r\n")])[:-1]
    assert [part.split(b"\r\n\r\n", 1)[1] for part in parts] == [CONTENT[9000000:19000000],
                                                                 CONTENT[5:5000005]]


@pytest.mark.parametrize("size", [10 * KIB, 900 * KIB, 20 * MIB])
def test_checksum_covers_bytes_that_existed_at_request(daemon, path, size):
    path.write_bytes(CONTENT[:size])
    with append_continuously(path), daemon.client() as client:
        for _ in range(20 if size < MIB else 2):
            response = client.get("/file.log", {"Want-Repr-Digest": "sha-256=1"})
            digest = base64.b64encode(hashlib.sha256(response.body).digest()).decode()
            assert response.headers.get("repr-digest") == f"sha-256=:{digest}:"
            assert client.get("/file.log?checksum=sha256").status == 200


def overwrite(path, *offsets):
    with open(path, "r+b", buffering=0) as file:
        for offset in offsets:
            os.pwrite(file.fileno(), b"overwritten", offset)
    append(path)


def overwrite_all(path):
    with open(path, "r+b") as file:
        file.write(bytes(len(CONTENT) + 1))


def truncate_and_refill(path):
    path.write_bytes(CONTENT[:MIB] + bytes(len(CONTENT) - 2 * MIB) + CONTENT[-MIB:] + b"+")


def overwrite_unsent_bytes(path):
    overwrite(path, 50 * MIB)


@pytest.mark.parametrize("change", [overwrite_all, truncate_and_refill, overwrite_unsent_bytes])
def test_overwrite_that_extends_file_resets_download(client, path, change):
    path.write_bytes(CONTENT)
    download = client.get("/file.log", stream=True)
    change(path)
    with pytest.raises(Truncated):
        download.read()


def test_append_and_overwrite_are_distinguished_in_settled_file(daemon, path):
    """Covers sendfile, with a baseline of the download's own and with a shared one."""
    paths = [path, path.with_name("second.log")]
    for file_path in paths:
        file_path.write_bytes(CONTENT)
    wait_until_settled(paths[1])
    with daemon.client() as client:
        assert client.get("/second.log").body == CONTENT
        for file_path in paths:
            first, second = (client.get(f"/{file_path.name}", stream=True) for _ in range(2))
            append(file_path)
            assert b"".join(first.fragments) == CONTENT
            overwrite(file_path, 10 * KIB, 50 * MIB)
            with pytest.raises(Truncated):
                second.read()
