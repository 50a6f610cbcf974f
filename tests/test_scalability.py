"""Each workload runs at two sizes, a factor of ten apart, and its resource growth is bounded."""

import dataclasses
import functools
import hashlib
import json
import os
import subprocess

import pytest

from support.accounts import make_password_line
from support.certificates import Authority, get_localhost_certificate, get_root_ca
from support.daemon import DEFAULT_LISTENERS, TLS_LISTENER
from support.metrics import scrape_metrics
from support.paths import BINARY, is_sanitized
from support.processes import get_cpu_seconds, get_descriptors, get_peak_memory
from support.stores import start_store
from support.tls import connect_tls
from support.waiting import wait_until

KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30
MEMORY_NOISE = 8 * MIB
CLOCK_NOISE = 0.03  # seconds; /proc rounds each CPU time down to 0.01 s
COMMON = "[server]\naccess_log = off\nthreads = 4\n[route /metrics]\napi = metrics\n"

pytestmark = [pytest.mark.root,  # to read a worker's /proc entries
              pytest.mark.skipif(is_sanitized(), reason="measures memory"),
              pytest.mark.timeout(900)]


@dataclasses.dataclass
class ResourceUsage:
    seconds: float
    memory: int
    descriptors: int

    @classmethod
    def measure(cls, daemon):
        pids = [daemon.pid, *daemon.get_worker_pids()]
        return cls(sum(map(get_cpu_seconds, pids)), sum(map(get_peak_memory, pids)),
                   sum(len(get_descriptors(pid)) for pid in pids))

    def __str__(self):
        return f"{self.seconds:.2f} s, {self.memory / MIB:.1f} MiB, {self.descriptors} descriptors"


