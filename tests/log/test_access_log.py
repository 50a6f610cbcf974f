"""The content of the access log, and the atomicity of its lines."""

import concurrent.futures
import contextlib
import json
import os
import re
import signal
import socket
import struct
import threading
import time

import pytest

from support.daemon import run_reactord
from support.metrics import scrape_metrics
from support.paths import REPOSITORY
from support.sockets import wait_until_read
from support.waiting import wait_until

COMBINED = re.compile(
    r'127\.0\.0\.1 - - \[\d\d/\w{3}/\d{4}(?::\d\d){3} \+0000\] "(?P<request>[ !#-~]*)" '
    r'(?P<status>\d{3}) (?P<bytes>\d+) "(?P<referer>[ !#-~]*)" "(?P<agent>[ !#-~]*)" '
    r'id=(?P<id>[0-9a-f]{32}) duration=\d+\.\d{6}(?P<more>( \w+=\w+)*)')
ROUTES = """
[route /]
respond = hello
[route /hash]
api = hash
[route /files]
files = www
[route /metrics]
api = metrics
"""
LARGE_SIZE = 64 << 20


def make_ini(*keys):
    return "\n".join(["[server]", *keys, ROUTES])


@pytest.fixture
def launch(start):
    return lambda *keys, **options: start(make_ini(*keys), files={"www/": ""}, **options)


@pytest.fixture(scope="module")
def daemon(start_for_module):
    daemon = start_for_module(make_ini("access_log_format = json"), files={"www/large": ""})
    os.truncate(daemon.dir / "www/large", LARGE_SIZE)
    return daemon


def parse_log(text):
    lines = text.split("\n")[:-1]
    assert [line for line in lines if not COMBINED.fullmatch(line)] == []
    return [COMBINED.fullmatch(line) for line in lines]


def wait_for_entry(daemon, marker):
    """Returns the only JSON entry that contains `marker`."""
    lines = wait_until(lambda: [line for line in daemon.stdout.split("\n")[:-1] if marker in line])
    assert len(lines) == 1 and len(lines[0].encode()) < 4096
    return json.loads(lines[0])


def reset(connection):
    connection.socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    connection.close()


def send_requests(daemon, name, count, agent=""):
    """Sends pipelined requests, and returns their request lines."""
    lines = [f"GET /{name}/{index} HTTP/1.1" for index in range(count)]
    with daemon.connect() as connection:
        for first in range(0, count, 20):
            batch = lines[first:first + 20]
            connection.send("".join(f"{line}\r\nHost: a\r\nUser-Agent: {agent}\r\n\r\n"
                                    for line in batch))
            assert {connection.read_response().status for _ in batch} == {200}
    return lines


def test_combined_lines_go_to_standard_output_by_default(launch):
    daemon = launch()
    client = daemon.client()
    client.get("/a?b=c", {"Referer": "http://r.test/", "User-Agent": b'x"\\\t\xff\xc2\x9b'})
    client.head("/")
    client.post("/hash", "abc")
    daemon.connect().send_request("nonsense\r\n\r\n")
    daemon.stop()
    get_entry, head_entry, post_entry, invalid_entry = parse_log(daemon.stdout)
    assert get_entry.group("request", "status", "bytes", "referer", "agent", "more") == (
        "GET /a?b=c HTTP/1.1", "200", "5", "http://r.test/", r"x\x22\x5c\x09\xff\xc2\x9b", "")
    assert head_entry.group("bytes", "referer", "agent") == ("0", "-", "-")
    assert post_entry["more"] == " received=3"
    assert invalid_entry.group("request", "status") == ("-", "400")
    assert len({line["id"] for line in (get_entry, head_entry, post_entry, invalid_entry)}) == 4


def test_access_log_off(launch):
    daemon = launch("access_log = OFF")
    daemon.client().get("/")
    daemon.stop()
    assert daemon.stdout == "" and not (daemon.dir / "OFF").exists()


