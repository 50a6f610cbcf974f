"""The fixtures and markers of the whole suite.

A handler's tests share one daemon, and run over every protocol:

    @pytest.fixture(scope="module")
    def daemon(start_for_module):
        return start_for_module("[route /]\\nfiles = www", files={"www/a.txt": "hello"})

    def test_file_is_served(client):
        assert client.get("/a.txt").text == "hello"

A test that needs a daemon of its own calls `start`, then `daemon.client(protocol)` or
`daemon.connect()`. A module's daemon, and that of a test that takes `protocol`, also listens
for TLS on $port_tls; `start(..., tls=True)` requests that.
"""

import contextlib
import os
import resource
import signal
import threading

import hypothesis
import pytest

from support.backend import Backend
from support.client import PROTOCOLS
from support.daemon import Daemon
from support.paths import temporary_directory

TEST_TIMEOUT_SECONDS = 90

hypothesis.settings.register_profile(
    "quick", max_examples=50, derandomize=True, database=None, deadline=None,
    suppress_health_check=list(hypothesis.HealthCheck))
hypothesis.settings.load_profile("quick")


def pytest_addoption(parser):
    parser.addoption("--full", action="store_true",
                     help="run overload tests on every protocol, scalability tests at full size")


def pytest_configure():
    os.umask(0o022)  # workers must be able to read what tests write
    _, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard_limit, hard_limit))
    os.environ.pop("UV_THREADPOOL_SIZE", None)
    os.environ.setdefault("UBSAN_OPTIONS", "print_stacktrace=1")


def pytest_runtest_setup(item):
    needs_fuse = item.get_closest_marker("fuse")
    if (needs_fuse or item.get_closest_marker("root")) and os.geteuid() != 0:
        pytest.skip("needs root")
    if needs_fuse and not os.access("/dev/fuse", os.R_OK | os.W_OK):
        abort_test = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        abort_test("needs /dev/fuse")


@pytest.fixture(autouse=True)
def enforce_timeout(request):
    marker = request.node.get_closest_marker("timeout")
    seconds = marker.args[0] if marker else TEST_TIMEOUT_SECONDS
    # xdist sometimes runs tests off the main thread, where no signal can interrupt them.
    if threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGALRM, lambda *_: pytest.fail(f"timed out after {seconds} s"))
        signal.alarm(seconds)
    yield
    signal.alarm(0)


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport(item):
    report = (yield).get_result()
    if report.failed:
        for daemon in _running_daemons:
            if daemon.process:
                report.sections.append((f"log of reactord {daemon.pid}", daemon.log[-8000:]))


_running_daemons = []


def _provide_start_function(tls_by_default):
    with contextlib.ExitStack() as stack:
        def start(ini=None, files=None, directory=None, launch=True, tls=tls_by_default, **options):
            """Writes `files` and `ini` to a temporary directory, and returns the daemon once it is
            ready. `options` are passed to Daemon.launch."""
            daemon = Daemon(directory or stack.enter_context(temporary_directory()), tls)
            _running_daemons.append(daemon)
            stack.callback(_running_daemons.remove, daemon)
            stack.callback(daemon.finish)
            daemon.write(files or {})
            if ini is not None:
                daemon.configure(ini)
            if launch:
                daemon.launch(**options)
            return daemon
        yield start


@pytest.fixture
def temp_directory():
    """An empty directory that workers can access."""
    with temporary_directory() as directory:
        yield directory


@pytest.fixture
def start(temp_directory, request):
    """Depends on `temp_directory`, so that the directory outlives a daemon that serves it."""
    yield from _provide_start_function("protocol" in request.fixturenames)


@pytest.fixture(scope="module")
def start_for_module():
    yield from _provide_start_function(True)


@pytest.fixture(scope="module")
def backend():
    with Backend() as running:
        yield running


@pytest.fixture(params=PROTOCOLS)
def protocol(request):
    return request.param


@pytest.fixture
def client(daemon, protocol):
    """A client of the module's `daemon`, once for each protocol."""
    with daemon.client(protocol) as connected:
        yield connected
    daemon.check_log()


@pytest.fixture
def connection(daemon):
    """A raw connection to the module's `daemon`."""
    with daemon.connect() as connected:
        yield connected
    daemon.check_log()
