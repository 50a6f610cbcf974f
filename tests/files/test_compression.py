"""Content codings: negotiation, sidecars, and what is never compressed."""

import os
import random
import re
import subprocess

import pytest

from support.dates import wait_for_valid_date
from support.slow_disk import SlowDisk
from support.waiting import wait_until

TOOLS = {"br": ("brotli", ".br"), "zstd": ("zstd", ".zst"), "gzip": ("gzip", ".gz")}


def generate_text(size, seed=0):
    generator = random.Random(seed)
    words = [generator.randbytes(3).hex().encode() for _ in range(300)]
    return b" ".join(generator.choices(words, k=size // 7 + 1))[:size]


def run_tool(coding, data, *flags):
    return subprocess.run([TOOLS[coding][0], "-c", *flags], input=data, capture_output=True,
                          check=True).stdout


def decode_body(response):
    coding = response.headers.get("content-encoding")
    return run_tool(coding, response.body, "-d") if coding else response.body


def get_encoded(client, target, coding):
    """A slow machine may send the identity coding at first."""
    def request_encoded():
        response = client.get(target, {"Accept-Encoding": coding})
        return response if response.headers.get("content-encoding") == coding else None
    return wait_until(request_encoded)


SCRIPT = generate_text(20_000)


@pytest.fixture(scope="module")
def daemon(start_for_module):
    started = start_for_module("""
        [route /]
        files = www
        [route /off]
        files = www
        compress = off
        [route /metrics]
        api = metrics
        """, files={"www/app.js": SCRIPT, "www/photo.png": SCRIPT, "www/tiny.txt": "aaaa" * 10,
                    "www/empty.txt": "", "www/noise.txt": random.Random(0).randbytes(9000)})
    for coding in TOOLS:
        get_encoded(started.client(), "/app.js", coding)
    return started


@pytest.fixture(params=TOOLS)
def coding(request):
    return request.param


@pytest.mark.parametrize("size", [1000, 400_000, 1_500_000])
def test_compressed_variant_is_invalidated_with_its_file(daemon, coding, size):
    client = daemon.client()
    for seed in range(2):
        content = generate_text(size, seed)
        daemon.write({"www/changing.js": content})
        response = get_encoded(client, "/changing.js", coding)
        assert len(response.body) < size and decode_body(response) == content


def test_negotiation(client):
    for accept_encoding, expected in [
            ("gzip, deflate, br, zstd", "br"), ("gzip, zstd", "zstd"), ("GZIP", "gzip"),
            ("x-gzip", "gzip"), ("br;q=0.5, gzip;q=0.501", "gzip"), ("br;q=0, *", "zstd"),
            ("gzip ; Q=0.001", "gzip"), ("*", "br"), ("", None), ("deflate", None),
            ("gzip;q=0", None), ("gzip;q=0.000", None), ("*;q=0", None), ("identity", None),
            ("gzip;q=0.5, identity", None), ("gzip, identity;q=0.5", "gzip"), ("gzipped", None)]:
        response = client.get("/app.js", {"Accept-Encoding": accept_encoding})
        assert response.headers.get("content-encoding") == expected, accept_encoding
        assert decode_body(response) == SCRIPT


def test_each_coding_has_its_own_etag_and_all_vary(client):
    etags = {name: client.head("/app.js", {"Accept-Encoding": name}).headers["etag"]
             for name in [*TOOLS, "identity"]}
    assert len(set(etags.values())) == 4
    for name in etags:
        for other, etag in etags.items():
            response = client.get("/app.js", {"Accept-Encoding": name, "If-None-Match": etag})
            assert response.status == (304 if other == name else 200)
            assert response.headers["vary"] == "Accept-Encoding"


def test_range_applies_to_identity_coding(client):
    headers = {"Accept-Encoding": "gzip", "Range": "bytes=10-"}
    response = client.get("/app.js", headers)
    assert response.body == SCRIPT[10:] and response.headers["vary"] == "Accept-Encoding"
    multipart = client.get("/app.js", headers | {"Range": "bytes=0-0,5-5"})
    assert multipart.headers["vary"] == "Accept-Encoding"
    etag = get_encoded(client, "/app.js", "gzip").headers["etag"]
    resumed = client.get("/app.js", headers | {"If-Range": etag})
    assert (resumed.status, resumed.body) == (200, SCRIPT)


@pytest.mark.parametrize("header_name, validator", [
    ("If-Range", "etag"), ("If-Range", "last-modified"), ("If-Unmodified-Since", "last-modified")])
def test_compressed_download_is_not_resumed_as_identity(client, coding, header_name, validator):
    validator_value = get_encoded(client, "/app.js", coding).headers[validator]
    resumed = client.get("/app.js", {"Accept-Encoding": coding, "Range": "bytes=10-",
                                     header_name: validator_value})
    assert (resumed.status, decode_body(resumed)) == (200, SCRIPT)


@pytest.mark.parametrize("target, accept_encoding", [
    ("/app.js", "identity"), ("/app.js", "gzip;q=0"), ("/off/app.js", "gzip"),
    ("/photo.png", "gzip"), ("/huge.txt", "gzip")])
def test_uncompressed_download_resumes_by_date(daemon, client, target, accept_encoding):
    if not (daemon.dir / "www/huge.txt").exists():
        daemon.write({"www/huge.txt": ""})
        os.truncate(daemon.dir / "www/huge.txt", 1 << 30)
    headers = {"Accept-Encoding": accept_encoding, "Range": "bytes=0-0"}
    date = wait_for_valid_date(client, target)
    assert client.get(target, headers | {"If-Range": date}).status == 206


@pytest.mark.parametrize("name", ["a.svgz", "B.SVGZ"])
def test_svgz_file_has_gzip_content_encoding(daemon, client, name):
    compressed = run_tool("gzip", SCRIPT)
    daemon.write({f"www/{name}": compressed, f"www/plain-{name}": SCRIPT,
                  "www/a.svg.gz": compressed})
    for headers, status, body in [({"Accept-Encoding": "br, gzip"}, 200, compressed),
                                  ({"Range": "bytes=5-"}, 206, compressed[5:]),
                                  ({"Range": "bytes=0-0,5-"}, 200, compressed)]:
        response = client.get(f"/{name}", headers)
        assert (response.status, response.body) == (status, body)
        assert response.headers["content-type"] == "image/svg+xml"
        assert response.headers["content-encoding"] == "gzip"
    for target in (f"/off/{name}", f"/plain-{name}", "/a.svg.gz"):
        response = client.get(target)
        assert response.status == 200 and "content-encoding" not in response.headers


def test_incompressible_file_is_sent_uncompressed(client):
    for target, varies in [("/photo.png", False), ("/off/app.js", False), ("/tiny.txt", True),
                           ("/empty.txt", True), ("/noise.txt", True)]:
        headers = client.get(target, {"Accept-Encoding": "*"}).headers
        assert "content-encoding" not in headers and ("vary" in headers) == varies


@pytest.mark.parametrize("content", [b"tiny", generate_text(1_200_000)], ids=["tiny", "large"])
def test_matching_sidecar_is_used_regardless_of_mtime(daemon, coding, content):
    name, sidecar = f"{coding}{len(content)}.js", run_tool(coding, content, "-1")
    daemon.write({f"www/{name}{TOOLS[coding][1]}": sidecar, f"www/{name}": content})
    os.utime(daemon.dir / f"www/{name}{TOOLS[coding][1]}", (5, 5))
    client = daemon.client()
    assert get_encoded(client, f"/{name}", coding).body == sidecar
    direct = client.get(f"/{name}{TOOLS[coding][1]}", {"Accept-Encoding": coding})
    assert direct.body == sidecar and "content-encoding" not in direct.headers


def test_mismatched_sidecar_is_ignored(daemon, coding):
    valid = run_tool(coding, SCRIPT, "-1")
    mismatched = [run_tool(coding, text, "-1") for text in
                  (SCRIPT[:-1] + b"!", SCRIPT[:-1], SCRIPT + b"!", SCRIPT + bytes(5 << 20))]
    client = daemon.client()
    for sidecar in [*mismatched, valid[:-1], valid + b"junk", valid + valid, b"junk", b""]:
        daemon.write({"www/stale.js": SCRIPT, f"www/stale.js{TOOLS[coding][1]}": sidecar})
        response = get_encoded(client, "/stale.js", coding)
        assert response.body != sidecar and decode_body(response) == SCRIPT


def test_sidecar_cannot_escape_root_or_be_special_file(daemon):
    sidecar = run_tool("gzip", SCRIPT, "-1")
    daemon.write({"outside.gz": sidecar, "www/linked.js": SCRIPT})
    (daemon.dir / "www/linked.js.gz").symlink_to("../outside.gz")
    os.mkfifo(daemon.dir / "www/linked.js.br")
    assert get_encoded(daemon.client(), "/linked.js", "gzip").body != sidecar
    assert decode_body(get_encoded(daemon.client(), "/linked.js", "br")) == SCRIPT


def test_concurrent_requests_share_one_compression(daemon):
    def count_slices():
        return int(re.search(r'lane_slices_total{lane="computing"} (\d+)',
                             daemon.client().get("/metrics").text)[1])
    content = generate_text(60_000)
    daemon.write({"www/shared.js": content})
    connections, before = [daemon.connect() for _ in range(50)], count_slices()
    for connection in connections:
        connection.send("GET /shared.js HTTP/1.1\r\nHost: x\r\nAccept-Encoding: gzip\r\n\r\n")
    bodies = {connection.read_response().body for connection in connections}
    assert bodies <= {content, get_encoded(daemon.client(), "/shared.js", "gzip").body}
    assert 1 <= count_slices() - before < 5


@pytest.mark.fuse
def test_stalled_compression_falls_back_to_identity_coding(temp_directory, start):
    with SlowDisk(temp_directory) as disk:
        (disk.backing / "app.js").write_bytes(SCRIPT)
        client = start(f"[route /]\nfiles = {disk.path}").client()
        client.get("/app.js")
        disk.stall()  # blocks the sidecar lookup
        assert client.get("/app.js", {"Accept-Encoding": "gzip"}).body == SCRIPT
        disk.resume()
        assert decode_body(get_encoded(client, "/app.js", "gzip")) == SCRIPT
