"""Static files: names, media types, preconditions and ranges."""

import email
import email.utils
import os
import random
import time
import urllib.parse

import pytest

from support.dates import wait_for_valid_date

SPECIAL_NAMES = ["a b.txt", "100%.txt", "%41.txt", "a+b.txt", "a#b.txt", "a?b.txt", "a;b=c", "a\\b",
                 "żółć 日本語.txt", "a.", "a\nb", os.fsdecode(b"\xff\xfe")]
TYPES = {
    "a.html": "text/html; charset=utf-8",
    "a.mjs": "text/javascript; charset=utf-8",
    "a.CSS": "text/css; charset=utf-8",
    "a.wasm": "application/wasm",
    "a.avif": "image/avif",
    "A.JPG": "image/jpeg",
    "a.tar.gz": "application/gzip",
    "a.EPUB": "application/epub+zip",  # only /etc/mime.types has these two
    "a.csv": "text/csv; charset=utf-8",
    "a.unheard-of": "application/octet-stream",
    "directory.html/plain": "application/octet-stream",
    "a.Note": "text/x-note; charset=utf-8",
    "a.latin.txt": "text/plain; charset=iso-8859-1",
}
# One size for each body storage: inline in the cache entry, in a memfd, and on disk.
SIZES = {"small": 1000, "medium": 200_000, "large": (1 << 20) + 1}
CONTENT = {name: random.Random(size).randbytes(size) for name, size in SIZES.items()}


def format_date(seconds):
    return email.utils.formatdate(seconds, usegmt=True)


@pytest.fixture(scope="module")
def daemon(start_for_module):
    files = {name: os.fsencode(name) for name in [*SPECIAL_NAMES, *TYPES]} | CONTENT | {
        "index.html": "root", "docs/index.html": "docs", "docs/start.htm": "start",
        "other/index.html": "other", "bare/": "", "empty": "", "\\evil.example/": "", "é ?/": "",
        "http:evil.example/": ""}
    started = start_for_module("""
        [route /]
        files = www
        media_type = .note text/x-note
        media_type = *.latin.txt text/plain; charset=iso-8859-1
        [route /mirror]
        files = www
        index = start.htm, index.html
        """, files={f"www/{name}": content for name, content in files.items()})
    for name in SIZES:
        wait_for_valid_date(started.client(), f"/{name}")
    return started


@pytest.fixture(params=SIZES)
def name(request):
    return request.param


@pytest.fixture
def modified(daemon, name):
    return (daemon.dir / "www" / name).stat().st_ctime_ns // 10 ** 9


def test_repeated_get_returns_the_complete_file(client, name, modified):
    for _ in range(5):
        response = client.get(f"/{name}?ignored")
        assert response.status == 200 and response.body == CONTENT[name]
        assert response.headers["accept-ranges"] == "bytes"
        assert response.headers["last-modified"] == format_date(modified)


def test_head_has_the_headers_of_get(client, name):
    def get_representation_headers(response):
        return [pair for pair in response.headers.pairs if pair[0] in
                ("etag", "content-length", "content-type", "last-modified")]
    head_response = client.head(f"/{name}", {"Range": "bytes=0-0"})
    assert head_response.status == 200 and get_representation_headers(
        head_response) == get_representation_headers(client.get(f"/{name}"))


def test_other_methods_are_rejected(client):
    response = client.put("/small", "x")
    assert (response.status, response.headers["allow"]) == (405, "GET, HEAD, OPTIONS")


def test_any_file_name_can_be_requested(client):
    for special_name in SPECIAL_NAMES:
        assert client.get("/" + urllib.parse.quote(os.fsencode(special_name))).body == os.fsencode(
            special_name)
    assert client.get("/a+b.txt").text == "a+b.txt"


def test_media_types(client):
    assert {path: client.get(f"/{path}").headers["content-type"] for path in TYPES} == TYPES
    assert client.get("/mirror/a.Note").headers["content-type"] == "application/octet-stream"


def test_index_files_are_tried_in_order(client):
    expected = {"/": "root", "/docs/": "docs", "/mirror/docs/": "start", "/mirror/other/": "other"}
    assert {path: client.get(path).text for path in expected} == expected


