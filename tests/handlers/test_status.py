"""`api = status`."""

import html
import re

import pytest

from support.browser import render_page

MARKUP = "<img src=x onerror=console.log(1)>"


@pytest.fixture(scope="module")
def daemon(start_for_module):
    return start_for_module(f"""
        [server]
        workers = 2
        [route /status]
        api = status
        [route /files]
        files = {MARKUP}
        """, files={MARKUP + "/a.txt": "hello"})


def test_content_security_policy_blocks_external_resources(client):
    response = client.get("/status")
    assert response.headers["content-type"] == "text/html; charset=utf-8"
    assert response.headers["content-security-policy"].startswith("default-src 'none';")


def test_page_plots_live_metrics_in_chromium(daemon):
    client = daemon.client()
    for _ in range(7):
        client.get("/files/a.txt")
    dom, console = render_page(daemon.url("/status"), virtual_time_ms=3500)
    page = dom.partition("<script>")[0]
    assert console == []
    assert "live, up" in page and "NaN" not in page and "undefined" not in page
    titles = re.findall(r"<h3>(.*?) <small>", page)
    assert {"Requests a second", "Latency", "Worker 0", "Worker 1", "computing",
            html.escape(f"{daemon.dir}/{MARKUP}")} <= set(titles)
    assert len(re.findall(r'class="line"[^>]* d="M[\d.,]+L[\d.,]+', page)) >= 12
    assert re.search(r"<td>/files</td>(<td>[^<]*</td>){4}<td>7</td><td>35 B</td>", page)
