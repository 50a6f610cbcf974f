"""Nothing outside the root, and nothing private inside it, can be reached."""

import contextlib
import os
import socket
import stat
import threading

import pytest

BCRYPT = "$2b$04$" + "." * 53
LINKS = {
    "relative": "a.txt", "absolute": "$dir/www/a.txt", "chain": "relative", "directory": "sub",
    "round": "../www/sub/../a.txt", "top": ".", "volume": "..data/b.txt", "..data": "..2024",
    "out": "../private/a.txt", "out-absolute": "$dir/private/a.txt", "up": "..",
    "out-dir": "../private", "sibling": "../www-old/a.txt", "loop": "loop", "dangling": "absent",
    "to-dotfile": ".env", "to-dot-dir": ".git", "to-ini": "../reactord.ini",
    "sub/index.html": "../../private/a.txt",
}


@pytest.fixture(scope="module")
def daemon(start_for_module):
    public = ["a.txt", "sub/a.txt", "..2024/b.txt", ".well-known/a.txt"]
    private = [".env", ".git/config", "sub/.hidden", ".well-known/.a", "sub/.well-known/a.txt",
               "../private/a.txt", "../www-old/a.txt"]
    started = start_for_module("""
        [route /]
        files = www
        [route /links]
        files = www
        outside_symlinks = on
        [route /dots]
        files = www
        dotfiles = on
        """, files={f"www/{name}": "public" for name in public}
        | {f"www/{name}": "private" for name in private})
    for name, target in LINKS.items():
        (started.dir / "www" / name).symlink_to(started.expand(target))
    return started


def test_symlinks_within_root_are_served(client):
    for path in ["relative", "absolute", "chain", "directory/a.txt", "round", "top/top/a.txt",
                 "volume", ".well-known/a.txt", "sub/../a.txt"]:
        assert client.get(f"/{path}").text == "public", path


def test_escaping_symlinks_and_dotfiles_are_not_found(client):
    for path in ["out", "out-absolute", "out-dir", "out-dir/a.txt", "up/www/a.txt", "sibling",
                 "sub/", "loop", "dangling", "top/" * 50 + "a.txt", ".env", "%2eenv", ".git",
                 ".git/config", "sub/.hidden", ".well-known/.a", "sub/.well-known/a.txt",
                 "to-dotfile", "to-dot-dir/config", "..data/b.txt", "links/.env", "dots/out"]:
        assert client.get(f"/{path}").status == 404, path


def test_encoded_dot_segments_cannot_escape_root(client):
    for path in ["../private/a.txt", "%2e%2e/private/a.txt", "sub/../../private/a.txt",
                 "dots/../../private/a.txt", "dots/.%2e/.%2e/private/a.txt", "..\\private\\a.txt",
                 "dots/%252e%252e/private/a.txt", "dots/%c0%ae%c0%ae/private/a.txt"]:
        assert client.get(f"/{path}").status in (400, 404), path
    for path in ["sub%2Fa.txt", "..%2fprivate%2fa.txt", "a.txt%00"]:
        assert client.get(f"/{path}").status == 400, path


def test_route_options_allow_dotfiles_and_outside_symlinks(client):
    for path in ["links/out", "links/out-dir/a.txt", "dots/.env", "dots/to-dot-dir/config"]:
        assert client.get(f"/{path}").text == "private", path
    assert client.get("/links/to-ini").status == 404


def test_special_files_are_rejected_without_blocking_a_thread(daemon, client, protocol):
    directory = daemon.dir / "www" / protocol
    directory.mkdir()
    names = [f"fifo{number}" for number in range(40)]
    for name in names:
        os.mkfifo(directory / name)
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(directory / "socket"))
    with contextlib.suppress(PermissionError):
        os.mknod(directory / "zero", stat.S_IFCHR | 0o666, os.makedev(1, 5))
    for name in [*names, "socket", "zero"]:
        assert client.get(f"/{protocol}/{name}").status == 404


