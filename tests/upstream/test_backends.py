"""Balancing, connecting, retries, pooling, health checks and DNS."""

import contextlib
import os
import re
import time

import pytest

from support.backend import Backend, Listener, wait_for_close, open_saturated_listener, reset
from support.daemon import run_reactord
from support.raw_http2 import RawHttp2, Kind
from support.ports import find_free_port
from support.processes import is_running
from support.response import Truncated
from support.waiting import wait_until

GET = "GET / HTTP/1.1\r\nHost: a\r\n\r\n"


@pytest.fixture
def backends():
    with Backend("a") as one, Backend("b") as other:
        yield one, other


@pytest.fixture
def listener():
    with Listener() as listening:
        yield listening


@pytest.fixture
def start_proxy(start):
    def started(*backends, keys=""):
        return start(f"[route /]\nproxy = {', '.join(map(str, backends))}\n{keys}\n"
                     "[route /metrics]\napi = metrics")
    return started


def get_backend_names(client, count):
    return "".join(client.get("/").json()["name"] for _ in range(count))


def create_pooled_connection(connection, listener, headers=""):
    connection.send(GET)
    peer = listener.accept()
    peer.read_request()
    peer.respond(headers=headers)
    assert connection.read_response().status == 200
    return peer


def test_unix_socket_backend(start_proxy, temp_directory):
    with Backend(path=temp_directory / "app.sock") as backend:
        assert get_backend_names(start_proxy(backend).client(), 1) == "app"


def test_burst_waits_for_full_unix_socket_backlog(start_proxy, temp_directory):
    with Listener(path=temp_directory / "app.sock", backlog=0) as listener:
        daemon = start_proxy(listener)
        connections = [daemon.connect() for _ in range(6)]
        for connection in connections:
            connection.send(GET)
        # so the others have been read
        assert daemon.connect().send_request("nonsense\r\n\r\n").status == 400
        for _ in connections:
            peer = listener.accept()
            peer.read_request()
            peer.respond(headers="Connection: close\r\n")
        assert [connection.read_response().status for connection in connections] == [200] * 6
    assert "has failed" not in daemon.log


def test_peer_failure_does_not_cancel_another_backlog_wait(start_proxy, temp_directory):
    with Listener(path=temp_directory / "app.sock", backlog=0) as listener:
        daemon = start_proxy(listener)
        failing, waiting = daemon.connect(), [daemon.connect() for _ in range(3)]
        failing.send(GET)
        broken = listener.accept()
        for connection in waiting:
            connection.send(GET)
        # so the others have been read
        assert daemon.connect().send_request("nonsense\r\n\r\n").status == 400
        broken.send("nonsense\r\n\r\n")
        assert failing.read_response().status == 502
        for _ in waiting:
            peer = listener.accept()
            peer.read_request()
            peer.respond(headers="Connection: close\r\n")
        assert [connection.read_response().status for connection in waiting] == [200] * 3


def test_full_unix_socket_backlog_hits_connect_timeout(start, temp_directory, backends):
    with Listener(path=temp_directory / "app.sock", backlog=0) as full:
        daemon = start(f"[route /]\nproxy = {full}\nconnect_timeout = 100ms\n"
                       f"[route /two]\nproxy = {full}, {backends[0]}\nconnect_timeout = 100ms\n"
                       "balance = first")
        daemon.connect(temp_directory / "app.sock")
        connections = [daemon.connect() for _ in range(3)]
        for connection in connections:
            connection.send(GET)
        assert [connection.read_response().status for connection in connections] == [504] * 3
        assert daemon.client().get("/two").status == 200


@pytest.mark.parametrize("host", ["127.0.0.1", "::1"])
def test_localhost_resolves_to_either_address_family(start_proxy, host):
    try:
        backend = Backend(host=host)
    except OSError:
        pytest.skip(f"{host} is not available")
    with backend:
        client = start_proxy(f"localhost:{backend.port}").client()
        assert [client.post("/", "x").status for _ in range(3)] == [200] * 3


