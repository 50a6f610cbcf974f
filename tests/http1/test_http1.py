"""Valid HTTP/1.0 and HTTP/1.1 requests."""

import hashlib
import http.client
import re
import subprocess

import pytest
from hypothesis import given, strategies

from support.sockets import wait_until_read

ABC = hashlib.sha256(b"abc").hexdigest()
GET = "GET /one HTTP/1.1\r\nHost: a\r\n\r\n"
POST = "POST /hash HTTP/1.1\r\nHost: a\r\n"
CHUNKED = POST + "Transfer-Encoding: chunked\r\n\r\n"


@pytest.fixture(scope="module")
def daemon(start_for_module):
    return start_for_module("""
        [route /one]
        respond = one
        [route /two]
        respond = two
        [route /hash]
        api = hash
        [route /small]
        api = hash
        max_body = 1k
        [route /health]
        api = health
        [route /moved]
        redirect = /new
        keep_path = on
    """)


def test_connection_serves_multiple_requests(connection):
    for _ in range(3):
        response = connection.send_request(GET)
        assert (response.status, response.text) == (200, "one")
        assert "connection" not in response.headers
        assert re.fullmatch(r"\w{3}, \d\d \w{3} \d{4} \d\d:\d\d:\d\d GMT", response.headers["date"])


def test_pipelined_responses_stay_in_order_around_pool_jobs(connection):
    body = b"x" * 300_000
    connection.send(f"{GET}{POST}Content-Length: {len(body)}\r\n\r\n".encode() + body
                    + GET.replace("one", "two").encode() * 500)
    assert connection.read_response().text == "one"
    assert hashlib.sha256(body).hexdigest() in connection.read_response().text
    assert [connection.read_response().text for _ in range(500)] == ["two"] * 500


@pytest.mark.parametrize("request_text", [
    "GET /one HTTP/1.0\r\n\r\n",
    "GET /one HTTP/1.1\r\nHost: a\r\nConnection: close\r\n\r\n",
    "GET /one HTTP/1.1\r\nHost: a\r\nConnection: TE,\tCLOSE\r\n\r\n",
    "GET /one HTTP/1.1\r\nHost: a\r\nConnection: keep-alive\r\nConnection: close\r\n\r\n",
])
def test_nothing_is_served_after_connection_close(connection, request_text):
    response = connection.send_request(request_text + GET)
    assert (response.text, response.headers["connection"]) == ("one", "close")
    assert connection.read_until_close() == b""


def test_http10_keep_alive_is_opt_in(connection):
    for _ in range(2):
        response = connection.send_request("GET /one HTTP/1.0\r\nConnection: Keep-Alive\r\n\r\n")
        assert response.headers["connection"] == "keep-alive"


def test_head_has_content_length_and_no_body(connection):
    connection.send(GET.replace("GET", "HEAD") + GET.replace("GET /one", "HEAD /missing") + GET)
    assert connection.read_response("HEAD").headers["content-length"] == "3"
    assert connection.read_response("HEAD").status == 404
    assert connection.read_response().text == "one"


def test_options_asterisk(connection):
    response = connection.send_request("OPTIONS * HTTP/1.1\r\nHost: a\r\n\r\n")
    assert response.status == 204 and "GET" in response.headers["allow"]


@pytest.mark.parametrize("target", ["http://a/one", "HTTP://A:80/one?x", "http://[::1]/one"])
def test_absolute_form(connection, target):
    assert connection.send_request(f"GET {target} HTTP/1.1\r\nHost: other\r\n\r\n").text == "one"


@pytest.mark.parametrize("body", [
    "3\r\nabc\r\n0\r\n\r\n",
    "1\r\na\r\n2\r\nbc\r\n000\r\n\r\n",
    '003;name=value;other="quoted"\r\nabc\r\n0;last\r\n\r\n',
    "3\r\nabc\r\n0\r\nChecksum: 1\r\nHost: ignored\r\nConnection: close\r\n\r\n",
])
def test_chunked_bodies(connection, body):
    assert ABC in connection.send_request(CHUNKED + body + GET).text
    assert connection.read_response().text == "one"