@pytest.mark.parametrize("target", ["/absent", "/absent/", "/bare/", "/small/", "/small/a",
                                    "/" + "a" * 300, "/" + "a/" * 3000],
                         ids=lambda target: target[:12])
def test_path_that_is_not_a_file_returns_404(client, target):
    assert client.get(target).status == client.get(target).status == 404


@pytest.mark.parametrize("target, location", [
    ("/docs", "docs/"),
    ("/docs?a=%20&b", "docs/?a=%20&b"),
    ("/mirror", "mirror/"),
    ("/mirror/bare", "bare/"),
    ("//docs", "docs/"),
    ("//evil.example/../docs", "docs/"),
    ("/%5Cevil.example", "%5Cevil.example/"),
    ("/http:evil.example", "http%3Aevil.example/"),
    ("/%C3%A9%20%3F", "%C3%A9%20%3F/"),
])
def test_directory_is_redirected_to_a_trailing_slash(client, target, location):
    response = client.get(target)
    assert (response.status, response.headers["location"]) == (301, location)
    assert response.headers["cache-control"] == "no-cache"


@pytest.mark.parametrize("size, equal", [(10, True), (1 << 20, True), ((1 << 20) + 1, False)])
def test_etag_is_a_content_hash_up_to_one_mebibyte(daemon, size, equal):
    daemon.write({"www/one": b"x" * size, "www/two": b"x" * size, "www/else": b"y" * size})
    os.utime(daemon.dir / "www/two", (5, 5))
    one, two, other = (daemon.client().head(f"/{path}").headers["etag"]
                       for path in ("one", "two", "else"))
    assert one.startswith('"') and (one == two) == equal and one != other


@pytest.mark.parametrize("size", [10, 2 << 20])
@pytest.mark.parametrize("mtime", [0, 1])
def test_placeholder_mtime_is_not_a_validator(daemon, size, mtime):
    client, etags = daemon.client(), set()
    for fill in (b"a", b"b"):
        daemon.write({"www/next": fill * size})
        os.utime(daemon.dir / "www/next", (mtime, mtime))
        os.replace(daemon.dir / "www/next", daemon.dir / "www/built")
        response = client.get("/built", {"If-Modified-Since": format_date(mtime),
                                         "If-Range": format_date(mtime),
                                         "Range": "bytes=0-0"})
        assert response.status == 200 and response.headers["last-modified"] != format_date(mtime)
        etags.add(response.headers["etag"])
    assert len(etags) == 2


@pytest.mark.parametrize("offset_seconds", [1, 2, 1000])
def test_last_modified_is_never_after_date(daemon, offset_seconds):
    daemon.write({"www/early": ""})
    os.utime(daemon.dir / "www/early", (0, int(time.time()) + offset_seconds))
    headers = daemon.client().head("/early").headers
    parse = email.utils.parsedate_to_datetime
    assert "last-modified" not in headers or parse(headers["last-modified"]) <= parse(
        headers["date"])


def get_condition_cases(modified):
    return [
        ({"If-None-Match": "ETAG"}, 304),
        ({"If-None-Match": '"a,b", W/ETAG'}, 304),
        ({"If-None-Match": "*"}, 304),
        ({"If-None-Match": '"other"'}, 200),
        ({"If-None-Match": '"other"', "If-Modified-Since": format_date(modified)}, 200),
        ({"If-None-Match": "ETAG", "Range": "bytes=0-0"}, 304),
        ({"If-Modified-Since": format_date(modified)}, 304),
        ({"If-Modified-Since": time.asctime(time.gmtime(modified))}, 304),
        ({"If-Modified-Since": format_date(modified - 1)}, 200),
        ({"If-Modified-Since": format_date(modified + 1)}, 200),
        ({"If-Modified-Since": "soon"}, 200),
        ({"If-Match": '"other", ETAG'}, 200),
        ({"If-Match": "*"}, 200),
        ({"If-Match": "W/ETAG"}, 412),
        ({"If-Match": '"other"', "If-None-Match": "ETAG"}, 412),
        ({"If-Match": "ETAG", "If-Unmodified-Since": format_date(modified - 1)}, 200),
        ({"If-Unmodified-Since": format_date(modified)}, 200),
        ({"If-Unmodified-Since": format_date(modified - 1)}, 412),
        ({"If-Unmodified-Since": "soon"}, 200),
        ({"Range": "bytes=0-0", "If-Range": "ETAG"}, 206),
        ({"Range": "bytes=0-0", "If-Range": format_date(modified)}, 206),
        ({"Range": "bytes=0-0", "If-Range": "W/ETAG"}, 200),
        ({"Range": "bytes=0-0", "If-Range": format_date(modified + 1)}, 200),
        ({"Range": "bytes=0-0", "If-Unmodified-Since": format_date(modified)}, 206),
        ({"Range": "bytes=0-0", "If-Unmodified-Since": format_date(modified + 1)}, 200),
        ({"Range": "bytes=99999999-", "If-Range": '"other"'}, 200),
    ]


