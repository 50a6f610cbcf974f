"""Files that the last release stored are intact after an upgrade to this build."""

import hashlib
import os
import random
import shutil
import subprocess

import pytest

from support.paths import BINARY, REPOSITORY, is_sanitized
from support.stores import OPEN_STORE, get_base64_digest, read_tree, start_store

RELEASE_COMMIT = "00cf0c7"
FILES = {
    "empty": b"",
    "notes.txt": b"line\n" * 1000,
    "a/b/c/nested.bin": random.Random(1).randbytes(70_000),
    "large.bin": random.Random(2).randbytes(5 << 20),
}
INI = OPEN_STORE + "checksums = on\nmax_size = 8MiB\n"


@pytest.fixture
def release_binary():
    """Builds the release below build/, where later runs reuse it."""
    if is_sanitized():
        pytest.skip("the release is built without sanitizers")
    has_git_directory = (REPOSITORY / ".git").exists()
    if not has_git_directory or run_git("rev-parse", "--is-shallow-repository") == b"true\n":
        pytest.skip("needs the git history")
    source = REPOSITORY / f"build/release-{RELEASE_COMMIT}"
    source.mkdir(parents=True, exist_ok=True)
    subprocess.run(["tar", "-xC", source], input=run_git("archive", RELEASE_COMMIT), check=True)
    # The variables of a calling make must not reach this one. -w, because the release's Makefile
    # has -Werror and the compiler is newer than its code.
    result = subprocess.run(["make", f"-j{len(os.sched_getaffinity(0))}", "CFLAGS=-O0 -w",
                             "build/reactord"], cwd=source, env={"PATH": os.environ["PATH"]},
                            capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return source / "build/reactord"


def run_git(*arguments):
    return subprocess.run(["git", "-C", REPOSITORY, *arguments], stdout=subprocess.PIPE,
                          check=True).stdout


def install_binary(binary, directory):
    """Replaces the installed binary by a rename, as a package manager does."""
    shutil.copy(binary, directory / "new")
    return (directory / "new").rename(directory / "reactord")


def assert_files_are_served(daemon):
    with daemon.client() as client:
        for name, content in FILES.items():
            response = client.get(f"/{name}")
            assert (response.status, response.body) == (200, content)
            checksum = client.get(f"/{name}?checksum=sha256").text
            assert hashlib.sha256(content).hexdigest() in checksum


@pytest.mark.timeout(600)
def test_files_stored_by_the_release_survive_the_upgrade(start, temp_directory, release_binary):
    installed = install_binary(release_binary, temp_directory)
    daemon = start_store(start, INI, binary=installed)
    with daemon.client() as client:
        for name, content in FILES.items():
            digest = f"sha-256=:{get_base64_digest('sha256', content)}:"
            assert client.put(f"/{name}", content, {"Repr-Digest": digest}).status == 201

    old_workers = daemon.get_worker_pids()
    install_binary(BINARY, temp_directory)
    result = daemon.run_command("upgrade")
    if result.returncode != 0:
        assert "a restart is needed" in result.stderr
        assert set(old_workers) <= set(daemon.get_worker_pids())
        assert_files_are_served(daemon)
        assert daemon.stop() == 0
        daemon.check_log()
        daemon.launch(binary=installed)

    assert os.path.samefile(f"/proc/{daemon.pid}/exe", installed)
    assert_files_are_served(daemon)
    assert read_tree(daemon.store) == FILES
    with daemon.client() as client:
        assert client.put("/over-quota", bytes(4 << 20)).status == 507
        assert client.put("/notes.txt", b"replaced").status == 204