@pytest.mark.parametrize("upgrade", ["", "Connection: upgrade\r\nUpgrade: h2c\r\n"])
@pytest.mark.parametrize("whitespace", [" ", "\t", " \t "])
@pytest.mark.parametrize("framing", [
    "Content-Length:_3_\r\n\r\nabc",
    "Transfer-Encoding:_chunked_\r\n\r\n3_;_a_=_b_;c\r\nabc\r\n0_;d\r\nT:_1_\r\n\r\n"])
def test_optional_whitespace_does_not_change_body_framing(connection, framing, whitespace, upgrade):
    assert ABC in connection.send_request(POST + upgrade + framing.replace("_", whitespace)
                                          + GET).text
    assert connection.read_response().text == "one"


def test_chunk_data_may_resemble_framing(connection):
    data = " \n:\r\r\n0\r\n\r\n\t"
    response = connection.send_request(f"{CHUNKED}{len(data):x}\r\n{data}\r\n0\r\n\r\n")
    assert hashlib.sha256(data.encode()).hexdigest() in response.text


def test_one_byte_chunks_are_within_the_framing_overhead_limit(connection):
    assert '"bytes":50000' in connection.send_request(CHUNKED + "1\r\nx\r\n" * 50_000
                                                      + "0\r\n\r\n").text


def test_100_continue_precedes_the_body(connection):
    assert connection.send_request(
        POST + "Expect: 100-Continue\r\nContent-Length: 3\r\n\r\n").status == 100
    assert ABC in connection.send_request("abc").text
    assert connection.send_request(GET).text == "one"


@pytest.mark.parametrize("target, status", [("/missing", 404), ("/health", 405), ("/small", 413)])
def test_error_response_replaces_100_continue(connection, target, status):
    response = connection.send_request(
        f"PUT {target} HTTP/1.1\r\nHost: a\r\nExpect: 100-continue\r\n"
        "Content-Length: 2000\r\n\r\n")
    assert (response.status, response.headers["connection"]) == (status, "close")
    assert connection.read_until_close() == b""


def test_http10_client_gets_no_100_continue(connection):
    request = "POST /hash HTTP/1.0\r\nExpect: 100-continue\r\nContent-Length: 3\r\n\r\nabc"
    assert connection.send_request(request).status == 200


def test_unknown_expectation_returns_417(connection):
    assert connection.send_request(POST
                                   + "Expect: magic\r\nContent-Length: 3\r\n\r\nabc").status == 417


@pytest.mark.parametrize("framing", [
    "Content-Length: 3\r\n\r\nabc", "Transfer-Encoding: chunked\r\n\r\n3\r\nabc\r\n0\r\n\r\n"])
def test_declined_upgrade_preserves_the_body_and_the_connection(connection, framing):
    upgrade = "Connection: Upgrade, HTTP2-Settings\r\nUpgrade: h2c\r\nHTTP2-Settings: AAMAAABk\r\n"
    connection.send(POST + upgrade + framing + GET[:-2] + upgrade + "\r\n" + GET)
    assert ABC in connection.read_response().text
    assert [connection.read_response().text, connection.read_response().text] == ["one", "one"]


@pytest.mark.parametrize("target", ["/one", "/missing", "/health"])
def test_discarded_body_is_never_parsed_as_a_request(connection, target):
    smuggled_request = GET.replace("one", "hash")
    connection.send_request(
        f"POST {target} HTTP/1.1\r\nHost: a\r\nContent-Length: {len(smuggled_request)}\r\n\r\n")
    assert connection.send_request(smuggled_request + GET.replace("one", "two")).text == "two"


def test_early_response_reaches_a_client_that_reads_only_after_sending(daemon):
    connection = http.client.HTTPConnection("127.0.0.1", daemon.port)
    connection.request("POST", "/small", b"x" * 20_000_000)
    assert connection.getresponse().status == 413
    connection.close()


def test_half_closed_client_gets_every_response(connection):
    body = b"y" * 3_000_000
    connection.send(f"{GET}{POST}Content-Length: {len(body)}\r\n\r\n".encode() + body
                    + GET.encode())
    connection.half_close()
    assert connection.read_response().text == "one"
    assert hashlib.sha256(body).hexdigest() in connection.read_response().text
    assert connection.read_response().text == "one"
    assert connection.read_until_close() == b""