def test_idle_backends_alternate_and_busy_backend_is_skipped(start_proxy, backends):
    daemon = start_proxy(*backends)
    assert get_backend_names(daemon.client(), 4) == "abab"
    path, _ = backends[0].add_handler(lambda peer, _: wait_for_close(peer))
    daemon.connect().send(GET.replace("/", path, 1))
    wait_until(lambda: backends[0].count(path))
    assert get_backend_names(daemon.client(), 4) == "bbbb"


def test_balance_first_uses_standby_only_after_failure(start_proxy, backends):
    client = start_proxy(*backends, keys="balance = first").client()
    assert get_backend_names(client, 3) == "aaa"
    backends[0].close()
    assert get_backend_names(client, 3) == "bbb"


def test_failed_backend_loses_no_request_and_is_then_skipped(start_proxy, backends):
    unreachable = f"127.0.0.1:{find_free_port()}"
    daemon = start_proxy(unreachable, backends[0])
    client = daemon.client()
    assert [client.post("/", "body").json()["size"] for _ in range(6)] == [4] * 6
    daemon.wait_for_log(f"backend {unreachable} has failed: Connection refused")
    failures = re.search(rf'backend_failures_total{{backend="{unreachable}"}} (\d+)',
                         client.get("/metrics").text)
    assert 1 <= int(failures[1]) < 3


def test_single_backend_is_used_as_soon_as_it_recovers(start_proxy):
    port = find_free_port()
    daemon = start_proxy(f"127.0.0.1:{port}")
    response = daemon.client().get("/a")
    assert response.status == 502 and str(port) not in response.text
    daemon.wait_for_log(rf"502 for GET /a .*backend 127.0.0.1:{port}: Connection refused")
    with Backend(port=port):
        assert get_backend_names(daemon.client(), 1) == "app"


def test_connect_timeout_is_504_or_fails_over(start_proxy, backends):
    with open_saturated_listener() as saturated:
        daemon = start_proxy(saturated, keys="connect_timeout = 50ms")
        assert daemon.client().get("/").status == 504
        daemon.wait_for_log("504 for GET / .*no connection within connect_timeout")
        client = start_proxy(saturated, backends[0], keys="connect_timeout = 200ms").client()
        assert client.post("/", "x").json()["name"] == "a"


@pytest.mark.parametrize("partial_response", ["", "HTTP/1.1 200 OK\r\n"])
def test_response_timeout_is_504(start_proxy, listener, partial_response):
    daemon = start_proxy(listener, keys="response_timeout = 200ms")
    connection = daemon.connect()
    connection.send(GET)
    peer = listener.accept()
    with contextlib.suppress(ConnectionError):
        peer.send(partial_response)
    assert connection.read_response().status == 504
    daemon.wait_for_log("504 for GET / .*no data within response_timeout")


def test_backend_that_does_not_read_the_body_is_504(start_proxy, listener):
    client = start_proxy(listener, keys="response_timeout = 200ms").client()
    assert client.put("/", bytes(40 << 20)).status == 504


def test_response_timeout_excludes_slow_upload_and_idle_event_stream(start_proxy, listener):
    daemon = start_proxy(listener, keys="response_timeout = 500ms")
    upload, events, plain = daemon.connect(), daemon.connect(), daemon.connect()
    upload.send("PUT / HTTP/1.1\r\nHost: a\r\nContent-Length: 1\r\n\r\n")
    peers = [listener.accept()]
    for connection, media_type in (events, "Text/Event-Stream; charset=utf-8"), (plain,
                                                                                 "text/plain"):
        connection.send(GET)
        peers.append(listener.accept())
        peers[-1].send(f"HTTP/1.1 200 OK\r\nContent-Type: {media_type}\r\n\r\n")
    with pytest.raises(Truncated):  # the last to start, so the others have waited longer
        plain.read_response()
    daemon.wait_for_log(f"truncated response for GET / .*backend {listener}: no data within")
    peers[0].respond("stored")
    assert upload.read_response().text == "stored"
    peers[1].send("data")
    assert next(events.read_response(stream=True).fragments) == b"data"


