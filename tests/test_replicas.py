"""Three replicas behind HAProxy, configured with the examples in docs/scaling.md."""

import contextlib
import re
import secrets
import socket
import subprocess
import types
from pathlib import Path

import pytest

from support.certificates import get_localhost_certificate
from support.load import run_error_free_load
from support.ports import find_free_port
from support.raw_connection import RawConnection
from support.tls import make_client_context
from support.waiting import TIMEOUT_SECONDS, wait_until

PAGE = (Path(__file__).parents[1] / "docs/scaling.md").read_text()
GET = "GET /a.txt HTTP/1.1\r\nHost: a\r\n{}\r\n"


def read_example(language, replacements):
    text = re.search(rf"```{language}\n(.*?)```", PAGE, re.S)[1]
    for old, new in replacements.items():
        assert old in text
        text = text.replace(old, new)
    return text


@contextlib.contextmanager
def run_haproxy(replicas, directory):
    port = find_free_port()
    replacements = {"bind :443": f"bind 127.0.0.1:{port}", "inter 1s": "inter 50ms",
                    "mode tcp": "mode tcp\n    timeout check 20s",
                    "defaults": f"global\n    nbthread 1\n    maxconn 200\n"
                    f"    stats socket {directory}/haproxy.sock\ndefaults"}
    for number, replica in enumerate(replicas):
        replacements[f"10.0.0.1{number + 1}:8443"] = (
            f"127.0.0.1:{replica.port} port {replica.ports['health']}")
    (directory / "haproxy.cfg").write_text(read_example("haproxy", replacements))
    with subprocess.Popen(["haproxy", "-db", "-f", directory / "haproxy.cfg"]) as haproxy:
        try:
            yield port
        finally:
            haproxy.kill()


@pytest.fixture
def site(start, temp_directory):
    ini = read_example("ini", {"10.0.0.1": "127.0.0.1", ":8443": "127.0.0.1:$port", "3s": "1s",
                               ":8080": "127.0.0.1:$port_health"})
    files = {"www/a.txt": "hello", "tickets.key": secrets.token_hex(32),
             "fullchain.pem": get_localhost_certificate().cert.read_text(),
             "privkey.pem": get_localhost_certificate().key.read_text()}
    replicas = [start(ini, files) for _ in range(3)]

    def are_replicas_up():
        with contextlib.suppress(OSError), RawConnection(
                temp_directory / "haproxy.sock") as connection:
            connection.send("show stat\n")
            return len(re.findall(rb"^site,(?!BACKEND).*,UP,.*,L7OK,",
                                  connection.read_until_close(), re.M)) == 3
    with run_haproxy(replicas, temp_directory) as port:
        wait_until(are_replicas_up)
        yield types.SimpleNamespace(port=port, replicas=replicas, are_replicas_up=are_replicas_up)
    for replica in replicas:  # so that their stop_delay periods overlap
        replica.process.terminate()
    for replica in replicas:
        replica.wait()


def test_rolling_restart_under_load_loses_no_request(site):
    def wait_for_requests(replica):
        wait_until(lambda: replica.stdout.count("/a.txt") > 20)
    url = f"https://127.0.0.1:{site.port}/a.txt"
    with run_error_free_load(url, "-c6"), run_error_free_load(url, "-c3", "-HConnection: close"):
        for replica in site.replicas:
            wait_for_requests(replica)
            assert replica.stop() == 0
            replica.check_log()
            replica.launch()
            wait_until(site.are_replicas_up)
            wait_for_requests(replica)


def test_session_tickets_etags_and_client_address_work_on_every_replica(site):
    context, session, headers = make_client_context(), None, ""
    with contextlib.ExitStack() as stack:
        for status in 200, 304, 304:  # open connections select the next replica
            tcp_socket = socket.create_connection(("127.0.0.1", site.port), TIMEOUT_SECONDS,
                                                  ("127.0.0.9", 0))
            connection = stack.enter_context(RawConnection(context.wrap_socket(
                tcp_socket, server_hostname="localhost", session=session)))
            response = connection.send_request(GET.format(headers))
            assert (response.status, connection.socket.session_reused) == (status,
                                                                           session is not None)
            session = session or connection.socket.session
            headers = f"If-None-Match: {response.headers['etag']}\r\n"
    for replica in site.replicas:
        wait_until(lambda: re.search(r"^127\.0\.0\.9 .*/a\.txt", replica.stdout, re.M))
