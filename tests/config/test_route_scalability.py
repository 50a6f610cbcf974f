"""The CPU time of `check`, start and reload is linear in the number of routes."""

import resource
import tempfile
from pathlib import Path

import pytest

from support.accounts import make_password_line
from support.paths import is_sanitized

ROUTE_TEMPLATES = {
    "nested_files": "[route /{0}]\nfiles = www/{0}\nallow = 127.0.0.1\n",
    "shared_directory": "[route host{0}.test/]\nfiles = www\n",
    "stores": "[route host{0}.test/a]\nstore = stores/{0}\nanonymous_writes = on\n",
    "shadowed_proxies": "[route host{0}.test/]\nproxy = unix:site{0}\n"
                        "[route /{0}]\nproxy = unix:admin\nallow = 127.0.0.1\n",
}
SMALL_COUNT, LARGE_COUNT = 500, 8000


def get_child_cpu_seconds():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


@pytest.fixture
def tmpfs_directory():
    """Thousands of directories take too long to create and remove on a disk."""
    with tempfile.TemporaryDirectory(dir="/dev/shm") as directory:
        Path(directory).chmod(0o755)
        yield Path(directory)


@pytest.mark.skipif(is_sanitized(), reason="measures CPU time")
@pytest.mark.timeout(300)
@pytest.mark.parametrize("kind", ROUTE_TEMPLATES)
def test_cpu_time_is_linear_in_route_count(tmpfs_directory, start, kind):
    def measure_cpu_seconds(route_count):
        template = ROUTE_TEMPLATES[kind]
        directory = tmpfs_directory / str(route_count)
        directory.mkdir()
        daemon = start("[route /]\nfiles = www\n[route /guarded]\nfiles = www/guarded\n"
                       "basic_auth = users\n" * (kind == "nested_files")
                       + "[route /store]\nstore = www\nanonymous_writes = on\n"
                       * (kind == "shared_directory")
                       + "".join(map(template.format, range(route_count))),
                       {"www/guarded/": "", "stores/": "", "users": make_password_line("a", "b")},
                       directory=directory, launch=False)
        (daemon.dir / "www").chmod(0o777)
        for parent in ("www", "stores"):
            for index in range(route_count if f"{parent}/{{0}}" in template else 0):
                (daemon.dir / parent / str(index)).mkdir()
                (daemon.dir / parent / str(index)).chmod(0o777)
        initial_seconds = get_child_cpu_seconds()
        assert daemon.run_command("check").returncode == 0
        daemon.launch()
        assert daemon.run_command("reload").returncode == 0
        assert daemon.stop() == 0
        return get_child_cpu_seconds() - initial_seconds

    ratio = measure_cpu_seconds(LARGE_COUNT) / measure_cpu_seconds(SMALL_COUNT)
    assert ratio < 2.5 * LARGE_COUNT / SMALL_COUNT