@pytest.mark.parametrize("end", [reset, lambda peer: peer.close()])
@pytest.mark.parametrize("method", ["GET", "DELETE"])
def test_idempotent_request_is_retried_on_stale_connection(start_proxy, listener, method, end):
    connection = start_proxy(listener).connect()
    stale = create_pooled_connection(connection, listener)
    connection.send(GET.replace("GET", method))
    stale.read_request()
    end(stale)
    fresh = listener.accept()
    assert fresh.read_request().method == method
    fresh.respond("second")
    assert connection.read_response().text == "second"


@pytest.mark.parametrize("method, body", [("POST", "x"), ("POST", ""), ("PATCH", ""), ("PUT", "x")])
def test_request_with_body_or_side_effects_is_not_retried(start_proxy, backends, method, body):
    client = start_proxy(*backends).client()
    for backend in backends:
        backend.add_handler(lambda peer, _: peer.close(), "/crash")
    for count in (1, 2):  # on a new connection, then on a pooled one
        assert client.request(method, "/crash", body=body).status == 502
        assert sum(backend.count("/crash") for backend in backends) == count
        get_backend_names(client, 2)


def test_request_that_crashes_backends_is_retried_once(start_proxy, backends):
    with Backend("c") as third:
        everyone = (*backends, third)
        for backend in everyone:
            backend.add_handler(lambda peer, _: peer.close(), "/crash")
        assert start_proxy(*everyone).client().get("/crash").status == 502
        assert [backend.count("/crash") for backend in everyone] == [1, 1, 0]


def test_pooled_connection_closed_by_backend_is_discarded(start_proxy, listener):
    connection = start_proxy(listener).connect()
    stale = create_pooled_connection(connection, listener)
    stale.half_close()
    assert stale.read_until_close() == b""
    connection.send("POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 0\r\n\r\n")
    assert listener.accept().read_request().method == "POST"


def test_idle_connections_are_closed_before_the_backend_would(start_proxy, listener):
    """They expire in this order although they became idle in the opposite one."""
    daemon = start_proxy(listener)
    hints = ["Keep-Alive: timeout=600\r\n", "Keep-Alive: max=9, timeout=1\r\n",
             "Connection: close\r\n"]
    connections, peers = [daemon.connect() for _ in hints], []
    for connection in connections:
        connection.send(GET)
        peers.append(listener.accept())
        peers[-1].read_request()
    for peer, hint in zip(peers, hints):
        peer.respond(headers=hint)
    began = time.monotonic()
    assert [peer.read_until_close() for peer in peers[1:]] == [b"", b""]
    connections[0].read_response()
    connections[0].send(GET)
    assert peers[0].read_request(), "a connection with a long limit was not pooled"
    peers[0].respond(headers=hints[0])
    assert peers[0].read_until_close() == b""
    assert time.monotonic() - began > 3


def test_health_checks_disable_and_restore_a_backend(start_proxy, backends):
    status = [200]
    backends[0].add_handler(lambda peer, _: peer.respond(status=status[0]), "/up?full")
    daemon = start_proxy(*backends, keys="health_check = /up?full\nhealth_interval = 20ms\n"
                         "proxy_header = Host: inside.test")
    status[0] = 503
    daemon.wait_for_log(f"backend {backends[0]} is unhealthy: the health check returned status 503")
    assert get_backend_names(daemon.client(), 4) == "bbbb"
    assert backends[0].requests[0].headers["host"] == "inside.test"
    status[0] = 204
    daemon.wait_for_log("is healthy again")
    client = daemon.client()
    wait_until(lambda: "a" in get_backend_names(client, 2))


def test_health_check_without_response_fails(start_proxy, listener):
    daemon = start_proxy(listener, keys="health_check = /\nhealth_interval = 10ms\n"
                         "connect_timeout = 50ms")
    daemon.wait_for_log("is unhealthy: .* within connect_timeout")


def test_neither_pool_nor_checks_keep_an_old_worker_alive(start, listener, backends):
    with open_saturated_listener() as saturated:
        daemon = start(f"""
            [server]
            drain_timeout = 1h
            [route /]
            proxy = {backends[0]}
            [route /checked]
            proxy = {listener}, {saturated}
            health_check = /
            connect_timeout = 1h
            """)
        with daemon.client() as client:
            get_backend_names(client, 1)
        listener.accept().read_request()
        [worker] = daemon.get_worker_pids()
        assert daemon.run_command("reload").returncode == 0
        wait_until(lambda: not is_running(worker))
        assert daemon.stop() == 0


