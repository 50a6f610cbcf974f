"""`checksums = on`."""

import base64
import hashlib
import os
import random
import re
import subprocess
import threading

import pytest

from support.slow_disk import SlowDisk
from support.sockets import wait_until_read

CONTENT = {"empty": b"", "small.txt": b"small " * 300,
           "medium": random.Random(1).randbytes(700_000),
           "large": random.Random(2).randbytes(3_000_001)}
SPECIAL_NAMES = ["-", "*star", " space", "back\\slash", "two\nlines", "return\r", "\udcff", "a?b"]
INI = "[route /]\nfiles = www\nchecksums = on\nlisting = on\n"


@pytest.fixture(scope="module")
def daemon(start_for_module):
    return start_for_module(INI + """
        [route /unlisted]
        files = www
        checksums = on
        spa = on
        [route /off]
        files = www
    """, files={**{f"www/{name}": content for name, content in CONTENT.items()},
                **{f"www/special/{name}": os.fsencode(name) for name in SPECIAL_NAMES},
                **{f"www/many/{number}": str(number) for number in range(300)},
                "www/special/.hidden": "", "www/special/sub/file": "", "www/index.html": "app",
                "www/none/.keep": ""})


def format_checksum_line(content, name):
    return f"{hashlib.sha256(content).hexdigest()}  {name}\n"


def count_verified_files(program, text, directory):
    return subprocess.run([program, "--strict", "-c", "/dev/stdin"], input=text, cwd=directory,
                          capture_output=True, check=True).stdout.count(b": OK\n")


@pytest.mark.parametrize("name", CONTENT)
def test_file_checksum(client, name):
    for _ in range(2):
        assert client.get(f"/{name}?checksum=sha256").text == format_checksum_line(CONTENT[name],
                                                                                   name)


@pytest.mark.parametrize("algorithm, program", [
    ("SHA-256", "sha256sum"), ("md5", "md5sum"), ("sha512", "sha512sum"), ("blake2b", "b2sum")])
def test_coreutils_accept_directory_checksums(daemon, client, algorithm, program):
    for directory, count in ("special", len(SPECIAL_NAMES)), ("many", 300), ("", len(CONTENT) + 1):
        text = client.get(f"/{directory}/?checksum={algorithm}").body
        assert count_verified_files(program, text, daemon.dir / "www" / directory) == count


def test_directory_without_files_has_no_checksums(client):
    response = client.get("/none/?checksum=sha256")
    assert (response.status, response.body) == (200, b"")


@pytest.mark.parametrize("target, status", [
    ("/large?checksum=crc32", 400), ("/large?checksum", 400), ("/special?checksum=md5", 301),
    ("/missing?checksum=md5", 404), ("/special/.hidden?checksum=md5", 404),
    ("/large/?checksum=md5", 404), ("/unlisted/?checksum=md5", 404),
    ("/unlisted/page?checksum=md5", 404),
])
def test_invalid_checksum_requests(client, target, status):
    assert client.get(target).status == status


def test_route_without_checksums_computes_no_digest(client):
    response = client.get("/off/medium?checksum=md5", {"Want-Repr-Digest": "sha-256=1"})
    assert response.body == CONTENT["medium"] and "repr-digest" not in response.headers


@pytest.mark.parametrize("name", ["small.txt", "medium", "large"])
@pytest.mark.parametrize("preference, algorithm", [
    ("sha-256=1", "sha-256"), ("md5=10, sha-256=3, sha-512=4", "sha-512")])
def test_repr_digest_covers_the_complete_unencoded_file(client, name, preference, algorithm):
    digest = hashlib.new(algorithm.replace("-", ""), CONTENT[name]).digest()
    digest_header = f"{algorithm}=:{base64.b64encode(digest).decode()}:"
    headers = {"Want-Repr-Digest": preference, "Accept-Encoding": "gzip"}
    full_response = client.get(f"/{name}", headers)
    partial_response = client.get(f"/{name}", {"Range": "bytes=1-2", **headers})
    assert (full_response.body, full_response.headers["repr-digest"]) == (CONTENT[name],
                                                                          digest_header)
    assert (partial_response.status, partial_response.headers["repr-digest"]) == (206,
                                                                                  digest_header)
    assert client.head(f"/{name}", headers).headers["repr-digest"] == digest_header


def test_unacceptable_digest_is_not_sent(client):
    assert "repr-digest" not in client.get("/large", {"Want-Repr-Digest": "sha-256=0"}).headers


@pytest.mark.parametrize("size", [10, 100_000, 2_000_000])
def test_checksum_is_invalidated_by_a_write(start, size):
    daemon = start(INI, files={"www/file": ""})
    client, path = daemon.client(), daemon.dir / "www/file"
    for number in range(20):
        content = bytes([number]) * size
        with open(path, "r+b") as file:
            file.write(content)
        os.utime(path, (5, 5))
        assert client.get("/file?checksum=sha256").text == format_checksum_line(content, "file")


def test_concurrent_and_later_requests_read_the_file_once(start):
    size = 256 << 20
    daemon = start(INI, files={"www/big": ""})
    os.truncate(daemon.dir / "www/big", size)
    connections = [daemon.connect() for _ in range(200)]
    for _ in range(2):
        for connection in connections:
            connection.send("GET /big?checksum=sha256 HTTP/1.1\r\nHost: a\r\n\r\n")
        assert {connection.read_response().text
                for connection in connections} == {format_checksum_line(bytes(size), "big")}
    with open(f"/proc/{daemon.get_worker_pids()[0]}/io") as counters:
        assert size <= int(re.search(r"rchar: (\d+)", counters.read())[1]) < 1.1 * size


def test_concurrent_write_never_yields_a_mixed_digest(start):
    versions = [bytes([number]) * 4_000_000 for number in range(2)]
    daemon = start(INI, files={"www/file": versions[0]})
    client, stop = daemon.client(), threading.Event()

    def rewrite_file():
        with open(daemon.dir / "www/file", "r+b") as file:
            while not stop.wait(random.uniform(0, 0.02)):
                versions.reverse()
                os.pwrite(file.fileno(), versions[0], 0)

    expected = {format_checksum_line(content, "file") for content in versions}
    writer = threading.Thread(target=rewrite_file)
    writer.start()
    try:
        responses = [client.get("/file?checksum=sha256") for _ in range(100)]
    finally:
        stop.set()
        writer.join()
    assert all(response.status == 503 or response.text in expected for response in responses)
    assert client.get("/file?checksum=sha256").text == format_checksum_line(versions[0], "file")


@pytest.mark.fuse
def test_checksums_on_a_stalled_disk_do_not_block_the_hash_api(start, temp_directory):
    with SlowDisk(temp_directory) as disk:
        for number in range(8):
            (disk.backing / str(number)).write_bytes(CONTENT["large"])
        daemon = start(f"[route /]\nfiles = {disk.path}\nchecksums = on\n[route /hash]\napi = hash")
        connections = [daemon.connect() for _ in range(8)]
        for number, connection in enumerate(connections):
            connection.send_request(f"HEAD /{number} HTTP/1.1\r\nHost: a\r\n\r\n", "HEAD")
        disk.stall()
        for number, connection in enumerate(connections):
            connection.send(f"GET /{number}?checksum=sha256 HTTP/1.1\r\nHost: a\r\n\r\n")
            wait_until_read(connection.socket)
        assert daemon.client().post("/hash", CONTENT["large"]).status == 200
        disk.resume()
        for number, connection in enumerate(connections):
            assert connection.read_response().text == format_checksum_line(CONTENT["large"], number)
        daemon.stop()
