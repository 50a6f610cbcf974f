"""Browsers, package installers and crawlers get current, correctly decoded content by default."""

import hashlib
import os
import subprocess
import sys
import time
import zipfile

import pytest

from support.browser import render_page
from support.dates import wait_for_valid_date

UTF8_TEXT, LATIN1_TEXT = "café".encode(), "café".encode("latin-1")
PADDING = b" " * (2 << 20)
# The name and content of a file, and whether its Content-Type declares UTF-8.
CHARSET_CASES = {
    "undeclared.html": (UTF8_TEXT, True),
    "declared.html": (b'<meta charset="UTF-8">' + UTF8_TEXT, True),
    "comment.html": (b"<!-- <meta charset=latin1> -->" + UTF8_TEXT, True),
    "description.html": (b'<meta name=description content="use charset=latin1">', True),
    "source.txt": (b"<meta charset=latin1>" + UTF8_TEXT, True),
    "corrupt.log": (UTF8_TEXT * 3 + b"\xff", True),
    "boundary.txt": (b" " * 65535 + "é".encode(), True),
    "large.txt": (UTF8_TEXT + PADDING, True),
    "empty.txt": (b"", True),
    "latin1.html": (b"<meta charset=iso-8859-1>" + LATIN1_TEXT, False),
    "ascii.html": (b"<!doctype html><!-- a -->\n<META id='a' CHARSET = 'ISO-2022-JP'>", False),
    "pragma.html": (b'<meta http-equiv=Content-Type content="text/html; charset=koi8-r">', False),
    "prolog.html": (b'<?xml version="1.0" encoding="windows-1252"?>', False),
    "latin1.css": (b'@charset "iso-8859-1";', False),
    "latin1.js": (b"document.write('" + LATIN1_TEXT + b"')", False),
    "large-latin1.txt": (LATIN1_TEXT + PADDING, False),
    "utf16.txt": ("text".encode("utf-16"), False),
    "shift-jis.txt": ("日本語のテキストです".encode("shift_jis"), False),
}
FRAMES = """<meta charset=iso-8859-1><script src=latin1.js></script>
    <iframe src=latin1.html></iframe><iframe src=undeclared.html></iframe><script>
    onload = () => document.body.append(...[0, 1].map(i => "|" + frames[i].document.body.innerText))
    </script>"""


@pytest.fixture(scope="module")
def daemon(start_for_module):
    files = {f"www/{name}": content for name, (content, _) in CHARSET_CASES.items()}
    return start_for_module("""
        [route /]
        files = www
        listing = on
        checksums = on
        [route /expires]
        files = www
        header = Expires: Fri, 01 Jan 2100 00:00:00 GMT
        """, files=files | {"www/frames.html": FRAMES, "www/docs/a b.txt": "text"})


def test_utf8_is_declared_unless_the_content_has_another_encoding(client):
    for name, (_, is_utf8) in CHARSET_CASES.items():
        for headers in ({}, {"Accept-Encoding": "gzip"}):
            parameters = client.head(f"/{name}", headers).headers["content-type"].split("; ")[1:]
            assert parameters == (["charset=utf-8"] if is_utf8 else []), name


def test_chromium_decodes_latin1_and_undeclared_utf8(daemon):
    page, _ = render_page(daemon.url("/frames.html"))
    assert "<body>café" in page and "|café|café" in page


def test_no_response_has_a_heuristic_lifetime(client):
    for target in ("/latin1.js", "/large.txt", "/docs", "/docs/", "/latin1.js?checksum=md5"):
        for headers in ({}, {"If-None-Match": "*"}, {"Range": "bytes=0-0,2-2"}):
            assert client.get(target, headers).headers["cache-control"] == "no-cache", target
    assert "cache-control" not in client.get("/expires/latin1.js").headers


def test_chromium_runs_the_new_script_after_a_deployment(start, temp_directory):
    daemon = start("[route /]\nfiles = www", files={"www/": ""})
    for release in ("one", "two"):
        daemon.write({"www/index.html": f"<body>{release} <script src=app.js></script>",
                      "www/app.js": f"document.write('script {release}')"})
        os.utime(daemon.dir / "www/app.js", (time.time() - 30 * 86400,) * 2)
        wait_for_valid_date(daemon.client(), "/app.js")
        page, _ = render_page(daemon.url("/"), profile=temp_directory)
        assert f"<body>{release} " in page and f"script {release}" in page


def test_pip_installs_from_a_listing(daemon, temp_directory):
    (daemon.dir / "www/simple/demo").mkdir(parents=True)
    with zipfile.ZipFile(daemon.dir / "www/simple/demo/demo-1.0-py3-none-any.whl", "w") as wheel:
        wheel.writestr("demo.py", "")
        wheel.writestr("demo-1.0.dist-info/METADATA",
                       "Metadata-Version: 2.1\nName: demo\nVersion: 1.0\n")
        wheel.writestr("demo-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        wheel.writestr("demo-1.0.dist-info/RECORD", "")
    subprocess.run([sys.executable, "-m", "pip", "--isolated", "--disable-pip-version-check",
                    "install", "--no-cache-dir", "--target", temp_directory, "--index-url",
                    daemon.url("/simple/"), "demo"], check=True,
                   env={"PIP_CONFIG_FILE": os.devnull})
    assert (temp_directory / "demo.py").exists()


def test_wget_downloads_each_file_once_through_a_proxy_that_strips_a_prefix(daemon, start,
                                                                            temp_directory):
    proxy = start(f"[route /blog]\nproxy = 127.0.0.1:{daemon.port}\nstrip_prefix = on")
    subprocess.run(["wget", "--no-config", "--no-proxy", "-q", "-r", "-np", "-nH", "-erobots=off",
                    "--trust-server-names", proxy.url("/blog/docs")], cwd=temp_directory,
                   check=True)
    assert sorted(os.listdir(temp_directory / "blog/docs")) == ["a b.txt", "index.html"]


def test_checksum_buttons_work_in_chromium(daemon):
    daemon.write({"www/click.html": """<iframe src=docs/></iframe><iframe src=docs/></iframe>
        <script>onload = () => document.querySelectorAll("iframe").forEach((frame, index) => {
            frame.onload = () => document.body.append(frame.contentDocument.body.innerText);
            frame.contentDocument.querySelectorAll("button")[index].click();
        })</script>"""})
    page, _ = render_page(daemon.url("/click.html"))
    assert page.count(hashlib.sha256(b"text").hexdigest() + "  a b.txt") == 2