def test_descriptor_exhaustion_is_not_a_backend_failure(start, listener):
    daemon = start(f"[route /]\nproxy = {listener}", wrapper=["prlimit", "--nofile=100"])
    frames = RawHttp2(daemon.connect())
    frames.send(*(frame for stream in range(1, 200, 2) for frame in frames.request(stream)))
    assert dict(frames.read_until(Kind.HEADERS)[-1].payload)[":status"] == "503"
    daemon.wait_for_log("503 for GET / .*Too many open files")
    assert "has failed" not in daemon.log
    listener.close()


def make_hosts_wrapper(hosts):
    """A wrapper whose mount namespace has no source of names but that file."""
    sources = hosts.with_name("nsswitch")
    sources.write_text("hosts: files\npasswd: files\ngroup: files\n")
    script = (f"mount --bind {hosts} /etc/hosts && mount --bind {sources} /etc/nsswitch.conf && "
              'exec "$@"')
    return ["unshare", "--mount", "sh", "-c", script, "sh"]


@pytest.mark.root
def test_slow_dns_lookup_delays_only_its_route_and_does_not_select_standby(start, temp_directory,
                                                                           backends):
    hosts = temp_directory / "hosts"
    os.mkfifo(hosts)  # opening it waits for a writer
    daemon = start(f"[route /]\nproxy = primary.test:{backends[0].port}, {backends[1]}\n"
                   f"balance = first\nconnect_timeout = 200ms\n[route /b]\nproxy = {backends[1]}",
                   wrapper=make_hosts_wrapper(hosts))
    client = daemon.client()
    assert (client.get("/").status, client.get("/b").status) == (504, 200)
    daemon.wait_for_log("no DNS response")
    hosts.write_text("")
    daemon.wait_for_log("cannot resolve backend primary.test")
    assert get_backend_names(client, 1) == "b"


@pytest.mark.root
def test_changed_dns_address_is_used(start, temp_directory):
    hosts, port = temp_directory / "hosts", find_free_port()
    hosts.write_text("")
    daemon = start(f"[route /]\nproxy = app.test:{port}", wrapper=make_hosts_wrapper(hosts))
    client = daemon.client()
    assert client.get("/").status == 502
    daemon.wait_for_log(f"502 for GET / .*backend app.test:{port}: Name or service not known")
    with Backend("a", host="127.0.0.3", port=port):
        hosts.write_text("127.0.0.2 app.test\n127.0.0.3 app.test\n")
        wait_until(lambda: client.get("/").status == 200)
        assert get_backend_names(client, 3) == "aaa"
    with Backend("b", host="127.0.0.4", port=port):
        hosts.write_text("127.0.0.4 app.test\n")
        wait_until(lambda: client.get("/").status == 200)
        assert get_backend_names(client, 3) == "bbb"


@pytest.mark.parametrize("keys, cause", [
    ("proxy = 3000", "not a host and a port"), ("proxy = app", "not a host and a port"),
    ("proxy = app:0", "not a host and a port"), ("proxy = ftp://app:21", "not a host and a port"),
    ("proxy = http://app:3000/v1", "has a path"), ("proxy = a:1 b:2", "put commas"),
    ("proxy = 10.0.0.256:80", "not an IP address"), ("proxy = ::1:80", "not a backend"),
    ("proxy = localhost:$port", "reactord itself"),
    ("proxy = a:1\nhealth_check = on", "a URL's path"),
    ("proxy = a:1\nbackend_name = b", "needs an https://"),
    ("proxy = a:1\nhealth_interval = 1s", "needs health_check"),
    ("respond = a\nstrip_prefix = on", "needs proxy")])
def test_config_error_names_its_cause(start, keys, cause):
    result = run_reactord("check", "--config", start(f"[route /]\n{keys}", launch=False).config)
    assert result.returncode == 1 and cause in result.stderr