def test_json_format(daemon, client, protocol):
    response = client.post(f"/hash?json-{protocol}", "abc",
                           {"Host": "Site.Test", "User-Agent": b'"\\\t\xff\xc3\xa9'})
    entry = wait_for_entry(daemon, f"json-{protocol}\"")
    assert re.fullmatch(r"\d{4}-\d\d-\d\dT[\d:]{8}Z", entry.pop("time"))
    assert len(entry.pop("id")) == 32 and 0 < entry.pop("duration") < 20
    assert entry.pop("protocol") == ("HTTP/2.0" if "2" in protocol else "HTTP/1.1")
    assert entry == dict(
        client="127.0.0.1", user=None, method="POST", host="site.test", route="/hash", status=200,
        target=f"/hash?json-{protocol}", bytes_sent=len(response.text), bytes_received=3,
        referer=None, user_agent='"\\\t\ufffdé', aborted=False)


def test_credentials_are_redacted(daemon, connection):
    connection.send_request(
        "GET http://jo:hunter2@a/private?access_token=hunter2&page=2 HTTP/1.1\r\nHost: a\r\n"
        "Authorization: Bearer hunter2\r\nCookie: id=hunter2\r\n"
        "Referer: https://jo:hunter2@b.test/#id_token=hunter2\r\n\r\n")
    assert wait_for_entry(daemon, "/private")["target"].endswith("access_token=REDACTED&page=2")
    assert "hunter2" not in daemon.stdout + daemon.log


def test_only_long_values_are_truncated(daemon, connection):
    connection.send_request(
        f"GET /long{'a' * 9000} HTTP/1.1\r\nHost: a\r\nReferer: http://short/\r\n"
        f"User-Agent: {chr(34) * 9000}\r\n\r\n")
    entry = wait_for_entry(daemon, "/longaaa")
    assert entry["target"].endswith("a...") and entry["user_agent"].endswith('"...')
    assert entry["referer"] == "http://short/"


def test_disconnect_before_the_response_is_logged_as_499(daemon, connection):
    connection.send("POST /hash?left HTTP/1.1\r\nHost: a\r\nContent-Length: 9\r\n\r\nabc")
    wait_until_read(connection.socket)
    reset(connection)
    entry = wait_for_entry(daemon, "?left")
    assert (entry["status"], entry["aborted"], entry["bytes_received"]) == (499, True, 3)


def test_aborted_download_logs_the_bytes_sent(daemon):
    """Some resets arrive while a pool thread is in sendfile."""
    sizes = range(10_000, 3_000_000, 50_000)
    for size in sizes:
        connection = daemon.connect()
        connection.send(f"GET /files/large?{size}! HTTP/1.1\r\nHost: a\r\n\r\n")
        connection.read(size + 1000)
        reset(connection)
    for size in sizes:
        entry = wait_for_entry(daemon, f"/files/large?{size}!")
        assert (entry["status"], entry["aborted"]) == (200, True)
        assert size < entry["bytes_sent"] < LARGE_SIZE


@pytest.mark.parametrize("kind", ["pipe", "non-blocking pipe", "socket", "file"])
def test_lines_of_multiple_workers_never_interleave(launch, temp_directory, kind):
    if kind == "file":
        writer = os.open(temp_directory / "out", os.O_WRONLY | os.O_CREAT)
        reader = os.open(temp_directory / "out", os.O_RDONLY)
    elif kind == "socket":
        reader, writer = [end.detach() for end in socket.socketpair()]
    else:
        reader, writer = os.pipe()
    os.set_blocking(writer, kind != "non-blocking pipe")
    daemon = launch("workers = 4", stdout=writer)
    os.close(writer)
    with concurrent.futures.ThreadPoolExecutor(12) as pool, open(reader) as output:
        sent = list(pool.map(lambda n: send_requests(daemon, n, 60, "x" * 500 * n), range(12)))
        daemon.signal(signal.SIGTERM)  # while every worker has buffered lines
        if kind == "file":
            daemon.wait()
        lines = parse_log(output.read())
    assert sorted(line["request"] for line in lines) == sorted(sum(sent, []))
    assert len({line["id"] for line in lines}) == len(lines)
    assert daemon.wait() == 0


def test_no_line_is_lost_at_rotation_reload_upgrade_or_stop(launch):
    daemon = launch("workers = 2", "access_log = access.log")
    path, done, sent = daemon.dir / "access.log", threading.Event(), []

    def send_until_done():
        while not done.is_set():
            sent.extend(send_requests(daemon, len(sent), 1))

    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        sender = pool.submit(send_until_done)
        try:
            for number, command in enumerate(["reload", "upgrade", "reload"]):
                path.rename(daemon.dir / f"access.log.{number}")
                daemon.signal(signal.SIGUSR1)
                wait_until(lambda: path.exists() and path.stat().st_size)
                assert daemon.run_command(command).returncode == 0
        finally:
            done.set()
        sender.result()
    daemon.stop()
    lines = [line for file in daemon.dir.glob("access.log*")
             for line in parse_log(file.read_text())]
    assert sorted(line["request"] for line in lines) == sorted(sent)
    assert path.stat().st_mode & 0o777 == 0o640


