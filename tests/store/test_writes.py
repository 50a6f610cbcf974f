"""The effects of PUT and DELETE, and the requests that they reject."""

import hashlib
import os
import random
import stat
import uuid

import pytest

from support.accounts import make_bearer_auth
from support.browser import render_page
from support.dates import wait_for_valid_date
from support.raw_http2 import Kind, RawHttp2, data
from support.sockets import wait_until_read
from support.stores import (OPEN_STORE, format_put_headers, get_base64_digest, list_staged_uploads,
                            read_tree, start_store)
from support.waiting import wait_until

KIB, MIB = 1 << 10, 1 << 20
BODY = b"artifact"
SHA256, WRONG_SHA256 = get_base64_digest("sha256", BODY), get_base64_digest("sha256", b"other")
EXPECT = {"Expect": "100-continue"}


@pytest.fixture(scope="module")
def daemon(start_for_module):
    return start_store(start_for_module, OPEN_STORE + """
listing = on
checksums = on
max_body = 8M

[route /cas]
store = store-cas
anonymous_writes = on
content_addressed = sha256

[route /locked]
store = store-locked
write_tokens = store/tokens
""", {"store-cas/": "", "store-locked/": "", "store/tokens": "sesame\n",
      "outside/existing": "existing",
      "store/directory/file": "file"}, umask=0o077)


@pytest.fixture
def name():
    return f"/{uuid.uuid4().hex}"


@pytest.fixture
def http1_client(daemon):
    return daemon.client()


@pytest.mark.parametrize("size", [0, 1, 256 * KIB, 700 * KIB, MIB + 1])
def test_get_returns_the_body_and_etag_of_the_put(client, daemon, name, size):
    for status, has_length in (201, True), (204, False):
        body = random.Random(status).randbytes(size)
        stored = client.put(name, body if has_length else iter([body[:9], body[9:]]))
        assert stored.status == status
        assert stored.headers["repr-digest"] == f"sha-256=:{get_base64_digest('sha256', body)}:"
        fetched = client.get(name)
        assert fetched.body == body == (daemon.store / name[1:]).read_bytes()
        assert fetched.headers["etag"] == stored.headers["etag"]


def test_directories_are_created_and_modes_ignore_the_umask(http1_client, daemon, name):
    assert http1_client.put(f"{name}/a%20b/%C3%A9/file", BODY).status == 201
    assert http1_client.put(f"{name}/a%20b/more/file", BODY).status == 201
    root = daemon.store / name[1:]
    assert read_tree(root) == {"a b/é/file": BODY, "a b/more/file": BODY}
    for path in root, *root.rglob("*"):
        assert stat.S_IMODE(path.stat().st_mode) == (0o755 if path.is_dir() else 0o644)


def test_get_uses_no_compression_sidecar_or_index_file(http1_client, name):
    page = b"<p>" * 1000
    for file in "index.html", "index.html.gz", "only.js.gz":
        http1_client.put(f"{name}/{file}", page)
    fetched = http1_client.get(f"{name}/index.html", {"Accept-Encoding": "gzip, br"})
    assert fetched.body == page and "content-encoding" not in fetched.headers
    assert fetched.headers["cache-control"] == "no-cache"
    assert http1_client.get(f"{name}/only.js", {"Accept-Encoding": "gzip"}).status == 404
    assert http1_client.get(f"{name}/index.html/").status == 404
    assert "only.js.gz" in http1_client.get(f"{name}/").text
    assert http1_client.get(name).headers["location"] == f"{name.rpartition('/')[2]}/"
    assert http1_client.get("/cas/").status == http1_client.get("/cas").status == 404
    assert ".uploads" not in http1_client.get("/").text


def test_ranges_conditions_and_checksums(client, name):
    etag = client.put(name, BODY).headers["etag"]
    assert client.get(name, {"Range": "bytes=1-3"}).body == BODY[1:4]
    assert client.get(name, {"If-None-Match": etag}).status == 304
    assert client.head(name).headers["content-length"] == str(len(BODY))
    digest = hashlib.sha256(BODY).hexdigest()
    assert client.get(f"{name}?checksum=sha256").text == f"{digest}  {name[1:]}\n"
    response = client.get(name, {"Want-Repr-Digest": "sha-256=1"})
    assert response.headers["repr-digest"] == f"sha-256=:{SHA256}:"


