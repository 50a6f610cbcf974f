"""The handlers and protocols that other workloads do not combine, and the TCP services."""

import hashlib
import socket
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from benchmark import processes
from benchmark.workloads.hashing import build_hash_request, node, openssl
from benchmark.workloads.proxy import haproxy, nginx_proxy, tcp_section
from benchmark.workloads.static import SMALL
from benchmark.workloads.storing import create_bodies, dav, build_put_request, unsynced
from benchmark.workloads.tls import h2o_tls, create_keys, nginx_tls, reactord_tls
from benchmark.client import Request, connect
from benchmark.fixtures import KIB, create_sized_files
from benchmark.h2load import H2load
from benchmark.model import TrialError, Goal, Row, Sample, Server, Trial
from benchmark.servers import h2o, lighttpd, nginx, reactord
from benchmark.wrk import Wrk

REPEAT_COUNT = 30  # of the 10 MiB file
ROUND_TRIP_COUNT = 10000
REDIRECT_URL = "https://example.com/"


def send_repeatedly(connection: socket.socket, payload: bytes) -> None:
    for _ in range(REPEAT_COUNT):
        connection.sendall(payload)
    connection.shutdown(socket.SHUT_WR)


def measure_hash_service(trial: Trial) -> Sample:
    payload = (trial.root / "10m.bin").read_bytes()
    with connect(trial) as connection, trial.measured_interval():
        initial = processes.get_cpu_seconds(trial.pid)
        send_repeatedly(connection, payload)
        line = connection.recv(KIB, socket.MSG_WAITALL)
        cpu_time = processes.get_cpu_seconds(trial.pid) - initial
    if line.decode() != hashlib.sha256(payload * REPEAT_COUNT).hexdigest() + "\n":
        raise TrialError("the SHA-256 digest does not match the payload")
    return Sample(REPEAT_COUNT * len(payload) / cpu_time / 1e6)


def measure_bulk_echo(trial: Trial) -> Sample:
    payload = (trial.root / "10m.bin").read_bytes()
    with connect(trial) as connection, connection.makefile("rb") as echoes, \
            ThreadPoolExecutor() as sender, trial.measured_interval():
        initial = processes.get_cpu_seconds(trial.pid)
        sender.submit(send_repeatedly, connection, payload)
        if not all([echoes.read(len(payload)) == payload for _ in range(REPEAT_COUNT)]):
            raise TrialError("the echoed bytes differ from the payload")
        cpu_time = processes.get_cpu_seconds(trial.pid) - initial
    return Sample(REPEAT_COUNT * len(payload) / cpu_time / 1e6)


def measure_small_echo(trial: Trial) -> Sample:
    payload = SMALL.read_expected_body(trial)
    with connect(trial) as connection, trial.measured_interval():
        initial = processes.get_cpu_seconds(trial.pid)
        for _ in range(ROUND_TRIP_COUNT):
            connection.sendall(payload)
            if connection.recv(len(payload)) != payload:
                raise TrialError("the echoed bytes differ from the payload")
        return Sample(1e6 * (processes.get_cpu_seconds(trial.pid) - initial) / ROUND_TRIP_COUNT)


def add_tls(server: Server, tls_server: Server) -> Server:
    """`server`, with the slots that `secure` fills and it leaves empty."""
    return server(**{name: text for name, text in tls_server.slots.items()
                     if not server.slots[name]})


def get_service_servers(name: str) -> list[Server]:
    return [tcp_section(work=f"service = {name}"), node(kind=name)]


RESPONDERS = [reactord(route="respond = hello"), nginx(location="return 200 hello;"),
              haproxy(options="http-request return content-type text/plain string hello")]
REDIRECTORS = [
    reactord(route=f"redirect = {REDIRECT_URL}"), nginx(location=f"return 308 {REDIRECT_URL};"),
    h2o(handler=f'redirect: {{status: 308, url: "{REDIRECT_URL}"}}'),
    lighttpd(main=f'server.modules += ("mod_redirect")\nurl.redirect = ("" => "{REDIRECT_URL}")\n'
                  "url.redirect-code = 308")]
PROXIES = [reactord_tls(route="proxy = 127.0.0.1:$backend"), add_tls(nginx_proxy, nginx_tls),
           h2o_tls(handler='proxy.reverse.url: "http://127.0.0.1:$backend/"')]

proxy = Row("proxy-tls", "1 KiB from a backend over TLS, 256 connections",
            H2load(SMALL, 256, http1=True), PROXIES, create_sized_files, tls=True,
            fixtures=[create_keys], backend=nginx)
bulk = Row("tcp-sha256", "`service = sha256` on 300 MiB", measure_hash_service,
           [*get_service_servers("sha256"), openssl], create_sized_files, Goal(0.8),
           unit="MB/s a core", higher_is_better=True)

ORDER = 80
ROWS = [
    Row("respond", "a fixed text",
        Wrk(Request("/", validate_body=lambda _, body: body == b"hello")), RESPONDERS,
        create_sized_files),
    Row("redirect", "a fixed redirect",
        Wrk(Request("/", statuses=(308,), validate_body=lambda *_: True)), REDIRECTORS,
        create_sized_files),
    proxy,
    replace(proxy, name="proxy-h2", title="the same over HTTP/2, 16 x 16 streams",
            measure=H2load(SMALL, 16, 16)),
    Row("hash-h2", "SHA-256 of a 1 KiB body over HTTP/2 and TLS, 16 x 16 streams",
        H2load(build_hash_request("1k.bin"), 16, 16, warm_up_seconds=1),
        [reactord_tls(route="api = hash"), node(kind="h2")], create_sized_files, tls=True,
        fixtures=[create_keys]),
    Row("put-h2", "PUT over one 4 KiB file by HTTP/2 and TLS, with sync = off, 4 x 8 streams",
        H2load(build_put_request("file"), 4, 8),
        [add_tls(unsynced, reactord_tls), add_tls(dav, nginx_tls)], create_bodies, tls=True,
        fixtures=[create_keys]),
    bulk,
    replace(bulk, name="echo-bulk", title="`service = echo` on 300 MiB", measure=measure_bulk_echo,
            servers=get_service_servers("echo"), goal=Goal(1)),
    Row("echo", "`service = echo`, 1 KiB at a time", measure_small_echo,
        get_service_servers("echo"), create_sized_files),
]