def test_blank_lines_between_requests_are_ignored(connection):
    connection.send("\r\n" + POST + "Content-Length: 3\r\n\r\nabc\r\n\r\n" + GET)
    assert [connection.read_response().status, connection.read_response().status] == [200, 200]


@pytest.mark.parametrize("headers", [
    "Cookie: " + "c" * 32_768 + "\r\n",
    "".join(f"X-{number}: value\r\n" for number in range(2500)),
    "Empty:\r\nBlank: \t\r\nTight:x\r\nHigh: \xe9\r\n",
], ids=["one large", "many", "unusual values"])
def test_large_and_unusual_headers_are_accepted(connection, headers):
    assert connection.send_request(GET[:-2] + headers + "\r\n").text == "one"


def test_curl_uploads_with_continue_and_chunks(daemon):
    body = b"z" * 2_000_000
    output = subprocess.run(["curl", "-sSf", "--noproxy", "*", "-T", "-", daemon.url("/hash")],
                            input=body, capture_output=True, check=True).stdout
    assert hashlib.sha256(body).hexdigest().encode() in output


REQUEST_SEQUENCES = [
    POST + "Content-Length: 1\t\r\n\r\nx" + CHUNKED + "1 \t;e\r\na\r\n1 1\r\n",
    GET + POST + "Content-Length: 3\r\n\r\nabc\r\n"
    + CHUNKED + "1;e\r\na\r\n0\r\nT: 1\r\n\r\n" + GET,
    "POST /one HTTP/1.1\r\nHost: a\r\nContent-Length: 5\r\n\r\nhello" + GET,
    "POST /one HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n1\r\na\r\n0\r\n\r\n" + GET,
    GET + "GET /one HTTP/1.1\r\nHost: a\r\n folded\r\n\r\n" + GET,
    GET + "GET /one HTTP/1.1\r\nHost: a\nX: y\r\n\r\n" + GET,
    GET + CHUNKED + "3\r\nabc\n0\r\n\r\n" + GET,
]


def get_raw_responses(daemon, fragments):
    with daemon.connect() as connection:
        for fragment in fragments:
            connection.send(fragment)
            wait_until_read(connection.socket)
        connection.half_close()
        return re.sub(rb"Date: [^\r]*", b"", connection.read_until_close())


@given(strategies.sampled_from(REQUEST_SEQUENCES), strategies.data())
def test_responses_are_independent_of_fragmentation(daemon, text, data):
    offsets = sorted(data.draw(strategies.sets(strategies.integers(1, len(text) - 1), max_size=6)))
    fragments = [text[start:end] for start, end in zip([0] + offsets, offsets + [None])]
    assert get_raw_responses(daemon, fragments) == get_raw_responses(daemon, [text])


@pytest.mark.parametrize("text", REQUEST_SEQUENCES, ids=range(len(REQUEST_SEQUENCES)))
def test_single_byte_fragments_give_the_same_responses(daemon, text):
    assert get_raw_responses(daemon, text) == get_raw_responses(daemon, [text])


@pytest.mark.parametrize("split", range(1, 26, 3))
def test_target_may_contain_raw_utf8(connection, split):
    request = "GET /moved/é?q=日本 HTTP/1.1\r\nHost: a\r\n\r\n".encode()
    connection.send(request[:split])
    wait_until_read(connection.socket)
    location = connection.send_request(request[split:]).headers["location"]
    assert location.encode("latin-1").decode() == "/new/%C3%A9?q=日本"


@pytest.mark.parametrize("line", ["GÉT / HTTP/1.1", "GET é/ HTTP/1.1", "GET http://é/ HTTP/1.1",
                                  "CONNECT é:1 HTTP/1.1", "GET / éHTTP/1.1", "GET / HTTP/1.1é"])
def test_raw_utf8_elsewhere_in_the_request_line_is_rejected(connection, line):
    assert connection.send_request(f"{line}\r\nHost: a\r\n\r\n".encode()).status in (400, 505)
    assert connection.read_until_close() == b""
