"""Every digest that a client sends, as a header or a trailer, is verified or rejected."""

import base64
import hashlib
import random
import uuid
import zlib

import pytest

from support.raw_http2 import Kind, RawHttp2, data
from support.stores import OPEN_STORE, format_put_headers, read_tree, start_store

BODY = b"abc"
LARGE_BODY = random.Random(27).randbytes((3 << 20) + 5)
CRC32C_POLYNOMIAL, CRC64NVME_POLYNOMIAL = 0x82F63B78, 0x9A6C9329AC4BC9B5


def compute_crc(body, polynomial, size):
    crc = mask = (1 << 8 * size) - 1
    for byte in body:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ (polynomial if crc & 1 else 0)
    return (crc ^ mask).to_bytes(size)


def compute_digest(algorithm, body):
    if algorithm in ("crc32", "adler32"):
        return getattr(zlib, algorithm)(body).to_bytes(4)
    if algorithm == "crc32c":
        return compute_crc(body, CRC32C_POLYNOMIAL, 4)
    if algorithm == "crc64nvme":
        return compute_crc(body, CRC64NVME_POLYNOMIAL, 8)
    return hashlib.new(algorithm, body).digest()


def format_digest(template, digest):
    return template.format(hex=digest.hex(), HEX=digest.hex().upper(),
                           short_hex=digest.hex().lstrip("0"),
                           base64=base64.b64encode(digest).decode(),
                           reversed_base64=base64.b64encode(digest[::-1]).decode())


def corrupt_digest(digest):
    return digest[:-1] + bytes([digest[-1] ^ 1])


DIGEST_HEADERS = [(name, template, compute_digest(algorithm, BODY))
                  for name, template, algorithm in [
    ("Repr-Digest", "sha-256=:{base64}:", "sha256"),
    ("Content-Digest", "crc32c=:{base64}:", "crc32c"),
    ("Content-Digest", "adler=:{base64}:", "adler32"),
    ("Unencoded-Digest", "sha-512=:{base64}:", "sha512"),
    ("Content-MD5", "{base64}", "md5"),
    ("Digest", "SHA-256={base64}", "sha256"),
    ("Digest", "UNIXsum=30637, SHA={base64}", "sha1"),
    ("Digest", "sha256={hex}", "sha256"),
    ("Digest", "ADLER32={short_hex}", "adler32"),
    ("Digest", "crc32c={HEX}", "crc32c"),
    ("X-Checksum", "{hex}", "sha1"),
    ("X-Checksum-Md5", "{hex}", "md5"),
    ("X-Checksum-Sha1", "{HEX}", "sha1"),
    ("X-Checksum-Sha256", "{hex}", "sha256"),
    ("X-Checksum-Sha512", "{hex}", "sha512"),
    ("x-amz-content-sha256", "{hex}", "sha256"),
    ("x-amz-checksum-crc32", "{base64}", "crc32"),
    ("x-amz-checksum-crc32c", "{base64}", "crc32c"),
    ("x-amz-checksum-crc64nvme", "{base64}", "crc64nvme"),
    ("x-amz-checksum-sha1", "{base64}", "sha1"),
    ("x-goog-hash", "crc32c={base64}", "crc32c"),
    ("x-goog-hash", "crc32c=Nks/tw==,md5={base64}", "md5"),
    ("OC-Checksum", "SHA3-256:{hex}", "sha3_256"),
    ("OC-Checksum", "Adler32:24d0127 MD5:{hex}", "md5"),
    ("Upload-Checksum", "sha1 {base64}", "sha1"),
    ("Docker-Content-Digest", "sha256:{hex}", "sha256"),
    ("x-ms-blob-content-md5", "{base64}", "md5"),
    ("x-ms-content-crc64", "{reversed_base64}", "crc64nvme"),
    ("X-Bz-Content-Sha1", "{hex}", "sha1"),
    ("opc-content-sha384", "{base64}", "sha384"),
    ("ETag", "{hex}", "md5"),
]] + [(f"x-amz-checksum-{algorithm}", "{base64}", bytes.fromhex(digest)) for algorithm, digest in [
    ("xxhash64", "44bc2cf5ad770999"), ("xxhash3", "78af5f94892f3950"),
    ("xxhash128", "06b05ab6733a618578af5f94892f3950")]]


@pytest.fixture(scope="module")
def daemon(start_for_module):
    return start_store(start_for_module, OPEN_STORE + "sync = off\nmax_body = 8M\n")


@pytest.fixture
def path():
    return f"/{uuid.uuid4().hex}"


def put_with_header(daemon, path, body, name, value):
    return daemon.client().put(path, body, {name: value}).status


