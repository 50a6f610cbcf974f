"""Ambiguous or malformed requests are rejected, and no later request is served."""

import pytest

REQUEST_LINE = "POST /hash HTTP/1.1\r\n"
HEADERS = REQUEST_LINE + "Host: a\r\n"
CHUNKED = HEADERS + "Transfer-Encoding: chunked\r\n\r\n"
UPGRADE = "Connection: upgrade\r\nUpgrade: h2c\r\n"
LAST_CHUNK = "0\r\n\r\n"


def format_get(target, version="HTTP/1.1", host="a"):
    return f"GET {target} {version}\r\nHost: {host}\r\n\r\n"


MALFORMED = {
    "space before colon": (HEADERS + "A : b\r\n\r\n", 400),
    "empty header name": (HEADERS + ": b\r\n\r\n", 400),
    "no colon": (HEADERS + "A\r\n\r\n", 400),
    "folded line": (HEADERS + "A: b\r\n c\r\n\r\n", 400),
    "folded with a tab": (HEADERS + "A:\r\n\tc\r\n\r\n", 400),
    "space before the first header": (REQUEST_LINE + " Host: a\r\n\r\n", 400),
    "NUL in a value": (HEADERS + "A: b\0c\r\n\r\n", 400),
    "bare LF after the request line": ("GET / HTTP/1.1\nHost: a\r\n\r\n", 400),
    "bare LF after a header": (HEADERS + "A: b\nC: d\r\n\r\n", 400),
    "bare LF after the headers": (HEADERS + "\n", 400),
    "bare LF before the request": ("\n" + format_get("/"), 400),
    "bare CR in a value": (HEADERS + "A: b\rC: d\r\n\r\n", 400),
    "bare CR before the request": ("\r" + format_get("/"), 400),
    "two lengths": (HEADERS + "Content-Length: 1\r\nContent-Length: 1\r\n\r\nx", 400),
    "list of lengths": (HEADERS + "Content-Length: 1, 1\r\n\r\nx", 400),
    "empty length": (HEADERS + "Content-Length:\r\n\r\n", 400),
    "signed length": (HEADERS + "Content-Length: +1\r\n\r\nx", 400),
    "length past 63 bits": (HEADERS + f"Content-Length: {2**63}\r\n\r\n", 400),
    "length past 64 bits": (HEADERS + f"Content-Length: {2**64 + 1}\r\n\r\nx", 400),
    "length, then chunked": (HEADERS + "Content-Length: 5\r\n" + CHUNKED[len(HEADERS):]
                             + LAST_CHUNK, 400),
    "chunked, then length": (CHUNKED[:-2] + "Content-Length: 5\r\n\r\n" + LAST_CHUNK, 400),
    "empty coding": (HEADERS + "Transfer-Encoding:\r\n\r\n", 400),
    "empty coding and length": (HEADERS + "Transfer-Encoding:\r\nContent-Length: 1\r\n\r\nx", 400),
    "identity coding": (HEADERS + "Transfer-Encoding: identity\r\n\r\n", 400),
    "two codings": (HEADERS + "Transfer-Encoding: gzip, chunked\r\n\r\n" + LAST_CHUNK, 501),
    "chunked not last": (HEADERS + "Transfer-Encoding: chunked, gzip\r\n\r\n" + LAST_CHUNK, 400),
    "tab inside a length": (HEADERS + "Content-Length: 0\t1\r\n\r\nx", 400),
    "chunked twice": (CHUNKED[:-2] + "Transfer-Encoding: chunked\r\n\r\n" + LAST_CHUNK, 400),
    "chunked in HTTP/1.0": (CHUNKED.replace("1.1", "1.0") + LAST_CHUNK, 400),
    "coding behind an upgrade": (HEADERS + UPGRADE + "Transfer-Encoding: gzip\r\n\r\n", 400),
    "chunk size not hex": (CHUNKED + "z\r\n", 400),
    "chunk size with 0x": (CHUNKED + "0x1\r\na\r\n" + LAST_CHUNK, 400),
    "space after a chunk size": (CHUNKED + "1 \r\na\r\n" + LAST_CHUNK, 400),
    "space inside a chunk size": (CHUNKED + "0 1\r\na\r\n" + LAST_CHUNK, 400),
    "space for a chunk size": (CHUNKED + " ;e\r\n\r\n", 400),
    "space after a chunk": (CHUNKED + "1\r\na \r\n" + LAST_CHUNK, 400),
    "chunk size past 64 bits": (CHUNKED + "10000000000000001\r\na\r\n" + LAST_CHUNK, 400),
    "chunk longer than its size": (CHUNKED + "1\r\nabc\r\n" + LAST_CHUNK, 400),
    "bare LF after a chunk size": (CHUNKED + "1\na\r\n" + LAST_CHUNK, 400),
    "bare LF in an extension": (CHUNKED + '1;a="\n"\r\na\r\n' + LAST_CHUNK, 400),
    "bare LF after a chunk": (CHUNKED + "1\r\na\n" + LAST_CHUNK, 400),
    "open quote in an extension": (CHUNKED + '1;a="\\"\r\na\r\n' + LAST_CHUNK, 400),
    "extension after a chunk": (CHUNKED + "1\r\na;e\r\n" + LAST_CHUNK, 400),
    "bare LF after the trailers": (CHUNKED + "0\r\nA: b\r\n\n", 400),
    "folded trailer": (CHUNKED + "0\r\nA: b\r\n c\r\n\r\n", 400),
    "length in a trailer": (CHUNKED + "0\r\nContent-Length: 5\r\n\r\n", 400),
    "coding in a trailer": (CHUNKED + "0\r\nTransfer-Encoding: chunked\r\n\r\n", 400),
    "unbounded extension": (CHUNKED + "1;" + "e" * 100_000, 400),
    "repeated long extensions": (CHUNKED + ("1;" + "e" * 4000 + "\r\na\r\n") * 50 + LAST_CHUNK,
                                 400),
    "unbounded zeros": (CHUNKED + "0" * 100_000, 400),
    "unbounded trailers": (CHUNKED + "0\r\n" + "A: b\r\n" * 20_000, 400),
    "bad chunk in a discarded body": (CHUNKED.replace("/hash", "/") + "z\r\n", 400),
    "HTTP/0.9": ("GET /\r\n\r\n", 400),
    "HTTP/0.9 by name": (format_get("/", "HTTP/0.9"), 505),
    "HTTP/2.0": (format_get("/", "HTTP/2.0"), 505),
    "HTTP/3.0": (format_get("/", "HTTP/3.0"), 505),
    **{f"version {version!r}": (format_get("/", "HTTP/" + version), 400)
       for version in ("1", "a.1", "1.10", "1.1 ", "1.1\t")},
    "RTSP": (format_get("/", "RTSP/1.0"), 400),
    "ICE": ("SOURCE / ICE/1.0\r\n\r\n", 400),
    "two spaces before the target": (format_get(" /"), 400),
    "two spaces after the target": (format_get("/ "), 400),
    "method with a delimiter": (format_get("/").replace("GET", "GE(T"), 400),
    "CONNECT": ("CONNECT a:443 HTTP/1.1\r\nHost: a\r\n\r\n", 501),
    "no Host": (REQUEST_LINE + "\r\n", 400),
    "two Hosts": (HEADERS + "Host: a\r\n\r\n", 400),
    **{f"Host {host!r}": (format_get("/", host=host), 400)
       for host in ("", "a b", "a/b", "u@a", "a:x", "[::1", ".", "a:1:2", "a..", "a..:80",
                    "[a.test]", "[a.test]:80", "[127.0.0.1]", "[a:test]", "[]")},
    **{f"target {target}": (format_get(target), 400)
       for target in ("/%zz", "/%", "/a%2", "/%00", "/..", "/a/%2e%2e/%2E%2E/b", "/a#b", "*", "a",
                      "ftp://a/", "http://u@a/", "http:///a")},
    "headers over 64 KiB": (HEADERS + "A: " + "b" * 65_536 + "\r\n\r\n", 431),
    "too many headers": (HEADERS + "A: b\r\n" * 5000 + "\r\n", 431),
    "target over 64 KiB": (format_get("/" + "a" * 65_536), 414),
}


