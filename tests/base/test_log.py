"""The error log."""

import fcntl
import os
import re
import signal
import socket
import subprocess

from support.paths import BINARY
from support.waiting import TIMEOUT_SECONDS, wait_until

ONE_CONNECTION = """
    [server]
    max_connections = 1
    [listen main]
    address = 127.0.0.1:$port
    [route /]
    respond = ok
    [tcp echo]
    address = 127.0.0.1:$port_echo
    service = echo
"""


def is_echoing(connection):
    connection.send("x")
    return connection.read(1) == b"x"


def fill_connection_limit(daemon):
    """Uses raw TCP, because an idle HTTP connection would be shed."""
    echo_connection = daemon.connect(daemon.ports["echo"])
    assert is_echoing(echo_connection)
    return echo_connection


def assert_rejected(daemon, count):
    for _ in range(count):
        with daemon.connect() as connection:
            assert connection.send_request("GET / HTTP/1.1\r\nHost: a\r\n\r\n").status == 503


def test_repeated_messages_are_rate_limited_and_counted(start):
    daemon = start(ONE_CONNECTION)
    fill_connection_limit(daemon)
    assert_rejected(daemon, 500)
    daemon.stop()
    cause = f"rejected a connection from 127.0.0.1 on 127.0.0.1:{daemon.port}"
    written = daemon.log.count(f"warning: {cause}")
    suppressed = re.findall(rf"warning: suppressed (\d+) more like: {cause}", daemon.log)
    assert 20 <= written <= 60
    assert written + sum(map(int, suppressed)) == 500


def test_full_pipe_blocks_no_request_reload_or_stop(start):
    reader, writer = os.pipe()
    os.write(writer, bytes(fcntl.fcntl(writer, fcntl.F_GETPIPE_SZ)))
    daemon = start(ONE_CONNECTION, stderr=writer, ready=False)
    wait_until(lambda: daemon.run_command("status").returncode == 0)
    assert daemon.run_command("reload").returncode == 0
    echo_connection = fill_connection_limit(daemon)
    assert_rejected(daemon, 30)
    assert is_echoing(echo_connection)
    assert daemon.stop() == 0
    os.close(reader)
    os.close(writer)


def test_level_prefix_is_written_only_to_the_journal(start):
    reader, writer = socket.socketpair()
    status = os.fstat(writer.fileno())
    env = {"JOURNAL_STREAM": f"{status.st_dev}:{status.st_ino}"}
    reader.settimeout(TIMEOUT_SECONDS)
    with reader, writer, reader.makefile() as journal:
        daemon = start(ONE_CONNECTION, stderr=writer, env=env, ready=False)
        assert journal.readline().startswith("<6>ready")
        fill_connection_limit(daemon)
        assert_rejected(daemon, 1)
        assert journal.readline().startswith("<4>rejected a connection")
        daemon.config.write_text("nonsense")
        daemon.signal(signal.SIGHUP)
        assert journal.readline().startswith("<3>reload failed")
    assert re.match(r"\d{4}-\d\d-\d\dT[\d:]{8}Z reactord\[\d+\]: ready",
                    start(ONE_CONNECTION, env=env).log)


def test_control_characters_are_escaped(start, temp_directory):
    directory = temp_directory / "a\n<3>b\x1b[2J\u009bé"
    directory.mkdir()
    daemon = start("[route /]\nrespond = hi", launch=False)
    config = directory / "reactord.ini"
    config.write_text(daemon.config.read_text().replace("respond = hi", "files = missing"))
    errors = subprocess.run([BINARY, "--config", config], capture_output=True, text=True,
                            timeout=60).stderr
    assert r"a\x0a<3>b\x1b[2J\xc2\x9bé" in errors and errors.count("\n") == 1
