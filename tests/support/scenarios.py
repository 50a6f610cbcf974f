"""The scenario catalogue of the fault sweeps (faults.py) and the soak test (scripts/soak).

A function with the @scenario decorator joins both. It receives a scenario_site.Site, prepares files
that are in no cache, and returns a function of a client. That function may run more than once, also
after a failed run, and concurrently with other scenarios. It raises unless the response is correct.

The client has `http`, a support.client.Client, and `connect_tcp(section)`, which returns a
RawConnection to a [tcp] section.
"""

import collections
import contextlib
import functools
import gzip
import hashlib
import itertools
import os
import pwd
import random
import stat
import subprocess
import threading

from support.accounts import make_basic_auth, make_bearer_auth
from support.client import PROTOCOLS
from support.response import Truncated
from support.scenario_site import (BODY, KIB, MEDIUM, MIB, NOISE, SMALL, TEXT, TOKEN, USER_COUNT,
                                   make_unique_name)
from support.stores import format_put_headers, get_base64_digest

# The groups of scenarios that the sweeps select from. A POOLED scenario sends a single request,
# which runs a pool job; an ON_DISK one opens a file; a RAW one does not use `http`.
SWEPT, ON_DISK, POOLED, PROXIED, RAW = [], [], [], [], []
Options = collections.namedtuple("Options", "protocols weight")
CATALOGUE = {}
WRITE_AUTH = make_bearer_auth(TOKEN)


class ServerError(Exception):
    """A 5xx response, which is correct only during a fault."""


class ShortResponse(AssertionError):
    """A TCP service sent FIN before its complete response, which only a killed worker may do."""


def scenario(*groups, protocols=tuple(PROTOCOLS), weight=1, is_swept=True):
    """`weight` is the scenario's relative frequency in the soak test."""
    def register(prepare):
        CATALOGUE[prepare] = Options(protocols, weight)
        for group in (SWEPT, *groups) if is_swept else ():
            group.append(prepare)
        return prepare
    return register


def check_response(response, *statuses, body=None):
    if response.status in (500, 502, 503, 507):
        raise ServerError(response)
    assert response.status in statuses, response
    assert body is None or response.body == body, response
    return response


def expect_get(target, status, body=None, headers=()):
    return lambda client: check_response(client.http.get(target, headers), status, body=body)


def compute_sha256(data):
    return hashlib.sha256(data).hexdigest()


def prepare_download(site, data, headers=()):
    return expect_get(f"/{site.create_directory({'a.bin': data})}/a.bin", 200, data, headers)


@scenario(ON_DISK, POOLED, weight=5)
def download_small_file(site):
    return prepare_download(site, SMALL, {"Origin": "https://example.com"})


@scenario(ON_DISK, POOLED, weight=3)
def download_medium_file(site):
    return prepare_download(site, MEDIUM)


@scenario(ON_DISK, POOLED)
def download_large_file(site):
    return prepare_download(site, NOISE)


@scenario(ON_DISK, POOLED)
def download_with_large_headers(site):
    return prepare_download(site, SMALL,
                            [("Cookie", f"c{index}=" + "v" * 900) for index in range(40)])


@scenario(ON_DISK, POOLED)
def download_index_through_symlink(site):
    name = site.create_directory({"real/index.html": "home"})
    (site.dir / "www" / name / "link").symlink_to("real")
    return expect_get(f"/{name}/link/", 200, b"home")


@contextlib.contextmanager
def append_continuously(path):
    stop = threading.Event()

    def append_until_stopped(file):
        while not stop.wait(0.0005):
            file.write(b"+")

    with open(path, "ab", buffering=0) as file:
        appender = threading.Thread(target=append_until_stopped, args=[file])
        appender.start()
        try:
            yield
        finally:
            stop.set()
            appender.join()


