"""No route serves a backup copy of a secret that is inside a served directory."""

import subprocess

import pytest

from support.accounts import make_password_line
from support.certificates import get_localhost_certificate
from support.waiting import wait_until

COPY_NAMES = ["{name}.bak", "{name}~", "{name}.~1~", "{name}.orig", "{name}.dpkg-old", "{name}e",
              "{name}-20270101", "{name}.1.gz", ".{name}.swp", "#{name}#", "old-{name}",
              "{stem}.old", "{stem} (copy){suffix}", "{stem}2{suffix}"]
PUBLIC_NAMES = ["tokens.html", "users.css", "monkey.pem", "reactord.tar.gz", "docs/tokens.bak"]


@pytest.fixture
def server(start):
    daemon = start(f"""
        [server]
        ticket_keys = tickets
        [certificate site]
        cert = {get_localhost_certificate().cert}
        key = key.pem
        [route /]
        files = .
        dotfiles = on
        listing = on
        [route /store]
        store = store
        write_tokens = tokens
        write_users = linked
        """, {"store/": "", "tokens": "a" * 32, "users.txt": make_password_line("ada", "lovelace"),
              "key.pem": get_localhost_certificate().key.read_text(), "tickets": "ab" * 64,
              **dict.fromkeys(PUBLIC_NAMES, "public")}, launch=False, tls=True)
    (daemon.dir / "store").chmod(0o777)
    (daemon.dir / "linked").symlink_to("users.txt")
    daemon.launch()
    return daemon


def reload_daemon(daemon):
    assert daemon.run_command("reload").returncode == 0
    wait_until(lambda: len(daemon.get_worker_pids()) == 1, "the old worker to exit")


def test_copies_are_not_served_or_listed(server):
    copies = {}
    for name in "tokens", "users.txt", "key.pem", "tickets", "reactord.ini":
        path = server.dir / name
        copies |= {template.format(name=name, stem=path.stem, suffix=path.suffix): path.read_text()
                   for template in COPY_NAMES}
    server.write(copies)
    client = server.client()
    listed = {entry["name"] for entry in client.get("/", {"Accept": "application/json"}).json()}
    assert "tokens.html" in listed and not listed & copies.keys()
    for name in copies:
        assert client.get("/" + name.replace("#", "%23").replace(" ", "%20")).status == 404, name
    assert {client.get(f"/{name}").text for name in PUBLIC_NAMES} == {"public"}


def test_replaced_secret_is_not_served_after_reload(server):
    (server.dir / "tokens").rename(server.dir / "docs/unrelated")
    server.write({"tokens": "b" * 32})
    subprocess.run(["sed", "-i.bak", "s/b/c/", server.dir / "tokens"], check=True)
    reload_daemon(server)
    client = server.client()
    assert client.get("/tokens.bak").status == client.get("/docs/unrelated").status == 404
