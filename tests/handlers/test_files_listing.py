"""`listing = on`."""

import html.parser
import os
import urllib.parse

import pytest

from support.browser import render_page

JSON = {"Accept": "application/json"}
SPECIAL_NAMES = [b"a?b", b"c:d", b"<i>", b"\xff\xfe", b"50%", b"a#b", b'"q"&amp;\'', b"two\nlines",
                 b" spaced ", b"back\\slash", "日本語".encode(), b"javascript:alert(1)"]


@pytest.fixture(scope="module")
def daemon(start_for_module):
    daemon = start_for_module("""
        [route /list]
        files = .
        listing = on
        checksums = on
        [route /unstored]
        files = order
        listing = on
        checksums = on
        header = Cache-Control: no-store
        [route /forever]
        files = order
        listing = on
        checksums = on
        header = Cache-Control: max-age=31536000, immutable
        [route /unlisted]
        files = order
    """, files={
        **{f"order/{name}": "x" for name in ("v1.10", "v1.9", "B", "a", "v1.09b", "z/f", "Y/f")},
        "indexed/index.html": "index", "special/.keep": "", "<b>/.keep": "",
        "mixed/plain": "12345", "mixed/.secret": "", "mixed/.git/config": "", "mixed/sub/f": "",
    })
    for name in SPECIAL_NAMES:
        (daemon.dir / "special" / os.fsdecode(name)).write_bytes(name)
    mixed = daemon.dir / "mixed"
    for name, target in dict(inside="plain", directory="sub", outside="/etc/passwd",
                             broken="nowhere",
                             disguised=".secret", config="../reactord.ini").items():
        (mixed / name).symlink_to(target)
    os.mkfifo(mixed / "pipe")
    os.utime(mixed / "plain", (0, 784111777))
    return daemon


class Page(html.parser.HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.links, self.text_nodes = set(), [], []
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if (tag, name) == ("a", "href")]

    def handle_data(self, data):
        self.text_nodes.append(data)


def get_listing(client, target):
    return {entry["name"]: entry for entry in client.get(target, JSON).json()}


def test_directories_sort_first_and_numbers_sort_by_value(client):
    assert list(get_listing(client, "/list/order/")) == ["Y", "z", "a", "B", "v1.9", "v1.09b",
                                                         "v1.10"]


def test_json_has_sizes_and_dates(client):
    assert get_listing(client, "/list/mixed/")["plain"] == {
        "name": "plain", "href": "plain", "type": "file", "size": 5,
        "modified": "1994-11-06T08:49:37Z"}


def test_only_servable_entries_are_listed(client):
    entries = get_listing(client, "/list/mixed/")
    assert list(entries) == ["directory", "sub", "inside", "plain"]
    assert (entries["inside"]["size"], entries["directory"]["href"]) == (5, "directory/")
    assert "reactord.ini" not in get_listing(client, "/list/")
    assert client.get("/list/mixed/.git/").status == 404


@pytest.mark.root
def test_unreadable_file_is_listed_without_content_or_checksum(daemon, client):
    daemon.write({"partly/open": "x", "partly/closed": "x"})
    (daemon.dir / "partly/closed").chmod(0)
    assert list(get_listing(client, "/list/partly/")) == ["closed", "open"]
    for query in ("", "?checksum=md5"):
        assert client.get("/list/partly/closed" + query).status == 403
    assert client.get("/list/partly/?checksum=md5").text.split()[1:] == ["open"]


@pytest.mark.parametrize("route, policy", [
    ("/list/order", "no-cache"), ("/unstored", "no-store"), ("/forever", "no-cache")])
def test_header_line_sets_the_cache_policy_unless_it_is_immutable(client, route, policy):
    for suffix in ("/", "/?checksum=md5", "/a?checksum=md5"):
        for headers in ({}, {"If-None-Match": "*"}):
            assert client.get(route + suffix, headers).headers["cache-control"] == policy


def test_names_are_escaped_and_links_resolve_to_their_files(client):
    page = Page(client.get("/list/special/").text)
    assert page.tags.isdisjoint({"i", "script"})
    assert all(name.decode(errors="replace") in page.text_nodes for name in SPECIAL_NAMES)
    links = [link for link in page.links if link != "../"]
    assert links == [entry["href"] for entry in client.get("/list/special/", JSON).json()]
    targets = [urllib.parse.urljoin("/list/special/", link) for link in links]
    assert sorted(client.get(target).body for target in targets) == sorted(SPECIAL_NAMES)


def test_title_is_escaped(client):
    page = Page(client.get("/list/%3Cb%3E/").text)
    assert "b" not in page.tags and "/list/<b>/" in page.text_nodes


@pytest.mark.parametrize("accept, media_type", [
    ("*/*", "text/html; charset=utf-8"),
    ("text/html,application/json;q=0.9", "text/html; charset=utf-8"),
    ("application/json, text/plain, */*", "application/json"),
])
def test_accept_selects_the_format(client, accept, media_type):
    headers = client.get("/list/order/", {"Accept": accept}).headers
    assert (headers["content-type"], headers["vary"]) == (media_type, "Accept")


def test_unchanged_listing_returns_304(client):
    etag = client.get("/list/order/").headers["etag"]
    assert client.get("/list/order/", {"If-None-Match": etag}).status == 304
    assert client.get("/list/order/", {"If-None-Match": etag, **JSON}).status == 200


def test_listing_requires_the_option_and_a_directory_without_an_index(client):
    assert client.get("/list/indexed/").text == "index"
    assert client.get("/list/order").status == 301
    for target in "/unlisted/", "/list/nowhere/", "/list/order/a/":
        assert client.get(target).status == 404


def test_listing_is_invalidated_by_any_change(start):
    daemon = start("[route /]\nfiles = www\nlisting = on",
                   files={"www/top/sub/f": "", "www/elsewhere/target": ""})
    client, directory = daemon.client(), daemon.dir / "www/top"
    (directory / "link").symlink_to("../elsewhere/target")
    for size in range(1, 30):
        get_listing(client, "/top/")
        (directory / "file").write_bytes(bytes(size))
        assert get_listing(client, "/top/")["file"]["size"] == size
        (directory / "link").write_bytes(bytes(size))
        assert get_listing(client, "/top/")["link"]["size"] == size
        os.utime(directory / "sub", (0, 0))
        assert get_listing(client, "/top/")["sub"]["modified"].startswith("1970")
        (directory / "sub" / str(size)).touch()
        assert not get_listing(client, "/top/")["sub"]["modified"].startswith("1970")
        (directory / "file").unlink()
        assert "file" not in get_listing(client, "/top/")


def test_large_listing_is_complete_after_other_clients_disconnect(start):
    daemon = start("[route /]\nfiles = www\nlisting = on", files={"www/0": ""})
    for number in range(1, 20_000):
        os.link(daemon.dir / "www/0", daemon.dir / f"www/{number}")
    for _ in range(3):
        with daemon.connect() as connection:
            connection.send("GET /0 HTTP/1.1\r\nHost: a\r\n\r\nGET / HTTP/1.1\r\nHost: a\r\n\r\n")
            connection.socket.recv(1)  # closing with unread data sends RST
    assert list(get_listing(daemon.client(), "/")) == [str(number) for number in range(20_000)]


def test_chromium_shows_names_literally(daemon):
    assert "&lt;i&gt;" in render_page(daemon.url("/list/special/"))[0]