@pytest.mark.parametrize("headers", [
    {"Content-Digest": f"sha-256=:{SHA256}:"},
    {"Repr-Digest": f"unixsum=:AAA=:, sha-256=:{SHA256.rstrip('=')}:;note=1"},
    {"Repr-Digest": f"sha-512=:{get_base64_digest('sha512', BODY)}:",
     "Content-Digest": f"sha=:{get_base64_digest('sha1', BODY)}:",
     "Content-MD5": get_base64_digest("md5", BODY)},
    {"Content-Encoding": "identity"},
])
def test_matching_digest_is_accepted(http1_client, name, headers):
    assert http1_client.put(name, BODY, headers).status == 201


@pytest.mark.parametrize("headers, cause", [
    ({"Content-Digest": f"sha-256=:{WRONG_SHA256}:"}, "does not match"),
    ({"Repr-Digest": f"sha-256=:{WRONG_SHA256}:"}, "does not match"),
    ({"Content-MD5": get_base64_digest("md5", b"")}, "does not match"),
    ({"Repr-Digest": f"sha-256=:{SHA256}:, sha-512=:{get_base64_digest('sha512', b'')}:"},
     "not match"),
    ([("Repr-Digest", f"sha-256=:{WRONG_SHA256}:"), ("Repr-Digest", f"sha-256=:{SHA256}:")],
     "differ"),
    ({"Repr-Digest": f"sha-256=:{hashlib.sha256(BODY).hexdigest()}:"}, "not hex"),
    ({"Content-MD5": hashlib.md5(BODY).hexdigest()}, "not hex"),
    ({"Repr-Digest": f"sha-256={SHA256}"}, "must have the form"),
    ({"Repr-Digest": "sha-256"}, "must have the form"),
    ({"Repr-Digest": f"sha256=:{SHA256}:"}, "must be by"),
    ({"Repr-Digest": ""}, "must be by"),
    ({"Trailer": "Content-Digest"}, "trailer"),
    ({"Content-Range": "bytes 0-7/16"}, "whole file"),
])
def test_invalid_digest_changes_nothing(http1_client, daemon, name, headers, cause):
    http1_client.put(f"{name}/old", "old")
    for target in "old", "new/directory/file":
        rejected = http1_client.put(f"{name}/{target}", BODY, headers)
        assert rejected.status == 400 and cause in rejected.text
    assert read_tree(daemon.store / name[1:]) == {"old": b"old"}


@pytest.mark.parametrize("size", [5, MIB])
@pytest.mark.parametrize("trailer_name, status", [
    ("Content-Digest", 400), ("repr-digest", 400), ("Content-MD5", 400), ("Content-Digests", 204)])
def test_digest_in_an_unannounced_trailer_is_verified(connection, http1_client, name, trailer_name,
                                                      status,
                                                      size):
    http1_client.put(name, "old")
    connection.send(f"PUT {name} HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n"
                    f"{size:x}\r\n{'n' * size}\r\n0\r\nA: b\r\n{trailer_name[:6]}")
    wait_until_read(connection.socket)
    assert connection.send_request(
        f"{trailer_name[6:]}: sha-256=:{WRONG_SHA256}:\r\nC: d\r\n\r\n").status == status
    assert http1_client.get(name).text == ("old" if status == 400 else "n" * size)


@pytest.mark.parametrize("trailer_name, status", [("content-digest", "400"), ("note", "204")])
def test_digest_in_an_unannounced_http2_trailer_is_verified(connection, http1_client, name,
                                                            trailer_name, status):
    http1_client.put(name, "old")
    session = RawHttp2(connection)
    session.send(*session.request(1, name, "PUT", last=False), data(1, b"new"),
                 *session.encode_headers(1, [(trailer_name, f"sha-256=:{WRONG_SHA256}:")]))
    assert session.read_until(Kind.HEADERS)[-1].payload[0] == (":status", status)
    assert http1_client.get(name).text == ("old" if status == "400" else "new")


