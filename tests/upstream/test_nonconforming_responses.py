"""Nonconforming responses are normalized unless their framing is ambiguous."""

import pytest

from support.backend import Backend, wait_for_close
from support.metrics import scrape_metrics
from support.response import Truncated
from support.sockets import wait_until_read
from support.waiting import wait_until

STATUS = "HTTP/1.1 200 OK\r\n"
HEAD = STATUS + "A: b c\r\n"
SIZED = "Content-Length: 2\r\n\r\nhi"
CODING = "Transfer-Encoding: chunked\r\n"
CHUNKS = "\r\n2\r\nhi\r\n0\r\n\r\n"
CHUNKED = HEAD + CODING + "\r\n"

# Each has the header "A: b c" and the body "hi".
ACCEPTED = {
    "LF": (HEAD + SIZED).replace("\r", ""),
    "LF after one header": STATUS + "A: b c\n" + SIZED,
    "LF for the empty line": HEAD + "Content-Length: 2\r\n\nhi",
    "CR CR LF": STATUS + "A: b c\r\r\n" + SIZED,
    "LF in an interim response": "HTTP/1.1 100 Continue\n\n" + HEAD + SIZED,
    "empty lines first": "\r\n\n" + HEAD + SIZED,
    **{f"status line {line!r}": line + "A: b c\r\n" + SIZED
       for line in ["HTTP/1.1  200  OK\r\n", "HTTP/1.1\t200\tOK\r\n", "HTTP/1.1 200\n",
                    "HTTP/1.1      200 OK\r\n", "HTTP/1.2 200 OK\r\n", "HTTP/1.1 200.1 OK\r\n"]},
    "obs-fold": STATUS + "A: b \r\n\t c\r\n" + SIZED,
    "obs-fold before the value": STATUS + "A:\r\n b\r\n c\r\n" + SIZED,
    "obs-fold that resembles a header": HEAD + "B: x\r\n Content-Length: 1\r\n" + SIZED,
    "whitespace-only line": HEAD + " \r\n" + SIZED,
    "space before a colon": STATUS + "A \t: b c\r\nContent-Length : 2\r\n\r\nhi",
    "control character in a value": STATUS + "A: b\1c\r\n" + SIZED,
    "NUL in a value": STATUS + "A: b\0c\r\n" + SIZED,
    **{f"invalid line {line!r}": HEAD + line + "\r\n" + SIZED
       for line in ["Bad Name: x", "Bad(Name): x", ": x", "no colon"]},
    "equal lengths": HEAD + "Content-Length: 02\r\n" + SIZED,
    "list of equal lengths": HEAD + "Content-Length: 2, 2\r\n\r\nhi",
    "length before chunked": HEAD + "Content-Length: 1\r\n" + CODING + CHUNKS,
    "length after chunked": HEAD + CODING + "Content-Length: 99\r\n" + CHUNKS,
    "invalid length with chunked": HEAD + CODING + "Content-Length: -1\r\n" + CHUNKS,
    "identity coding": HEAD + "Transfer-Encoding: identity\r\n" + SIZED,
    "empty coding": HEAD + "Transfer-Encoding:\r\n" + SIZED,
    "chunked in HTTP/1.0": HEAD.replace("1.1", "1.0") + "Connection: keep-alive\r\n" + CODING
                           + CHUNKS,
    "LF in chunk framing": CHUNKED + "2\nhi\n0\n\n",
    "LF after chunk data": CHUNKED + "2\r\nhi\n0\r\n\r\n",
    "padded chunk size": CHUNKED + "2 \t\r\nhi\r\n0 \r\n\r\n",
    "folded trailer": CHUNKED + "2\r\nhi\r\n0\r\nB: c\r\n d: e\r\n\r\n",
    "trailer without a colon": CHUNKED + "2\r\nhi\r\n0\r\nB\r\n\r\n",
}

AMBIGUOUS_HEADERS = [
    *(HEAD + f"Content-Length: {value}\r\n\r\nhi"
      for value in ["2, 3", "2,", "", "-2", "+2", "0x2", "1 2", "1\r\n 2", "\v2", 2**63, 2**64]),
    *(HEAD + f"Transfer-Encoding: {value}\r\n" + CHUNKS
      for value in ["gzip, chunked", "chunked, identity", "chunked, chunked", "\vchunked"]),
    HEAD + "Content-Length: 1\n" + SIZED,
    HEAD + "Content-Length 2\r\n\r\nhi",
    HEAD + "Transfer-Encoding\v: chunked\r\n" + SIZED,
    HEAD + "B: c\r" + SIZED,
    STATUS + " " + SIZED,
    "HTTP/1.1 200 OK\r" + SIZED,
    "HTTP/1.0 200 OK\r\nContent-Length: 12\r\n" + CODING + CHUNKS,
    "HTTP/1.1 20\n\n", "HTTP/1.1 2x0\n\n", "HTTP/1.\n\n", "220 smtp.test ready\r\n",
]