def prepare_download_during_appends(site, data):
    name = site.create_directory({"a.log": data})
    path = site.dir / "www" / name / "a.log"

    def run(client):
        with append_continuously(path):
            minimum_size = path.stat().st_size
            body = check_response(client.http.get(f"/{name}/a.log"), 200).body
        assert minimum_size <= len(body) <= path.stat().st_size, f"a.log has {len(body)} bytes"
        assert body == data.ljust(len(body), b"+"), "a.log is corrupt"
    return run


@scenario(ON_DISK, POOLED)
def download_medium_file_during_appends(site):
    return prepare_download_during_appends(site, MEDIUM)


@scenario(ON_DISK, POOLED)
def download_large_file_during_appends(site):
    return prepare_download_during_appends(site, NOISE)


@scenario(ON_DISK, POOLED, weight=5)
def request_error_page(site):
    return expect_get(f"/{site.create_directory({})}/none", 404, b"no such page")


@scenario(ON_DISK, weight=0.1)
def request_replaced_secret(site):
    replacement = site.dir / "www" / make_unique_name()
    replacement.write_text(TOKEN)
    replacement.rename(site.dir / "www/tokens")
    return expect_get("/tokens", 404)


@scenario(ON_DISK)
def request_rotated_log(site):
    path = site.reserve_path(f"www/access.log.{make_unique_name()[1:]}")
    path.write_text("private")
    return expect_get(f"/{path.name}", 404)


@scenario(ON_DISK)
def upload_with_name_of_secret(_):
    return lambda client: check_response(client.http.put("/keys/Tokens", "mine", WRITE_AUTH), 404)


@scenario(ON_DISK, POOLED)
def download_multiple_ranges(site):
    name = site.create_directory({"a.bin": NOISE})

    def run(client):
        response = client.http.get(f"/{name}/a.bin", {"Range": "bytes=0-99,900000-900099"})
        parts = check_response(response, 206).body.split(b"\r\n\r\n")[1:]
        assert [part[:100] for part in parts] == [NOISE[:100], NOISE[900000:900100]]
    return run


@functools.lru_cache(maxsize=16)
def decompress(coding, body):
    program = {"br": "brotli"}.get(coding, coding)
    return subprocess.check_output([program, "-dc"], input=body)


def decode_body(response):
    """An unencoded body is a correct response to any Accept-Encoding."""
    coding = response.headers.get("content-encoding")
    if coding == "gzip":
        return gzip.decompress(response.body)
    return decompress(coding, response.body) if coding else response.body


def prepare_encoded_download(site, coding, sidecars=()):
    name = site.create_directory({"a.txt": TEXT} | dict(sidecars))

    def run(client):
        response = client.http.get(f"/{name}/a.txt", {"Accept-Encoding": coding})
        assert decode_body(check_response(response, 200)) == TEXT, response
    return run


@scenario(POOLED)
def download_with_brotli(site):
    return prepare_encoded_download(site, "br")


@scenario()
def download_with_zstd(site):
    return prepare_encoded_download(site, "zstd")


@scenario()
def download_with_gzip(site):
    return prepare_encoded_download(site, "gzip")


@scenario(ON_DISK, POOLED)
def download_sidecar(site):
    return prepare_encoded_download(site, "gzip", {"a.txt.gz": gzip.compress(TEXT, mtime=0)})


@scenario(ON_DISK, POOLED)
def request_listing(site):
    name = site.create_directory({"a": "1", "sub/": ""})
    (site.dir / "www" / name / "link").symlink_to("a")

    def run(client):
        response = check_response(client.http.get(f"/{name}/", {"Accept": "application/json"}), 200)
        assert [entry["name"] for entry in response.json()] == ["sub", "a", "link"], response
    return run


@scenario(ON_DISK, POOLED)
def request_file_checksum(site):
    name = site.create_directory({"a": NOISE})
    return expect_get(f"/{name}/a?checksum=sha256", 200, f"{compute_sha256(NOISE)}  a\n".encode())


