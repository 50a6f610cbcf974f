"""The store with curl and ccache."""

import os
import random
import subprocess

import pytest

from support.accounts import make_password_line
from support.stores import get_base64_digest, read_tree, start_store


@pytest.fixture
def daemon(start):
    return start_store(start, """
[route /cache]
store = store
basic_auth = readers
write_users = writers
write_tokens = tokens
""", {"readers": make_password_line("bob", "reads"), "writers": make_password_line("ada", "writes"),
      "tokens": "sesame\n"})


def test_curl(daemon, temp_directory):
    def run_curl(*arguments, **options):
        command = ["curl", "-qs", "--noproxy", "*", "-o", os.devnull, "-w",
                   "%{http_code} %{size_upload}", *arguments]
        return subprocess.run(command, capture_output=True, **options).stdout.decode().split()
    body, file, url = random.Random(1).randbytes(3 << 20), temp_directory / "a.tar", daemon.url(
        "/cache/")
    file.write_bytes(body)
    digest = f"Repr-Digest: sha-256=:{get_base64_digest('sha256', body)}:"
    assert run_curl("-T", file, "--expect100-timeout", "20", url) == ["401", "0"]
    assert run_curl("-T", file, "-H", digest, "--oauth2-bearer", "sesame", url)[0] == "201"
    assert run_curl("-T", "-", "-u", "ada:writes", url + "piped", input=body)[0] == "201"
    assert run_curl("-T", file, "--anyauth", "-u", "ada:writes", url + "v1/")[0] == "201"
    assert run_curl("-T", file, "-C", "5", "-u", "ada:writes", url)[0] == "400"
    assert read_tree(daemon.store) == {"a.tar": body, "piped": body, "v1/a.tar": body}


def test_second_ccache_build_with_an_empty_local_cache_hits_every_object(daemon, temp_directory):
    names = [f"unit{number}" for number in range(5)]
    for name in names:
        (temp_directory / f"{name}.c").write_text(f"int {name}(void) {{ return 1; }}\n")

    def run_build(cache):
        environment = {"PATH": os.environ["PATH"], "CCACHE_DIR": temp_directory / cache,
                       "CCACHE_REMOTE_STORAGE": daemon.url("/cache") + "|bearer-token=sesame"
                       "|connect-timeout=20000|operation-timeout=20000"}
        for arguments in *(["gcc", "-c", f"{name}.c"] for name in names), ["--print-stats"]:
            report = subprocess.check_output(["ccache", *arguments], cwd=temp_directory,
                                             env=environment)
        counts = {key.decode(): int(count) for key, count in map(bytes.split, report.splitlines())}
        assert counts["remote_storage_error"] == 0
        hits = counts["direct_cache_hit"] + counts["preprocessed_cache_hit"]
        return hits, counts["cache_miss"], [(temp_directory / f"{name}.o").read_bytes()
                                            for name in names]
    *first, objects = run_build("first")
    assert first == [0, 5]
    assert run_build("second") == (5, 0, objects)
