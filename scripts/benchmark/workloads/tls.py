"""TLS 1.3 and HTTP/2, with an ECDSA P-256 certificate."""

import subprocess
from pathlib import Path

from benchmark import processes
from benchmark.workloads.hashing import build_hash_request, node
from benchmark.workloads.static import SMALL
from benchmark.client import Request
from benchmark.fixtures import create_sized_files
from benchmark.h2load import GROUP, H2load
from benchmark.idle import open_idle_connections
from benchmark.model import Goal, Row, Sample, Trial
from benchmark.servers import h2o, lighttpd, nginx, reactord

LARGE = Request("/10m.bin")


def create_keys(directory: Path) -> None:
    subprocess.run(["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt",
                    "ec_paramgen_curve:P-256", "-noenc", "-days", "3650", "-subj", "/CN=localhost",
                    "-keyout", directory / "key.pem", "-out", directory / "cert.pem"],
                   check=True, capture_output=True)


reactord_tls = reactord(
    listen="tls = on", sections="[certificate bench]\ncert = $keys/cert.pem\nkey = $keys/key.pem")
nginx_tls = nginx(listen="ssl http2", server="""
    ssl_certificate $keys/cert.pem;
    ssl_certificate_key $keys/key.pem;
    ssl_protocols TLSv1.2 TLSv1.3;""")
h2o_tls = h2o(listen=", ssl: {certificate-file: $keys/cert.pem, key-file: $keys/key.pem, "
                     "ocsp-update-interval: 0}")
lighttpd_tls = lighttpd(main="""
server.modules += ("mod_openssl")
ssl.engine = "enable"
ssl.pemfile = "$keys/cert.pem"
ssl.privkey = "$keys/key.pem"
""")
SERVERS = (reactord_tls, nginx_tls, h2o_tls, lighttpd_tls)
PROXIES = (
    reactord_tls(route="proxy = 127.0.0.1:$backend"),
    nginx_tls(location="proxy_pass http://127.0.0.1:$backend; proxy_http_version 1.1; "
                       "proxy_request_buffering off; client_body_buffer_size 1m;"),
    h2o_tls(handler='proxy.reverse.url: "http://127.0.0.1:$backend/"'))


def measure_idle_memory(trial: Trial) -> Sample:
    with open_idle_connections(trial, 50):
        initial = processes.get_memory_bytes(trial.pid)
        with open_idle_connections(trial, 400):
            return Sample((processes.get_memory_bytes(trial.pid) - initial) / 400 / 1e3)


def create_row(name: str, title: str, measure: H2load, goal: float = 1) -> Row:
    return Row(name, title, measure, SERVERS, create_sized_files, Goal(goal), tls=True,
               fixtures=[create_keys])


ORDER = 15
ROWS = [
    create_row("tls", "1 KiB file over TLS 1.3, 256 connections", H2load(SMALL, 256, http1=True),
               1.15),
    create_row("tls-large", "10 MiB file over TLS, 8 connections", H2load(LARGE, 8, http1=True),
               1.15),
    create_row("h2", "1 KiB file over HTTP/2 and TLS, 64 x 32 streams", H2load(SMALL, 64, 32)),
    create_row("h2-single", "the same, 256 x 1 stream", H2load(SMALL, 256)),
    create_row("h2-70k", "70 KiB file over HTTP/2 and TLS, 16 x 8 streams",
               H2load(Request("/70k.bin"), 16, 8)),
    create_row("h2-large", "10 MiB file over HTTP/2 and TLS, 4 x 2 streams", H2load(LARGE, 4, 2)),
    Row("h2-upload", "10 MiB bodies over HTTP/2 and TLS to a backend, 2 x 1 stream",
        H2load(build_hash_request("10m.bin"), 2), PROXIES, create_sized_files, tls=True,
        fixtures=[create_keys], backend=node),
    Row("handshakes", f"a full TLS 1.3 handshake with {GROUP}, and one request",
        H2load(SMALL, 1000, http1=True).measure_per_connection, SERVERS, create_sized_files,
        tls=True, fixtures=[create_keys]),
    Row("tls-idle", "memory for each idle TLS connection", measure_idle_memory, SERVERS,
        create_sized_files, unit="KB", tls=True, fixtures=[create_keys]),
]