@scenario(ON_DISK, POOLED)
def request_directory_checksums(site):
    name = site.create_directory({"a": SMALL, "b": MEDIUM})
    lines = f"{compute_sha256(SMALL)}  a\n{compute_sha256(MEDIUM)}  b\n".encode()
    return expect_get(f"/{name}/?checksum=sha256", 200, lines)


def expect_current_version(file, query="", headers=(), status=200, make_expected=bytes):
    """The body must be `make_expected(content)` for a content that `file` had during the request.
    In the soak test, other clients replace the file concurrently."""
    def run(client):
        version = file.version
        response = client.http.get(f"/versioned/{file.path.name}{query}", headers)
        body = decode_body(check_response(response, status))
        assert body in map(make_expected, file.list_contents_since(version)), \
            f"{file.path.name} is stale or corrupt: {response}"
    return run


def replace_file(site, name, size):
    file = site.get_versioned_file(name, size)
    file.replace()
    return file


@scenario(weight=15)
def download_replaced_small_file(site):
    return expect_current_version(replace_file(site, "tiny.txt", 300))


@scenario(weight=0.5)
def download_replaced_large_file(site):
    return expect_current_version(replace_file(site, "video.bin", 3 * MIB))


@scenario(weight=8)
def download_replaced_file_with_gzip(site):
    return expect_current_version(replace_file(site, "page.html", 20 * KIB),
                                  headers={"Accept-Encoding": "gzip"})


@scenario(weight=5)
def download_range_of_replaced_file(site):
    return expect_current_version(replace_file(site, "app.js", 200 * KIB),
                                  headers={"Range": "bytes=1000-149999"}, status=206,
                                  make_expected=lambda content: content[1000:150000])


@scenario(weight=3)
def request_checksum_of_replaced_file(site):
    return expect_current_version(
        replace_file(site, "app.js", 200 * KIB), "?checksum=sha256",
        make_expected=lambda content: f"{compute_sha256(content)}  app.js\n".encode())


@scenario(weight=15, is_swept=False)
def download_with_cache_eviction(site):
    """The files exceed the soak test's cache_size, which takes more requests than a sweep sends."""
    return expect_current_version(site.get_versioned_file(f"{random.randrange(400)}.bin", 40 * KIB))


@scenario(weight=0.02, is_swept=False)
def download_huge_file(site):
    """The size moves sendfile to the pool, and is too large to repeat for each socket call."""
    return expect_current_version(site.get_versioned_file("huge.bin", 48 * MIB))


@scenario(weight=0.5, is_swept=False)
def abort_download(site):
    """The sweeps abort every scenario themselves."""
    file = site.get_versioned_file("video.bin", 3 * MIB)

    def run(client):
        version = file.version
        response = check_response(client.http.get("/versioned/video.bin", stream=True), 200)
        prefix = next(response.fragments)
        client.http.close()
        assert any(content.startswith(prefix) for content in file.list_contents_since(version))
    return run


@scenario(is_swept=False)
def abort_upload(site):
    """The sweeps abort every scenario themselves."""
    target = f"/store/{site.create_directory({}, 'store')}/a"

    def run(client):
        with client.connect_tcp("") as connection:
            connection.send(format_put_headers(target, 9999999, WRITE_AUTH)
                            + random.choice([SMALL, MEDIUM, BODY]))
        check_response(client.http.get(target), 404)
    return run


def make_digest_header(data):
    return {"Content-Digest": f"sha-256=:{get_base64_digest('sha256', data)}:"}


def create_stored_file(site, relative_path, old_content):
    """Returns a request target and its path. The file exists unless `old_content` is None."""
    name = site.create_directory({relative_path: old_content} if old_content else {}, "store")
    return f"/store/{name}/{relative_path}", site.dir / "store" / name / relative_path