@pytest.fixture(scope="module")
def daemon(backend, start_for_module):
    return start_for_module(f"[route /]\nproxy = {backend}")


def script_response(backend, text):
    return backend.add_handler(lambda peer, _: peer.send(text))[0]


def assert_normalized(client, backend, fragments):
    def send_fragments(peer, _):
        for fragment in fragments[:-1]:
            peer.send(fragment)
            wait_until_read(peer.socket)
        peer.send(fragments[-1])
        return peer.number
    path, get_connection_number = backend.add_handler(send_fragments)
    response = client.get(path)
    assert (response.status, response.headers["a"], response.text) == (200, "b c", "hi")
    assert {name for name, _ in response.headers.pairs} <= {
        "a", "b", "content-length", "date", "server", "transfer-encoding"}
    assert client.get("/").json()["connection"] != get_connection_number()


@pytest.mark.parametrize("name", ACCEPTED)
def test_response_is_normalized_and_its_connection_is_not_reused(client, backend, name):
    assert_normalized(client, backend, [ACCEPTED[name]])


@pytest.mark.parametrize("name", ["LF", "empty lines first", "obs-fold", "padded chunk size"])
def test_response_may_arrive_one_byte_at_a_time(daemon, backend, name):
    with daemon.client() as client:
        assert_normalized(client, backend, list(ACCEPTED[name]))


def test_conforming_extensions_and_trailers_keep_the_connection(client, backend):
    text = CHUNKED + '2 ;a=b;c="d"\r\nhi\r\n0\r\nB: c d\r\n\r\n'
    path, get_connection_number = backend.add_handler(lambda peer,
                                                      _: peer.send(text) or peer.number)
    assert client.get(path).text == "hi"
    assert client.get("/").json()["connection"] == get_connection_number()


def test_body_is_not_normalized(client, backend):
    body = "\r\n\r\n a\n\n"
    text = f"HTTP/1.1 200 OK\nContent-Length: {len(body)}\n\n{body}"
    assert client.get(script_response(backend, text)).text == body


@pytest.mark.parametrize("text", AMBIGUOUS_HEADERS, ids=lambda text: repr(text.replace(HEAD, "")))
def test_ambiguous_headers_are_502(connection, backend, text):
    path, wait_for_script = backend.add_handler(lambda peer,
                                                _: peer.send(text) or wait_for_close(peer))
    assert connection.send_request(f"GET {path} HTTP/1.1\r\nHost: a\r\n\r\n").status == 502
    wait_for_script()


@pytest.mark.parametrize("chunks", [
    "1\r\nhi\r\n", "2\r\nhi \r\n", "1\r\nha\r\n", "2\r\nhi;x\r\n", "0 2\r\nhi\r\n", "2\rhi\r\n",
    " \r\n", "\n", ";x\r\n", "2;x\ry\r\nhi\r\n", "10000000000000002\r\nhi\r\n"], ids=repr)
def test_ambiguous_chunk_framing_aborts_the_response(daemon, backend, chunks):
    with daemon.client() as client, pytest.raises(Truncated):
        client.get(script_response(backend, CHUNKED + chunks + "0\r\n\r\n"))


def test_any_status_is_forwarded_logged_and_counted(start, protocol):
    statuses = [299, 599, 600, 742, 999]
    with Backend("primary") as primary, Backend("standby") as standby:
        daemon = start(f"""
            [server]
            access_log = access.log
            access_log_format = json
            [route /]
            proxy = {primary}, {standby}
            balance = first
            [route /metrics]
            api = metrics
            """)
        client = daemon.client(protocol)
        for status in statuses:
            response = client.get(script_response(primary, f"HTTP/1.1 {status} X\r\n" + SIZED))
            assert (response.status, response.text) == (status, "hi")
            assert client.get("/").json()["name"] == "primary"
        wait_until(lambda: scrape_metrics(daemon).sum("requests_total", class_="5xx") == 4)
        wait_until(lambda: '"status":999' in (daemon.dir / "access.log").read_text())
