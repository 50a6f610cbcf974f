"""HTTP/2 with curl, nghttp, h2load and Chromium."""

import base64
import hashlib
import random
import re
import subprocess

import pytest

from support.browser import render_page
from support.certificates import get_localhost_certificate, get_root_ca
from support.metrics import scrape_metrics
from support.waiting import TIMEOUT_SECONDS, wait_until

INI = """
    [route /]
    files = www
    [route /hash]
    api = hash
    [route /small]
    api = hash
    max_body = 1k
    [route /metrics]
    api = metrics
"""
LARGE = random.Random(1).randbytes(10 << 20)
ASSETS = {f"www/{number}.js": f"loaded++; // {'padding' * 30 * number}" for number in range(100)}
PAGE = "<!doctype html><link rel=icon href=data:,><body><script>let loaded = 0</script>" \
    + "".join(f"<script src={number}.js></script>" for number in range(100)) + """<script>
    const entries = performance.getEntriesByType("resource");
    document.title = `${loaded} over ${[...new Set(entries.map(each => each.nextHopProtocol))]}`;
    </script>"""


@pytest.fixture(scope="module")
def daemon(start_for_module):
    return start_for_module(INI, files=ASSETS | {"www/index.html": PAGE, "www/large": LARGE})


@pytest.fixture(params=["http", "https"])
def scheme(request):
    return request.param


def get_origin(daemon, scheme):
    return f"{scheme}://127.0.0.1:{daemon.ports['tls' if scheme == 'https' else '']}"


def run_command(*command):
    return subprocess.run(command, capture_output=True, check=True, timeout=TIMEOUT_SECONDS).stdout


def run_curl(url, *options):
    """Returns the body, and the HTTP version and status as text."""
    body, _, outcome = run_command(
        "curl", "--silent", "--noproxy", "*", "--cacert", get_root_ca().cert, url, *options,
        "--http2" if url.startswith("https") else "--http2-prior-knowledge",
        "--write-out", "|%{http_version} %{http_code}").rpartition(b"|")
    return body, outcome.decode()


def test_curl(daemon, scheme):
    base, upload = get_origin(daemon, scheme), ["--upload-file", daemon.dir / "www/large"]
    assert run_curl(base + "/large") == (LARGE, "2 200")
    assert hashlib.sha256(LARGE).hexdigest().encode() in run_curl(base + "/hash", *upload)[0]
    error_body, outcome = run_curl(base + "/small", *upload)
    assert outcome == "2 413" and b"larger than max_body" in error_body


def test_nghttp_fetches_a_page_and_its_assets(daemon, scheme):
    report = run_command("nghttp", "--get-assets", "--null-out", "--stat",
                         get_origin(daemon, scheme) + "/")
    assert len(re.findall(rb" 200 +\S+ /(?:\d+\.js)?\n", report)) == 101


def test_h2load_concurrent_uploads(daemon, scheme):
    report = run_command("h2load", "-n12", "-m6", "-d", daemon.dir / "www/large",
                         get_origin(daemon, scheme) + "/hash")
    assert b"12 succeeded" in report and b"12 2xx" in report


def test_chromium_loads_a_page_of_100_assets(daemon):
    key = run_command("openssl", "pkey", "-in", get_localhost_certificate().key, "-pubout",
                      "-outform", "DER")
    pin = base64.b64encode(hashlib.sha256(key).digest()).decode()
    dom, console = render_page(get_origin(daemon, "https"),
                               f"--ignore-certificate-errors-spki-list={pin}")
    assert "<title>100 over h2</title>" in dom and console == []


@pytest.mark.parametrize("subcommand", ["reload", "upgrade"])
def test_reload_under_h2load_loses_no_request(start, scheme, subcommand):
    """h2load never reconnects, and counts the requests that it could not send after GOAWAY as
    failed. The test therefore asserts a response to each request that the daemon received."""
    daemon = start("[server]\naccess_log = off\n[route /page]\nfiles = www\n[route /metrics]\n"
                   "api = metrics", files={"www/a": LARGE[:30000]}, tls=True)

    def get_request_count():
        return scrape_metrics(daemon).sum("requests_total", route="/page")

    command = ["h2load", "-n100000000", "-c4", "-m16", get_origin(daemon, scheme) + "/page/a"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as h2load:
        try:
            wait_until(lambda: get_request_count() > 1000
                       and scrape_metrics(daemon).sum("connections") > 4)
            assert daemon.run_command(subcommand).returncode == 0
            report = h2load.communicate(timeout=TIMEOUT_SECONDS)[0]
        finally:
            h2load.kill()
    wait_until(lambda: len(daemon.get_worker_pids()) == 1)
    started, succeeded = map(int, re.search(r"(\d+) started, .* (\d+) succeeded", report).groups())
    assert get_request_count() == succeeded >= started - 4 * 16, report
    assert scrape_metrics(daemon).sum("requests_aborted_total") == 0
