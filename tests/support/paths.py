"""Paths of the repository and the programs under test, and temporary directories."""

import contextlib
import os
import shutil
import tempfile
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parents[2]
BINARY = Path(os.environ.get("REACTORD", REPOSITORY / "build/reactord")).resolve()


def is_sanitized():
    """AddressSanitizer quarantines freed memory, which invalidates memory measurements."""
    return b"__asan_init" in BINARY.read_bytes()


def get_test_program(name):
    """Returns the path of the program that `make test-programs` builds from tests/NAME.c."""
    path = BINARY.parent / "tests" / name
    assert path.exists(), f"{path} is missing: run `make test-programs`"
    return path


@contextlib.contextmanager
def temporary_directory():
    """Workers run as nobody, who cannot enter pytest's tmp_path or a private TMPDIR."""
    path = Path(tempfile.mkdtemp(prefix="reactord-test-", dir="/tmp"))
    path.chmod(0o755)
    try:
        yield path
    finally:
        shutil.rmtree(path, ignore_errors=True)


def write_files(directory, files):
    """Writes {relative path: text or bytes}. A path with a trailing slash creates a directory."""
    for name, content in files.items():
        path = directory / name
        if name.endswith("/"):
            path.mkdir(parents=True, exist_ok=True)
        else:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content.encode() if isinstance(content, str) else content)