def prepare_upload(site, relative_path, data, old_content=None, has_trailer=False):
    target, path = create_stored_file(site, relative_path, old_content)

    def run(client):
        assert (path.read_bytes() if path.exists() else None) in (old_content, data)
        if has_trailer:
            response = client.http.put(target, [data], WRITE_AUTH | {"Trailer": "Content-Digest"},
                                       trailers=make_digest_header(data))
        else:
            response = client.http.put(target, data, WRITE_AUTH | make_digest_header(data))
        check_response(response, 201, 204)
        assert path.read_bytes() == data
    return run


@scenario(ON_DISK, POOLED)
def upload_small_file(site):
    return prepare_upload(site, "new/directory/a", SMALL)


@scenario(ON_DISK, POOLED)
def upload_large_file(site):
    return prepare_upload(site, "a", BODY, b"old")


@scenario(ON_DISK, POOLED)
def upload_with_digest_trailer(site):
    return prepare_upload(site, "a", BODY, b"old", has_trailer=True)


@scenario(ON_DISK, POOLED)
def upload_with_mismatched_digest_trailer(site):
    """No fault may skip the verification of a trailer that was not announced."""
    target, path = create_stored_file(site, "a", b"old")

    def run(client):
        response = client.http.put(target, [SMALL], WRITE_AUTH, trailers=make_digest_header(b""))
        assert path.read_bytes() == b"old", response
        check_response(response, 400)
    return run


@scenario(ON_DISK, POOLED)
def replace_file_with_restricted_mode(site):
    """No fault may make the file readable by more users."""
    target, path = create_stored_file(site, "a", b"old")
    if os.geteuid() == 0:
        worker_user = pwd.getpwnam("nobody")
        os.chown(path, worker_user.pw_uid, worker_user.pw_gid)
    path.chmod(0o640)

    def run(client):
        response = client.http.put(target, SMALL, WRITE_AUTH)
        assert stat.S_IMODE(path.stat().st_mode) == 0o640, oct(path.stat().st_mode)
        check_response(response, 204)
        assert path.read_bytes() == SMALL
    return run


@scenario(ON_DISK, POOLED)
def upload_with_eviction(_):
    target = f"/capped/{make_unique_name()}"
    return lambda client: check_response(client.http.put(target, NOISE[:6000]), 201, 204)


@scenario(ON_DISK, POOLED)
def delete_file(site):
    target, path = create_stored_file(site, "a", b"old")

    def run(client):
        check_response(client.http.request("DELETE", target, WRITE_AUTH), 204, 404)
        assert not os.listdir(path.parent)
    return run


@scenario(weight=2)
def read_after_write_and_delete(site):
    target, _ = create_stored_file(site, "a", None)

    def run(client):
        check_response(client.http.put(target, SMALL, WRITE_AUTH), 201, 204)
        check_response(client.http.get(target), 200, body=SMALL)
        check_response(client.http.request("DELETE", target, WRITE_AUTH), 204)
        check_response(client.http.get(target), 404)
    return run


@scenario(POOLED, weight=3)
def authenticate_user(_, user_counter=itertools.count()):
    headers = make_basic_auth(f"user{next(user_counter) % USER_COUNT}", "secret")
    return expect_get("/private", 200, b"welcome", headers)


@scenario(weight=3, is_swept=False)
def request_without_credentials(_):
    """The response needs no allocation, so a sweep would have nothing to inject."""
    return expect_get("/private", 401)


@scenario(weight=3)
def request_redirect(_):
    def run(client):
        response = check_response(client.http.get(f"/moved/{'a' * 5000}?b"), 308)
        assert response.headers["location"] == f"https://example.com/{'a' * 5000}?b", response
    return run


def expect_digests(data, body):
    def run(client):
        response = check_response(client.http.post("/hash?alg=sha256,md5", body), 200)
        assert response.json() == dict(bytes=len(data), sha256=compute_sha256(data),
                                       md5=hashlib.md5(data).hexdigest()), response
    return run


@scenario(weight=3)
def hash_small_body(_):
    return expect_digests(SMALL, SMALL)


@scenario(POOLED)
def hash_chunked_body(_):
    return expect_digests(BODY, [BODY])