def has_open_file(daemon, name):
    for pid in [daemon.pid, *daemon.get_worker_pids()]:
        with contextlib.suppress(FileNotFoundError):
            if any(os.readlink(link.path).endswith(name) for link in os.scandir(f"/proc/{pid}/fd")):
                return True
    return False


def test_idle_processes_close_old_log_files(launch):
    daemon = launch("access_log = first.log")
    daemon.client().get("/")
    (daemon.dir / "first.log").rename(daemon.dir / "rotated.log")
    assert has_open_file(daemon, "rotated.log")
    daemon.signal(signal.SIGUSR1)
    wait_until(lambda: not has_open_file(daemon, "rotated.log"))
    daemon.configure(make_ini("access_log = second.log"))
    assert daemon.run_command("reload").returncode == 0
    wait_until(lambda: not has_open_file(daemon, "first.log"))


def test_failed_reopen_or_reload_retains_the_old_file(start):
    daemon = start(make_ini("access_log = logs/a.log"), files={"www/": "", "logs/": ""})
    (daemon.dir / "logs").rename(daemon.dir / "moved")
    daemon.signal(signal.SIGUSR1)
    daemon.wait_for_log("cannot open the access log .*logs/a.log: No such file")
    for command in ("check", "reload"):
        result = daemon.run_command(command)
        assert result.returncode == 1 and "logs/a.log: No such file" in result.stderr
    sent = send_requests(daemon, "retained", 1)
    daemon.stop()
    assert [line["request"] for line in parse_log((daemon.dir / "moved/a.log").read_text())] == sent


@pytest.mark.root
def test_root_does_not_follow_another_users_symlink(launch):
    daemon = launch("access_log = symlink", launch=False)
    (daemon.dir / "symlink").symlink_to("target")
    os.lchown(daemon.dir / "symlink", 65534, 65534)
    result = run_reactord("--config", daemon.config)
    assert result.returncode == 1 and "another user's symlink" in result.stderr
    assert not (daemon.dir / "target").exists()


def get_dropped_count(daemon):
    return sum(map(int, re.findall(r"the access log dropped (\d+) lines", daemon.log)))


def test_stalled_log_blocks_nothing_and_dropped_lines_are_counted(launch):
    reader, writer = os.pipe()
    daemon = launch("drain_timeout = 200ms", stdout=writer)
    os.close(writer)
    count = len(send_requests(daemon, "stalled", 5000, "x" * 3500))
    daemon.wait_for_log("the access log dropped .* too slow")
    assert scrape_metrics(daemon).sum("access_log_dropped_lines_total") > 0
    assert daemon.stop() == 0
    with open(reader) as output:
        assert len(parse_log(output.read())) + get_dropped_count(daemon) == count + 1


def test_slow_reader_gets_every_line_at_stop(launch):
    reader, writer = os.pipe()
    daemon = launch(stdout=writer)
    os.close(writer)
    count = len(send_requests(daemon, "slow", 300, "x" * 3500))
    daemon.signal(signal.SIGTERM)
    text = b""
    with open(reader, "rb", buffering=0) as output:
        while fragment := output.read(1 << 16):
            text += fragment
            time.sleep(0.05)  # simulates the slow reader
    assert len(parse_log(text.decode())) == count
    assert daemon.wait() == 0


def test_full_disk_is_reported(launch):
    daemon = launch("access_log = /dev/full")
    send_requests(daemon, "full", 3)
    daemon.wait_for_log("the access log dropped .* No space left on device")
    daemon.stop()
    assert get_dropped_count(daemon) == 3


def test_packaged_logrotate_pattern_matches_the_packaged_log_path():
    path = re.search(r"access_log = (\S+)", (REPOSITORY / "conf/installed.ini").read_text())[1]
    pattern = re.search(r"^(/\S+) \{", (REPOSITORY / "conf/logrotate").read_text(), re.M)[1]
    assert (REPOSITORY / path).match(pattern)
