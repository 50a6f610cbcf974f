"""`proxy = 127.0.0.1:PORT`, and nothing else, in front of a real Node app."""

import os
import subprocess
from pathlib import Path

import pytest

from support.load import run_error_free_load
from support.ports import find_free_port, is_listening
from support.waiting import TIMEOUT_SECONDS, wait_until

HERE = Path(__file__).parent
NODE_ENVIRONMENT = os.environ | {"NODE_PATH": "/usr/share/nodejs"}


@pytest.fixture(scope="module")
def daemon(start_for_module):
    port = find_free_port()
    with subprocess.Popen(["node", HERE / "app.js", str(port)], env=NODE_ENVIRONMENT) as node:
        try:
            wait_until(lambda: is_listening(port))
            yield start_for_module(f"[route /]\nproxy = 127.0.0.1:{port}")
        finally:
            node.kill()


def test_bodies_and_cookies(client):
    response = client.post("/", "hello" * 9000)
    assert response.text == "hello" * 9000
    assert response.headers.all("set-cookie") == ["a=1", "b=2"]


def test_websocket(daemon):
    partial_response = subprocess.check_output(["node", HERE / "chat.js",
                                                f"ws://127.0.0.1:{daemon.port}/"],
                                               env=NODE_ENVIRONMENT, timeout=TIMEOUT_SECONDS)
    assert partial_response == b"welcome 5 4001\n"


def test_client_disconnect_closes_backend_event_stream(daemon, client, protocol):
    before = int(client.get("/aborted").text)
    with daemon.client(protocol) as listener:
        assert next(listener.get("/events", stream=True).fragments) == b"data: first\n\n"
    wait_until(lambda: int(client.get("/aborted").text) == before + 1)


def test_early_rejection_reaches_curl_during_upload(daemon):
    command = ["curl", "-s", "-w", " %{http_code}", "-T", "-", daemon.url("/private")]
    result = subprocess.run(command, input=bytes(30 << 20), capture_output=True,
                            timeout=TIMEOUT_SECONDS)
    assert result.stdout == b"log in 401"


def test_client_half_close_does_not_abort_node_request(connection):
    connection.send("GET /slow HTTP/1.1\r\nHost: a\r\n\r\n")
    connection.half_close()
    assert connection.read_response().text == "at last"


def test_reloads_under_load_lose_no_request(daemon):
    with run_error_free_load(daemon.url()):
        for _ in range(3):
            logged = len(daemon.stdout)
            wait_until(lambda: len(daemon.stdout) > logged + 20000)
            assert daemon.run_command("reload").returncode == 0