@scenario(POOLED)
def request_metrics(_):
    def run(client):
        response = check_response(client.http.get("/metrics"), 200)
        assert "\nreactord_start_time_seconds " in response.text, response
    return run


@scenario()
def request_status(_):
    def run(client):
        assert check_response(client.http.get("/status?json"), 200).json()
        assert "<title>" in check_response(client.http.get("/status"), 200).text
        assert check_response(client.http.get("/health"), 200).json() == {"status": "ok"}
    return run


def expect_forwarded(method, target, data):
    def run(client):
        received = check_response(client.http.request(method, target, body=[data]), 200).json()
        assert (received["method"], received["sha256"]) == (method, compute_sha256(data)), received
    return run


@scenario(PROXIED)
def proxy_upload(_):
    return expect_forwarded("POST", "/app/upload", MEDIUM)


@scenario(PROXIED)
def proxy_download(_):
    return expect_get("/app/stream", 200, MEDIUM)


@scenario(PROXIED)
def proxy_over_tls(_):
    return expect_forwarded("POST", "/secure/upload", SMALL)


@scenario(PROXIED)
def proxy_extension_method(_):
    return expect_forwarded("VERSION-CONTROL", "/app/upload", SMALL)


@scenario(PROXIED)
def proxy_request_trailers(_):
    trailers = make_digest_header(SMALL) | {"X-Long": "x" * 5000}

    def run(client):
        response = client.http.put("/app/trailers", [SMALL], trailers=trailers)
        check_response(response, 200, body=SMALL)
        assert {name: response.headers[name] for name in trailers} == trailers, response
    return run


@scenario(PROXIED)
def proxy_nonconforming_response(_):
    def run(client):
        response = check_response(client.http.get("/app/nonconforming"), 200, body=SMALL)
        assert response.headers["x-folded"] == "a " + "b" * 5000, response
    return run


@scenario(PROXIED, protocols=["http1", "http1-tls"], weight=2)
def proxy_tunnel(_):
    def run(client):
        headers = {"Connection": "Upgrade", "Upgrade": "websocket"}
        connection = check_response(client.http.get("/app/tunnel", headers), 101).connection
        connection.send(MEDIUM)
        assert connection.read(len(MEDIUM)) == MEDIUM, "the tunnel corrupted the data"
        client.http.close()
    return run


def exchange_over_tcp(client, section, data, expected_suffix):
    """Returns the response. FIN may follow all of it or none of it; a failure must be a reset."""
    connection = client.connect_tcp(section)
    connection.send(data)
    try:
        connection.half_close()
    except OSError as error:
        raise Truncated(f"[tcp {section}] reset the connection: {error}") from error
    if not (response := connection.read_until_close()):
        raise Truncated(f"[tcp {section}] closed the connection without a response")
    if not response.endswith(expected_suffix):
        raise ShortResponse(f"[tcp {section}] sent {len(response)} bytes, ending {response[-40:]}")
    return response


@scenario(RAW, protocols=["http1"], weight=6)
def request_tcp_echo(_):
    def run(client):
        assert exchange_over_tcp(client, "echo", MEDIUM, MEDIUM[-16:]) == MEDIUM
    return run


@scenario(RAW, POOLED, protocols=["http1"], weight=4)
def request_tcp_sha256(_):
    def run(client):
        response = exchange_over_tcp(client, "sha256", BODY, b"\n")
        assert response == f"{compute_sha256(BODY)}\n".encode(), response
    return run


@scenario(RAW, PROXIED, protocols=["http1"], weight=6)
def request_tcp_relay(_):
    def run(client):
        response = exchange_over_tcp(client, "relay", "GET /app/stream HTTP/1.1\r\n\r\n",
                                     b"\r\n0\r\n\r\n")
        assert response.endswith(MEDIUM[-25_000:] + b"\r\n0\r\n\r\n")
        assert len(response) > len(MEDIUM)
    return run