def test_preconditions(client, name, modified):
    etag = client.head(f"/{name}").headers["etag"]
    for headers, status in get_condition_cases(modified):
        response = client.get(f"/{name}", {key: value.replace("ETAG", etag)
                                           for key, value in headers.items()})
        assert response.status == status, headers
        assert status == 412 or response.headers["etag"] == etag
    assert client.get("/absent", {"If-None-Match": "*"}).status == 404


def test_single_ranges(client, name):
    size = SIZES[name]
    for range_spec, first, last in [("0-0", 0, 0), ("-1", size - 1, size - 1), ("5-", 5, size - 1),
                                    ("10-99", 10, 99), ("-99999999", 0, size - 1),
                                    (f"7-{10 ** 30}", 7, size - 1), (f"{size}-, 1-2", 1, 2)]:
        response = client.get(f"/{name}", {"Range": f"bytes={range_spec}"})
        assert response.status == 206 and response.body == CONTENT[name][first:last + 1]
        assert response.headers["content-range"] == f"bytes {first}-{last}/{size}"


def test_unsatisfiable_and_ignored_ranges(client, name):
    for range_spec in (f"{SIZES[name]}-", "-0"):
        response = client.get(f"/{name}", {"Range": f"bytes={range_spec}"})
        assert response.status == 416
        assert response.headers["content-range"] == f"bytes */{SIZES[name]}"
    for range_header in ("bytes=5-2", "lines=1-2", "bytes=0-,0-", "bytes=" + "0-0," * 201):
        assert client.get(f"/{name}", {"Range": range_header}).body == CONTENT[name]


def test_empty_file(client):
    assert client.get("/empty").headers["content-length"] == "0"
    assert client.get("/empty", {"Range": "bytes=0-"}).status == 416
    assert client.get("/empty", {"Range": "bytes=-5"}).status == 200


def test_multiple_ranges(daemon, client, name):
    size = SIZES[name]
    daemon.write({"www/unread": CONTENT[name]})
    ranges = [(size - 3, size - 1), (0, 0), (10, size // 2)]
    response = client.get("/unread", {"Range": "bytes=" + ", ".join("%d-%d" % s for s in ranges)})
    assert response.status == 206 and "content-range" not in response.headers
    message = email.message_from_bytes(
        f"Content-Type: {response.headers['content-type']}\r\n\r\n".encode() + response.body)
    assert message.get_content_type() == "multipart/byteranges" and not message.defects
    assert [(part["content-type"], part["content-range"], part.get_payload(decode=True))
            for part in message.get_payload()] == [
        ("application/octet-stream", f"bytes {first}-{last}/{size}", CONTENT[name][first:last + 1])
        for first, last in ranges]


def test_ranges_past_four_gibibytes(daemon, client):
    with open(daemon.dir / "www/huge", "wb") as huge:
        huge.seek(5 << 30)
        huge.write(b"the end")
    assert client.head("/huge").headers["content-length"] == str((5 << 30) + 7)
    assert client.get("/huge", {"Range": f"bytes={5 << 30}-"}).body == b"the end"
    assert client.get("/huge", {"Range": f"bytes=-{50 << 20}"}).body.endswith(b"\0the end")