def put_with_http1_trailer(daemon, path, body, name, value, headers=""):
    return daemon.connect().send_request(
        f"PUT {path} HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n{headers}\r\n"
        f"{len(body):x}\r\n".encode() + body + f"\r\n0\r\n{name}: {value}\r\n\r\n".encode()).status


def put_with_http2_trailer(daemon, path, body, name, value):
    session = RawHttp2(daemon.connect())
    session.send(*session.request(1, path, "PUT", last=False), data(1, body),
                 *session.encode_headers(1, [(name.lower(), value)]))
    return int(session.read_until(Kind.HEADERS)[-1].payload[0][1])


@pytest.mark.parametrize("put", [put_with_header, put_with_http1_trailer, put_with_http2_trailer])
def test_only_a_matching_digest_is_stored(daemon, path, put):
    for index, (name, template, digest) in enumerate(DIGEST_HEADERS):
        target, incorrect = f"{path}-{index}", format_digest(template, corrupt_digest(digest))
        assert put(daemon, target, BODY, name, incorrect) == 400, (name, template)
        assert not (daemon.store / target[1:]).exists()
        assert put(daemon, target, BODY, name, format_digest(template, digest)) == 201, name


@pytest.mark.parametrize("algorithm, size", [
    ("sha512", len(LARGE_BODY)), ("crc32", len(LARGE_BODY)), ("adler32", len(LARGE_BODY)),
    ("crc32c", 1003), ("crc64nvme", 1003), ("adler32", 0)])
def test_digest_covers_every_slice_of_the_body(daemon, path, algorithm, size):
    body, name = LARGE_BODY[:size], f"X-Checksum-{algorithm}"
    value = compute_digest(algorithm, body).hex()
    for put in [put_with_header, put_with_http1_trailer] if body else [put_with_header]:
        assert put(daemon, path, b"?" + body[1:], name, value) == 400
        assert put(daemon, path, body, name, value) in (201, 204)


def test_announced_digest_trailer_must_arrive(daemon, path):
    name, value = "X-Checksum-Md5", hashlib.md5(BODY).hexdigest()
    for announcement in "Trailer", "x-amz-trailer":
        headers = f"{announcement}: {name}\r\n"
        assert put_with_http1_trailer(daemon, path, BODY, "Note", "a", headers) == 400
        assert put_with_http1_trailer(daemon, path, BODY, name, value, headers) in (201, 204)


@pytest.mark.parametrize("name, value", [
    ("Digest", "UNIXsum=30637"), ("X-Checksum-Whirlpool", "00"), ("X-Checksum-Sha1", ""),
    ("X-Checksum-Sha1", "z" * 40), ("X-Checksum", "abcd"), ("OC-Checksum", "SHA1"),
    ("x-amz-sha256-tree-hash", "0" * 64),
    ("x-amz-content-sha256", "STREAMING-AWS4-HMAC-SHA256-PAYLOAD")])
def test_unverifiable_digest_is_rejected_by_name_before_the_body(connection, path, name, value):
    response = connection.send_request(format_put_headers(path, 3,
                                                          {"Expect": "100-continue", name: value}))
    assert response.status == 400 and f"{name}: " in response.text


def test_headers_that_declare_no_digest_are_ignored(client, path):
    assert client.put(path, BODY, {
        "x-amz-content-sha256": "UNSIGNED-PAYLOAD", "X-Bz-Content-Sha1": "do_not_verify",
        "x-amz-checksum-algorithm": "CRC32", "x-amz-sdk-checksum-algorithm": "CRC32",
        "x-amz-checksum-type": "FULL_OBJECT", "x-amz-meta-content-md5": "of the plaintext",
        "X-Checksum-Deploy": "false", "Want-Digest": "sha-256", "Want-Repr-Digest": "sha-256=1",
        "ETag": f'"{"0" * 32}"'}).status == 201


def test_checksum_deploy_returns_404_and_truncates_no_file(client, daemon, path):
    client.put(f"{path}/file", "old")
    headers = {"X-Checksum-Deploy": "true", "X-Checksum-Sha1": hashlib.sha1(BODY).hexdigest()}
    assert client.put(f"{path}/file", b"", headers).status == 404
    assert read_tree(daemon.store / path[1:]) == {"file": b"old"}


@pytest.mark.parametrize("put", [put_with_http1_trailer, put_with_http2_trailer])
def test_trailer_is_verified_behind_the_proxy(start, daemon, path, put):
    proxy = start(f"[route /]\nproxy = {daemon.url('')}\n")
    name, template, digest = DIGEST_HEADERS[0]
    assert put(proxy, path, BODY, name, format_digest(template, corrupt_digest(digest))) == 400
    assert put(proxy, path, BODY, name, format_digest(template, digest)) == 201