@pytest.fixture(scope="module")
def daemon(start_for_module):
    return start_for_module("[route /]\nrespond = served\n[route /hash]\napi = hash")


@pytest.mark.parametrize("name", MALFORMED)
def test_malformed_request_is_rejected_and_closes_the_connection(connection, name):
    text, status = MALFORMED[name]
    connection.send(format_get("/") + text + format_get("/"))
    assert connection.read_response().text == "served"
    response = connection.read_response()
    assert (response.status, response.headers["connection"]) == (status, "close")
    assert connection.read_until_close() == b""


@pytest.mark.parametrize("suffix", [
    "/ HTTP/1.1\r\nA : b\r\n\r\n", "/ HTTP/1.1\n", "/ HTTP/3.0\r\n\r\n", "/" + "a" * 65_536,
    "/ HTTP/1.1\r\nHost"], ids=range(5))
def test_rejection_of_a_head_request_has_no_body(connection, suffix):
    connection.send("HEAD " + suffix)
    connection.half_close()
    assert connection.read_response("HEAD").status >= 400
    assert connection.read_until_close() == b""


@pytest.mark.parametrize("text", ["GET /\r\n", "\x01\x02", "GET / HTTP/1.1\n", "SSH-2.0-x\r\n"])
def test_invalid_request_line_is_rejected_before_the_blank_line(connection, text):
    assert connection.send_request(text).status == 400


@pytest.mark.parametrize("text", [
    HEADERS, HEADERS + "Content-Length: 2\r\n\r\nx", CHUNKED + "1\r\na\r\n"])
def test_truncated_request_is_rejected(connection, text):
    connection.send(text)
    connection.half_close()
    assert connection.read_response().status == 400
