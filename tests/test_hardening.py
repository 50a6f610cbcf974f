"""The release build has the hardening features that the Makefile enables."""

import re
import subprocess

import pytest

from support.paths import BINARY, REPOSITORY

pytestmark = pytest.mark.skipif(BINARY != REPOSITORY / "build/reactord",
                                reason="only the release build is hardened")

PROTECTIONS = {
    "position-independent": r"Flags:.* PIE",
    "read-only relocations": r"GNU_RELRO",
    "immediate binding": r"BIND_NOW",
    "no executable stack": r"GNU_STACK.* RW  ",
    "stack protector": r"__stack_chk_fail",
    "_FORTIFY_SOURCE": r"__\w*printf_chk",
}


@pytest.mark.parametrize("protection", PROTECTIONS)
def test_binary_is_hardened(protection):
    description = subprocess.check_output(
        ["readelf", "--wide", "--segments", "--dynamic", "--dyn-syms", BINARY], text=True)
    assert re.search(PROTECTIONS[protection], description)