@pytest.mark.parametrize("version", ["1.0", "1.1"])
def test_put_without_a_length_truncates_no_file(connection, http1_client, name, version):
    http1_client.put(name, "old")
    assert connection.send_request(f"PUT {name} HTTP/{version}\r\nHost: a\r\n\r\nnew").status == 411
    assert http1_client.get(name).text == "old"


def test_large_body_is_verified_to_its_last_byte(client, daemon, name):
    body = random.Random(1).randbytes(MIB)
    headers = {"Content-MD5": get_base64_digest("md5", body)}
    assert client.put(name, body[:-1] + b"?", headers).status == 400
    assert list_staged_uploads(daemon.store) == [] and client.get(name).status == 404
    assert client.put(name, body, headers).status == 201


def test_content_addressing(http1_client, name):
    digest = hashlib.sha256(BODY).hexdigest()
    assert http1_client.put(f"/cas{name}/{digest}", b"other").status == 400
    assert http1_client.get(f"/cas{name}/{digest}").status == 404
    assert http1_client.put(f"/cas{name}/{digest}", BODY).status == 201
    assert http1_client.put(f"/cas{name}/{digest}", BODY).status == 204
    assert http1_client.put(f"/cas{name}/{digest.upper()}", BODY).status == 400


@pytest.mark.parametrize("size", [5, MIB + 5])
def test_preconditions(http1_client, name, size):
    one, other = b"1" * size, b"2" * size
    assert http1_client.put(name, one, {"If-Match": "*"}).status == 412
    etag = http1_client.put(name, one, {"If-None-Match": "*"}).headers["etag"]
    for headers in ({"If-None-Match": "*"}, {"If-None-Match": etag}, {"If-Match": '"stale"'},
                    {"If-Match": f"W/{etag}"}, [("If-None-Match", "*")] * 2,
                    {"If-None-Match": '"a", *, "b"'}, {"If-Match": '"a,*,b"'},
                    {"If-Unmodified-Since": "Mon, 01 Jan 2001 00:00:00 GMT"}):
        assert http1_client.put(name, other, headers).status == 412
        assert http1_client.request("DELETE", name, headers).status == 412
    assert http1_client.get(name).body == one
    assert http1_client.put(name, other, {"If-Match": f'"stale", {etag}'}).status == 204
    assert http1_client.put(name, one, {"If-Match": etag}).status == 412
    date = wait_for_valid_date(http1_client, name)
    etag = http1_client.put(name, one, {"If-Unmodified-Since": date}).headers["etag"]
    assert http1_client.request("DELETE", name, {"If-Match": etag}).status == 204


def test_precondition_is_evaluated_at_commit(connection, http1_client, name):
    assert connection.send_request(format_put_headers(name, 4, EXPECT
                                                      | {"If-None-Match": "*"})).status == 100
    assert http1_client.put(name, "fast").status == 201
    assert connection.send_request("slow").status == 412
    assert http1_client.get(name).text == "fast"


def test_delete(client, daemon, name):
    client.put(f"{name}/file", BODY)
    assert client.get(f"{name}/file").status == 200
    assert client.request("DELETE", name).status == 409
    assert client.request("DELETE", f"{name}/file/below").status == 404
    assert client.request("DELETE", f"{name}/file/").status == 404
    assert client.request("DELETE", f"{name}/file").status == 204
    assert client.get(f"{name}/file").status == 404
    assert client.request("DELETE", f"{name}/file").status == 404
    assert client.request("DELETE", f"{name}/").status == 204
    assert not (daemon.store / name[1:]).exists()


