"""Under a limit on address space, the daemon either serves or fails to start with an error."""

import os

import pytest

from support.paths import is_sanitized
from support.waiting import wait_until

pytestmark = pytest.mark.skipif(is_sanitized(), reason="AddressSanitizer maps terabytes")

MIB = 1024 * 1024
INI = "[route /]\nfiles = www\n[route /hash]\napi = hash"


def assert_serves(daemon, files):
    with daemon.client() as client:
        for path, content in files.items():
            assert client.get(path.removeprefix("www")).body == content
        assert client.post("/hash", bytes(300_000)).status == 200


@pytest.mark.parametrize("limits", [
    [f"--as={400 * MIB}"], [f"--as={360 * MIB}"], [f"--data={150 * MIB}"],
    [f"--as={1024 * MIB}", f"--stack={64 * MIB}"]], ids=" ".join)
def test_files_larger_in_total_than_the_limit_are_served(start, limits):
    content = os.urandom(MIB - 1)
    files = {f"www/{index}.bin": content for index in range(200)}
    daemon = start(INI, {"www/0.bin": content}, wrapper=["prlimit", *limits])
    for path in list(files)[1:]:
        os.link(daemon.dir / "www/0.bin", daemon.dir / path)
    assert_serves(daemon, files)


@pytest.mark.parametrize("limit_mib", range(240, 381, 15))
def test_a_low_limit_serves_or_is_named(start, limit_mib):
    files = {"www/a.txt": b"hello"}
    daemon = start(INI, files, wrapper=["prlimit", f"--as={limit_mib * MIB}"], ready=False)
    daemon.expect_status = None
    wait_until(lambda: "ready" in daemon.log or daemon.process.poll() is not None)
    if "ready" in daemon.log:
        assert_serves(daemon, files)
    else:
        assert daemon.wait() == 1
        assert "address space" in daemon.log or "memory" in daemon.log