@pytest.fixture
def compare_sizes(request):
    def compare(run_workload, *, full, quick, bytes_per_item=0, descriptors_per_item=0):
        """`run_workload(size)` returns the daemon that ran the workload."""
        is_full = request.config.getoption("full")
        size = full if is_full else quick
        baseline, tenfold = ResourceUsage.measure(run_workload(size // 10)), ResourceUsage.measure(
            run_workload(size))
        print(f"\n{request.node.name}\n{size // 10:>16,}: {baseline}\n{size:>16,}: {tenfold}")
        assert tenfold.memory - baseline.memory <= size * bytes_per_item + MEMORY_NOISE
        assert tenfold.descriptors - baseline.descriptors <= size * descriptors_per_item + 8
        assert not is_full or tenfold.seconds <= 2 * 10 * (baseline.seconds + CLOCK_NOISE)
    return compare


def send_pipelined(daemon, requests):
    """Pipelines `requests`, each ("METHOD target", host, body), and yields the responses."""
    with daemon.connect() as connection:
        for first in range(0, len(requests), 50):
            batch = requests[first:first + 50]
            connection.send(
                "".join(f"{line} HTTP/1.1\r\nHost: {host}\r\nContent-Length: {len(body)}\r\n"
                        f"\r\n{body}" for line, host, body in batch))
            yield from (connection.read_response() for _ in batch)


def reload_daemon(daemon):
    assert daemon.run_command("reload").returncode == 0
    wait_until(lambda: len(daemon.get_worker_pids()) == 1, "the old worker to exit")


@functools.cache
def get_ca_bundle():
    others = [Authority(f"other {number}") for number in range(20)]
    return "".join(each.cert.read_text() for each in [get_root_ca(), *others])


# The ini lines of each route kind, and its descriptor count: for a shared quota, or for both ends
# of a pooled connection.
ROUTES = {
    "files": ("files = store{0}", 0),
    "store": ("store = store{0}\nanonymous_writes = on\nmax_size = 1G", 2),
    "proxy": ("proxy = 127.0.0.1:$port\nproxy_header = Host: origin", 2),
    "proxy with TLS": ("proxy = https://127.0.0.1:$port_tls\nproxy_header = Host: origin\n"
                       "backend_ca = ca-bundle.pem", 2),
    "protected": ("files = store{0}\nallow = 127.0.0.1\nrate_limit = 9/s\n"
                  "[route host{0}/private]\nfiles = store{0}/private\nallow = 127.0.0.1\n"
                  "basic_auth = users{0}", 0),
}


@pytest.mark.parametrize("kind", ROUTES)
def test_routes(start, compare_sizes, kind):
    lines, descriptors = ROUTES[kind]
    users = make_password_line("ann", "secret")

    def run_workload(count):
        ini = COMMON + "[route origin/]\nrespond = ok\n"
        ini += DEFAULT_LISTENERS + TLS_LISTENER + get_localhost_certificate().section()
        files = {"ca-bundle.pem": get_ca_bundle() if "backend_ca" in lines else ""}
        for number in range(count):
            ini += f"[route host{number}/]\n{lines.format(number)}\n"
            files |= {f"store{number}/a": "ok", f"store{number}/private/": "",
                      f"users{number}": users}
        daemon = start_store(start, ini, files)
        reload_daemon(daemon)
        requests = [("GET /a", f"host{number}", "") for number in range(count)]
        assert {response.text for response in send_pipelined(daemon, requests)} == {"ok"}
        assert scrape_metrics(daemon).sum("requests_total") >= count
        return daemon
    compare_sizes(run_workload, full=1000, quick=200, bytes_per_item=48 * KIB,
                  descriptors_per_item=descriptors)


def test_file_shared_by_many_routes_is_opened_once(start):
    files = {"users": make_password_line("ann", "secret"), "tokens": "0123456789abcdef" * 4,
             "ca-bundle": get_root_ca().cert.read_text()}
    daemon = start_store(start, "".join(
        f"[route /proxy{number}]\nproxy = https://127.0.0.1:$port_b\nbackend_ca = ca-bundle\n"
        f"basic_auth = users\n[route /store{number}]\nstore = store\nwrite_tokens = tokens\n"
        for number in range(10)), files)
    trace = subprocess.run(["strace", "-e", "openat", BINARY, "check", "--config", daemon.config],
                           capture_output=True, text=True, check=True).stderr
    assert [trace.count(f'/{name}"') for name in files] == [1, 1, 1]


def test_certificates(start, compare_sizes):
    issue = functools.cache(lambda number: get_root_ca().issue(f"host{number}.example"))

    def run_workload(count):
        sections = "".join(issue(number).section(f"c{number}") for number in range(count))
        daemon = start(COMMON + sections, tls=True)
        reload_daemon(daemon)
        for number in range(count):
            with connect_tls(daemon.ports["tls"], name=f"host{number}.example") as connection:
                assert connection.send_request("GET / HTTP/1.1\r\nHost: a\r\n\r\n").status == 404
        return daemon
    compare_sizes(run_workload, full=1000, quick=20, bytes_per_item=32 * KIB)


@pytest.mark.parametrize("path_template", ["{0}", "{0}/a"],
                         ids=["one directory", "one directory per file"])
def test_files(start, compare_sizes, path_template):
    def run_workload(count):
        names = [path_template.format(number) for number in range(count)]
        daemon = start(COMMON + "[route /]\nfiles = www\nlisting = on\nchecksums = on",
                       {f"www/{name}": name for name in names})
        requests = [(f"GET /{name}", "a", "") for name in names]
        assert [response.text for response in send_pipelined(daemon, requests)] == names
        client = daemon.client()
        assert len(client.get("/", {"Accept": "application/json"}).json()) == count
        assert client.get("/?checksum=sha256").text.count("\n") == (path_template == "{0}") * count
        return daemon
    compare_sizes(run_workload, full=100_000, quick=2000, bytes_per_item=2 * KIB)


def test_store_with_eviction(start, compare_sizes):
    def run_workload(count):
        daemon = start_store(start, COMMON + "[route /]\nstore = store\nanonymous_writes = on\n"
                             f"sync = off\nevict = oldest\nmax_size = {count // 2}")
        requests = [(f"PUT /{number % 16}/{number}", "a", "x") for number in range(count)]
        assert {response.status for response in send_pipelined(daemon, requests)} == {201}
        return daemon
    compare_sizes(run_workload, full=100_000, quick=1000, bytes_per_item=256)


@functools.cache
def hash_zeros(size):
    digest, fragment = hashlib.sha256(), bytes(MIB)
    for _ in range(size // MIB):
        digest.update(fragment)
    return digest.hexdigest()


@pytest.mark.parametrize("target", ["/hash", "/proxy/hash", "/store/a"])
@pytest.mark.parametrize("protocol", ["http1", "http2-tls"])
def test_bodies(start, compare_sizes, target, protocol):
    """The stored file is downloaded again through the proxy."""
    def run_workload(size):
        daemon = start_store(start, COMMON + "[route /hash]\napi = hash\n"
                             "[route /proxy]\nproxy = 127.0.0.1:$port\nstrip_prefix = on\n"
                             "[route /store]\nstore = store\nanonymous_writes = on\nsync = off\n",
                             {"body": ""})
        os.truncate(daemon.dir / "body", size)
        curl = ["curl", "--silent", "--fail", "--cacert", get_root_ca().cert]
        base = daemon.url("") if protocol == "http1" else f"https://localhost:{daemon.ports['tls']}"
        output = subprocess.check_output([*curl, "-T", daemon.dir / "body", base + target])
        if target == "/store/a":
            with subprocess.Popen([*curl, f"{base}/proxy{target}"],
                                  stdout=subprocess.PIPE) as fetch:
                subprocess.run(["cmp", daemon.dir / "body", "-"], stdin=fetch.stdout, check=True)
        else:
            assert json.loads(output) == {"bytes": size, "sha256": hash_zeros(size)}
        return daemon
    compare_sizes(run_workload, full=10 * GIB, quick=60 * MIB)
