"""`https://` backends."""

import ssl

import pytest

from support.backend import Backend, Listener, get_received_headers
from support.certificates import Authority, get_root_ca, get_localhost_certificate
from support.daemon import run_reactord
from support.proxy_protocol import make_v1_header
from support.response import Truncated
from support.waiting import wait_until


def make_server_context(certificate, names=None):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate.cert, certificate.key)
    context.sni_callback = lambda _, name, __: None if names is None else names.append(name)
    return context


@pytest.fixture
def start_proxy(start):
    def started(backend, keys=None, **options):
        keys = f"backend_ca = {get_root_ca().cert}" if keys is None else keys
        return start(f"[route /]\nproxy = https://{backend}\n{keys}", **options)
    return started


def test_bodies_are_forwarded_and_connection_is_reused(start_proxy, protocol):
    names, body = [], bytes(range(256)) * 12000
    with Backend(tls=make_server_context(get_localhost_certificate(), names)) as backend:
        client = start_proxy(f"localhost:{backend.port}").client(protocol)
        assert client.put("/", body).json()["size"] == len(body)
        assert client.get(backend.add_handler(lambda peer, _: peer.respond(body))[0]).body == body
        assert get_received_headers(client.get("/", {"Host": "shop.test"}))["host"] == "shop.test"
    assert names == ["localhost"]


@pytest.mark.parametrize("issue, trusted, cause", [
    (get_localhost_certificate, False, "unable to get local issuer"),
    (lambda: get_root_ca().issue("other.test"), True, "IP address mismatch"),
    (lambda: get_root_ca().issue("127.0.0.1", days=(-9, -1)), True, "certificate has expired")])
def test_unverified_backend_receives_no_request(start_proxy, issue, trusted, cause):
    with Backend(tls=make_server_context(issue())) as backend:
        daemon = start_proxy(backend, None if trusted else "")
        assert daemon.client().post("/", "secret").status == 502
        daemon.wait_for_log(f"502 for POST / .*{cause}")
        assert not backend.requests


def test_system_ca_bundle_is_the_default(start_proxy):
    with Backend(tls=make_server_context(get_localhost_certificate())) as backend:
        daemon = start_proxy(backend, "", env={"SSL_CERT_FILE": str(get_root_ca().cert)})
        assert daemon.client().get("/").status == 200


def test_backend_name_and_a_changed_backend_ca(start_proxy):
    own = Authority("private")
    with Backend(tls=make_server_context(own.issue("app.test"))) as backend:
        daemon = start_proxy(backend, "backend_ca = ca.pem\nbackend_name = app.test",
                             files={"ca.pem": get_root_ca().cert.read_text()})
        client = daemon.client()
        assert client.get("/").status == 502
        daemon.write({"ca.pem": own.cert.read_text()})
        wait_until(lambda: client.get("/").status == 200)


def test_trailing_dot_is_ignored_in_sni_and_verification(start_proxy):
    names = []
    with Backend(tls=make_server_context(get_root_ca().issue("app.test"), names)) as backend:
        daemon = start_proxy(backend,
                             f"backend_ca = {get_root_ca().cert}\nbackend_name = app.test.")
        assert daemon.client().get("/").status == 200
    assert names == ["app.test"]


def test_check_reads_backend_ca(start_proxy):
    daemon = start_proxy("a.test", "backend_ca = ca.pem", files={"ca.pem": "no"}, launch=False)
    result = run_reactord("check", "--config", daemon.config)
    assert result.returncode == 1 and "ca.pem" in result.stderr


def test_close_delimited_body_requires_close_notify(start_proxy):
    def script_close(is_graceful):
        def action(peer, _):
            peer.send("HTTP/1.1 200 OK\r\n\r\nall")
            (peer.socket.unwrap() if is_graceful else peer.socket).close()
        return backend.add_handler(action)[0]
    with Backend(tls=make_server_context(get_localhost_certificate())) as backend:
        client = start_proxy(backend).client()
        assert client.get(script_close(True)).text == "all"
        with pytest.raises(Truncated):
            client.get(script_close(False))


def test_proxy_header_precedes_handshake_under_connect_timeout(start_proxy):
    with Listener() as listener:
        daemon = start_proxy(listener, "send_proxy_protocol = v1\nconnect_timeout = 500ms")
        connection = daemon.connect()
        connection.send("GET / HTTP/1.1\r\nHost: a\r\n\r\n")
        header = make_v1_header("127.0.0.1", "127.0.0.1",
                                (connection.socket.getsockname()[1], daemon.port))
        assert listener.accept().read(len(header) + 1) == header + b"\x16"
        assert connection.read_response().status == 504