@pytest.mark.parametrize("target, length, headers, status", [
    ("/locked/file", 4, {}, 401),
    ("/locked/file", 4, make_bearer_auth("wrong"), 401),
    ("/directory/file", 4, {"If-None-Match": "*"}, 412),
    ("/directory", 4, {}, 409),
    ("/directory/file/below", 4, {}, 409),
    ("/directory/", 4, {}, 400),
    ("/", 4, {}, 400),
    ("/a%2Fb", 4, {}, 400),
    ("/" + "n" * 256, 4, {}, 400),
    ("/new/" + "n" * 256 + "/file", 4, {}, 400),
    ("/n" * 129, 4, {}, 400),
    ("/.hidden", 4, {}, 403),
    ("/tokens", 4, {}, 404),
    ("/cas/name", 4, {}, 400),
    ("/file", 9 * MIB, {}, 413),
    ("/cas/" + "0" * 64, 16 << 30, {"Content-Range": "bytes 0-3/8"}, 400),
    ("/file", 4, {"Content-Encoding": "gzip"}, 415),
    ("/file", 4, {"Content-MD5": "short"}, 400),
], ids=lambda value: str(value)[:20])
def test_rejection_precedes_100_continue(connection, target, length, headers, status):
    assert connection.send_request(format_put_headers(target, length,
                                                      EXPECT | headers)).status == status


def test_longest_names_and_deepest_paths_are_stored(http1_client, name):
    for target in f"{name}/{'n' * 255}/{'m' * 255}", name + "/d" * 127:
        assert http1_client.put(target, BODY).status == 201
        assert http1_client.get(target).body == BODY


def test_no_write_escapes_the_store_or_follows_a_link(http1_client, daemon, name):
    outside, inside = daemon.dir / "outside", daemon.store / name[1:]
    inside.mkdir()
    for directory in outside, inside:
        directory.chmod(0o777)
    links = {"out": outside, "existing": outside / "existing", "dangling": outside / "new",
             "in": "../directory", "file": "../directory/file"}
    for link, target in links.items():
        (inside / link).symlink_to(target)
    os.mkfifo(inside / "fifo")
    os.link(daemon.store / "tokens", inside / "alias")
    for target in (*links, "out/existing", "out/new", "out/new/file", "in/file", "fifo", "alias",
                   ".git/config", "%2Ehtaccess", "../.well-known/x", "../.uploads/x", "../tokens"):
        assert http1_client.put(f"{name}/{target}", BODY).status in (403, 404), target
        assert http1_client.request("DELETE", f"{name}/{target}").status in (403, 404), target
    for target in "/../outside/existing", "/%2e%2e/outside/existing", "/..%2foutside/existing":
        http1_client.put(target, BODY)
    assert read_tree(outside) == {"existing": b"existing"}
    assert read_tree(daemon.store / "directory") == {"file": b"file"}
    assert sorted(os.listdir(inside)) == sorted([*links, "fifo", "alias"])
    assert (daemon.store / "tokens").read_text() == "sesame\n"
    (inside / "fifo").unlink()


def test_missing_token_file_cannot_be_created_by_a_put(start):
    daemon = start_store(start, OPEN_STORE + """
[route /locked]
store = store-locked
write_tokens = store/tokens
""", {"store-locked/": "", "store/tokens": "sesame\n"})
    (daemon.store / "tokens").unlink()
    assert daemon.client().put("/tokens", "mine").status == 404
    assert daemon.client().put("/elsewhere/tokens", "mine").status == 201


def test_body_over_max_body_leaves_no_file(client, daemon, name):
    assert client.put(name, iter([bytes(MIB)] * 9)).status == 413
    wait_until(lambda: not list_staged_uploads(daemon.store))
    assert client.get(name).status == 404


def test_other_methods(http1_client):
    assert http1_client.post("/file", BODY).headers["allow"] == "GET, HEAD, PUT, DELETE, OPTIONS"


@pytest.mark.parametrize("file, page", [
    ("page.html", "<p>inert</p><script>document.body.append('sc' + 'ripted')</script>"),
    ("image.svg", "<svg xmlns='http://www.w3.org/2000/svg'><text>inert</text>"
                  "<script>document.documentElement.append('sc' + 'ripted')</script></svg>"),
], ids=["html", "svg"])
def test_uploaded_page_runs_no_script(http1_client, daemon, name, file, page):
    http1_client.put(f"{name}/{file}", page)
    assert http1_client.get(f"{name}/{file}").headers["x-content-type-options"] == "nosniff"
    dom, _ = render_page(daemon.url(f"{name}/{file}"))
    assert "inert" in dom and "scripted" not in dom