@pytest.mark.parametrize("swapped", ["file", "directory"])
def test_symlink_race_does_not_expose_private_file(start, swapped):
    daemon = start("[route /]\nfiles = www",
                   files={"www/real/a.txt": "public", "private/a.txt": "private"})
    tail = "/a.txt" if swapped == "file" else ""
    real, link, name = (daemon.dir / "www" / part for part in (f"real{tail}", "link", "name"))
    link.symlink_to(f"../private{tail}")
    done = threading.Event()

    def swap():
        while not done.is_set():
            for source in (real, link):
                os.rename(source, name)
                os.rename(name, source)

    swapper = threading.Thread(target=swap)
    swapper.start()
    try:
        client = daemon.client()
        bodies = {client.get("/name" if tail else "/name/a.txt").text for _ in range(500)}
    finally:
        done.set()
        swapper.join()
    assert "private" not in bodies


def test_the_ini_is_not_found_by_any_name(start):
    daemon = start("[route /]\nfiles = .", files={"a.txt": "public"})
    client = daemon.client()
    (daemon.dir / "soft.txt").symlink_to("reactord.ini")
    os.link(daemon.config, daemon.dir / "hard.txt")
    for name in ("reactord.ini", "soft.txt", "hard.txt"):
        assert client.get(f"/{name}").status == 404
    # As an editor saves it: the old file becomes a backup, and a new one takes its name.
    os.rename(daemon.config, daemon.dir / "backup.txt")
    daemon.configure("[route /]\nfiles = .")
    os.link(daemon.config, daemon.dir / "new.txt")
    for name in ("new.txt", "reactord.ini", "soft.txt", "backup.txt"):
        assert client.get(f"/{name}").status == 404
    assert client.get("/a.txt").text == "public"
    daemon.config.chmod(0o600)
    assert client.get("/reactord.ini").status == 404


def test_token_and_password_files_are_not_found_on_other_routes(start):
    files = {"store/": "", "www/tokens.txt": "t" * 32, "www/users.txt": f"jo:{BCRYPT}"}
    daemon = start("""
        [route /]
        files = www
        [route /store]
        store = store
        write_tokens = www/tokens.txt
        basic_auth = www/users.txt
        """, files=files, launch=False)
    (daemon.dir / "store").chmod(0o777)
    daemon.launch()
    client = daemon.client()
    assert client.get("/tokens.txt").status == client.get("/users.txt").status == 404


def test_file_that_reuses_inode_of_protected_file_is_served(start):
    daemon = start("[route /]\nfiles = .")
    daemon.config.unlink()
    daemon.write({f"{number}.txt": "public" for number in range(20)})
    client = daemon.client()
    assert {client.get(f"/{number}.txt").text for number in range(20)} == {"public"}


def test_a_log_is_not_found_even_once_rotated(start):
    daemon = start("[server]\naccess_log = www/access.log\n[route /]\nfiles = www",
                   files={"www/access.log": ""})
    client = daemon.client()
    assert client.get("/access.log").status == 404
    os.rename(daemon.dir / "www/access.log", daemon.dir / "www/access.log.1")
    assert client.get("/access.log.1").status == 404


def test_logs_that_were_rotated_before_the_start_are_not_found(start):
    earlier = ["access.log.1", "access.log.2.gz", "access.log-20260131"]
    public = ["access.log.html", "other/access.log.1"]
    daemon = start("[server]\naccess_log = logs/access.log\n"
                   "[route /]\nfiles = www\nlisting = on",
                   files={f"www/{name}": "text" for name in earlier + public}, launch=False)
    (daemon.dir / "logs").symlink_to("www")
    (daemon.dir / "www/link").symlink_to("access.log.1")
    daemon.launch()
    client = daemon.client()
    listing = client.get("/").text
    for name in earlier + ["link"]:
        assert client.get(f"/{name}").status == 404 and f'{name}"' not in listing
    assert {client.get(f"/{name}").text for name in public} == {"text"}
    assert 'access.log.html"' in listing


@pytest.mark.root
def test_hard_link_to_secret_in_inaccessible_directory_is_not_found(start, temp_directory):
    daemon = start(f"[route /]\nfiles = {temp_directory}", launch=False)
    daemon.dir.chmod(0o700)
    os.link(daemon.config, temp_directory / "hard.txt")
    daemon.launch()
    assert daemon.client().get("/hard.txt").status == 404
