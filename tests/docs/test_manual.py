"""The manual's ini blocks and links, and the configs in conf/examples."""

import hashlib
import re
from pathlib import Path

import pytest

from support.accounts import make_password_line
from support.backend import Backend, Listener
from support.certificates import get_root_ca, get_localhost_certificate
from support.daemon import run_reactord
from support.paths import REPOSITORY, write_files
from support.tls import connect_tls

PAGES = [REPOSITORY / "README.md", *sorted(REPOSITORY.glob("docs/*.md"))]
INI_BLOCKS = {
    f"{page.name}:{page.read_text().count(chr(10), 0, block.start()) + 1}": block[1]
    for page in PAGES for block in re.finditer(r"```ini\n(.*?)```", page.read_text(), re.S)}
TOKEN = hashlib.sha256(b"token").hexdigest()


def make_path_contents():
    """Returns the file content for each ini key that takes a path; None means a directory."""
    users = make_password_line("ann", "secret")
    certificate, ca_bundle = get_localhost_certificate(), get_root_ca().cert.read_text()
    return dict(files=None, store=None, access_log="", write_tokens=TOKEN, ticket_keys=TOKEN * 2,
                cert=certificate.cert.read_text(), key=certificate.key.read_text(),
                basic_auth=users, write_users=users, client_ca=ca_bundle, backend_ca=ca_bundle)


def relocate_paths(ini, directory):
    """Rewrites every path in `ini` to be below `directory`, and creates a valid file there."""
    contents = make_path_contents()

    def relocate_path(match):
        key, path = match[1], directory / match[2].lstrip("/")
        write_files(directory,
                    {f"{path}/": ""} if contents[key] is None else {str(path): contents[key]})
        if key == "store":
            path.chmod(0o777)
        return f"{key} = {path}"

    ini = re.sub(rf"^({'|'.join(contents)}) = (?!off|stdout)(\S+)", relocate_path, ini,
                 flags=re.M)
    for root, page in re.findall(r"^files = (\S+)[^[]*?^error_page = \d+ (\S+)", ini, re.M):
        Path(root + page).touch()
    return ini


def add_required_sections(ini):
    """Returns `ini` with any listener, route or certificate section that the example omits."""
    if not re.search(r"^\[(listen|tcp) ", ini, re.M):
        ini += "\n[listen any]\naddress = 127.0.0.1:8080\n"
    if re.search(r"^\[listen ", ini, re.M) and not re.search(r"^\[route ", ini, re.M):
        ini += "\n[route /]\nrespond = any\n"
    if re.search(r"^tls = on", ini, re.M) and "[certificate " not in ini:
        ini += "\n[certificate any]\ncert = any.pem\nkey = any.key\n"
    return ini


@pytest.mark.parametrize("block_location", INI_BLOCKS)
def test_an_ini_block_passes_check(temp_directory, block_location):
    ini = add_required_sections(INI_BLOCKS[block_location])
    (temp_directory / "block.ini").write_text(relocate_paths(ini, temp_directory))
    result = run_reactord("check", "--config", temp_directory / "block.ini")
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        headings = re.findall(r"^#+ (.*)", target.read_text(), re.M) if anchor else []
        assert not anchor or anchor in [re.sub(r"[^\w -]", "", heading).replace(" ", "-").lower()
                                        for heading in headings]


def test_the_readme_lists_every_page():
    assert all(f"(docs/{page.name})" in PAGES[0].read_text() for page in PAGES[1:])


@pytest.fixture
def start_example(start, temp_directory):
    def start_daemon(name, files=(), **backends):
        """Each listener's port becomes ports["NUMBER"]; port_NUMBER replaces that backend."""
        ini = relocate_paths((REPOSITORY / "conf/examples" / name).read_text(), temp_directory)
        ini = re.sub(r"^address = \S*:(\d+)", r"address = 127.0.0.1:$port_\1", ini, flags=re.M)
        for key, backend in backends.items():
            ini = ini.replace(key.replace("port_", "127.0.0.1:"), str(backend))
        return start(ini, dict(files), directory=temp_directory)
    return start_daemon


def send_request(connection, target, method="GET", headers="", body=""):
    return connection.send_request(f"{method} {target} HTTP/1.1\r\nHost: localhost\r\n{headers}"
                                   f"Content-Length: {len(body)}\r\n\r\n{body}")


def test_static_site(start_example):
    daemon = start_example("static-site.ini", {
        "var/www/site/about.html": "about", "var/www/site/404.html": "not found",
        "var/www/acme/.well-known/acme-challenge/challenge": "challenge"})
    plaintext_connection = daemon.connect(daemon.ports["80"])
    redirect = send_request(plaintext_connection, "/about?a")
    assert redirect.headers["location"] == "https://localhost/about?a"
    challenge = send_request(plaintext_connection, "/.well-known/acme-challenge/challenge")
    assert challenge.text == "challenge"
    with connect_tls(daemon.ports["443"]) as tls_connection:
        assert send_request(tls_connection, "/about").text == "about"
        assert send_request(tls_connection, "/other").text == "not found"


def test_app_with_node(start_example):
    with Backend() as backend:
        daemon = start_example("app-with-node.ini", {
            "srv/app/current/index.html": "app", "srv/app/current/assets/a.1f.js": "script",
        }, port_3000=backend)
        connection = daemon.connect(daemon.ports["8080"])
        assert send_request(connection, "/users/jo").text == "app"
        assert "immutable" in send_request(connection, "/assets/a.1f.js").headers["cache-control"]
        assert send_request(connection, "/api/users").status == 200
        assert backend.count("/users") == 1


def test_download_mirror(start_example):
    daemon = start_example("download-mirror.ini", {"srv/mirror/a.iso": "token"})
    public, admin = daemon.connect(daemon.ports["8080"]), daemon.connect(daemon.ports["9090"])
    assert "a.iso" in send_request(public, "/").text
    assert send_request(public, "/?checksum=sha256").text == f"{TOKEN}  a.iso\n"
    assert send_request(public, "/metrics").status == 404
    assert send_request(admin, "/metrics").status == 200


def test_build_cache(start_example):
    daemon = start_example("build-cache.ini")
    connection = daemon.connect(daemon.ports["8080"])
    assert send_request(connection, "/ab/cd", "PUT", body="object").status == 401
    authorization = f"Authorization: Bearer {TOKEN}\r\n"
    assert send_request(connection, "/ab/cd", "PUT", authorization, "object").status == 201
    assert send_request(connection, "/ab/cd").text == "object"


def test_tcp_relay(start_example):
    with Listener() as primary, Backend() as standby:
        primary.close()
        daemon = start_example("tcp-relay.ini", port_5432=primary, port_5433=standby)
        assert send_request(daemon.connect(daemon.ports["15432"]), "/query").status == 200
        assert standby.count("/query") == 1
