"""A daemon with every handler, whose worker can have any call fail or block.

A sweep runs one scenario repeatedly, and injects the fault one call later each time, until the
scenario ends before that call. By default a sweep uses a seeded sample of the calls; FAULTS=all
uses every call, protocol and fault type.
"""

import collections
import contextlib
import ctypes
import enum
import mmap
import os
import random
import socket

from support import scenarios
from support.certificates import get_localhost_certificate
from support.client import PROTOCOLS
from support.metrics import Metrics
from support.paths import get_test_program
from support.processes import get_descriptors
from support.raw_connection import RawConnection, open_socket
from support.response import Truncated
from support.scenario_site import Site, format_ini, start_backends
from support.waiting import TIMEOUT_SECONDS, wait_until

EXHAUSTIVE = os.environ.get("FAULTS") == "all"

Kind = enum.IntFlag("Kind", "ALLOCATION JOB DISK_READ DISK_WRITE SOCKET ACCEPT")
DISK = Kind.DISK_READ | Kind.DISK_WRITE


class Plan(ctypes.Structure):
    """Shared with tests/faults/injector.c."""

    _fields_ = [(name, ctypes.c_int) for name in
                "process kind program_only countdown persistent error generation hit_count".split()]

    def arm(self, kind, step, error=0, persistent=False):
        """Call number `step` of `kind` fails with `error`, or blocks if `error` is 0."""
        self.countdown, self.error, self.persistent, self.hit_count = step, error, persistent, 0
        self.kind = kind

    def disarm(self):
        self.kind = 0
        self.generation += 1


def launch_with_plan(daemon, **options):
    with open(daemon.dir / "plan", "w+b") as file:
        file.truncate(ctypes.sizeof(Plan))
        plan = Plan.from_buffer(mmap.mmap(file.fileno(), 0))
    daemon.launch(env={
        "LD_PRELOAD": str(get_test_program("faults/injector")), "FAULT_PLAN": daemon.dir / "plan",
        "ASAN_OPTIONS": os.environ.get("ASAN_OPTIONS", "") + ":verify_asan_link_order=0",
    }, **options)
    return plan


class WatchedConnection(RawConnection):
    """Calls `on_wait` repeatedly while it blocks, so that a test can act during a scenario
    without a thread."""

    POLL_SECONDS = 0.002

    def __init__(self, connection, on_wait):
        super().__init__(connection)
        self._on_wait = on_wait
        connection.settimeout(self.POLL_SECONDS)

    def _retry_on_timeout(self, action, *arguments):
        for _ in range(int(TIMEOUT_SECONDS / self.POLL_SECONDS)):
            with contextlib.suppress(TimeoutError):
                return action(*arguments)
            self._on_wait()
        raise AssertionError("timed out: the daemon neither responded nor disconnected")

    def _fill_buffer(self):
        return self._retry_on_timeout(super()._fill_buffer)

    def send(self, data):
        remaining = memoryview(data.encode() if isinstance(data, str) else data)
        while remaining:
            remaining = remaining[self._retry_on_timeout(self.socket.send, remaining):]


class ScenarioClient:
    """The client interface that scenarios.py requires, over WatchedConnection."""

    def __init__(self, daemon, protocol, on_wait=lambda: None):
        self.on_wait = on_wait
        self.connections = []
        self._daemon = daemon
        self.http = PROTOCOLS[protocol](daemon)
        open_connection = self.http.open_connection
        self.http.open_connection = lambda: self._watch(open_connection().socket)

    def _watch(self, connection):
        self.connections.append(WatchedConnection(connection, lambda: self.on_wait()))
        return self.connections[-1]

    def connect_tcp(self, section):
        return self._watch(open_socket(self._daemon.ports[section]))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for connection in self.connections:
            connection.close()


def try_scenario(scenario, test_client):
    """Returns False on a failure that a client can detect. Raises on an incorrect response."""
    try:
        scenario(test_client)
    except (scenarios.ServerError, Truncated, *RawConnection.DISCONNECT_ERRORS):
        return False
    return True


def generate_steps(kind, seed):
    """Yields 1, 2, 3 and so on. For frequent kinds, a sample has growing gaps to bound its time."""
    is_sample = not EXHAUSTIVE and kind in (Kind.ALLOCATION, Kind.SOCKET)
    generator, step = random.Random(seed), 1
    while True:
        yield step
        step += generator.randint(1, 1 + step // 2) if is_sample else 1


class Harness:
    def __init__(self, start, stack, server_keys="", **options):
        self.backends = start_backends(stack)
        ini = format_ini(self.backends, server_keys) + get_localhost_certificate().section()
        self.daemon = start(ini, tls=True, launch=False, directory=options.pop("directory", None))
        self.dir = self.daemon.dir
        self.site = Site(self.dir)
        self.plan = launch_with_plan(self.daemon, **options)
        stack.callback(self.plan.disarm)
        self.attach_to_worker()

    def attach_to_worker(self):
        """libuv aborts if it cannot start its pool or grow its watcher table, so both are
        triggered before any fault."""
        self.plan.process, = self.daemon.get_worker_pids()
        with contextlib.ExitStack() as clients:
            for _ in range(16):
                assert clients.enter_context(self.create_client()).http.get("/health").status == 200
        self._monitor = self.daemon.client()
        self._baseline_descriptors = None
        self.assert_idle()
        self._baseline_descriptors = self._count_descriptors()
        self._baseline_descriptors["pipe"] += 2  # the first splice opens a permanent pipe

    def create_client(self, protocol="http1", **options):
        return ScenarioClient(self.daemon, protocol, **options)

    def get_connected_client(self, prepare, protocol):
        """Returns a client that is already connected, if the scenario uses HTTP."""
        test_client = self.create_client(protocol)
        if prepare not in scenarios.RAW:
            assert test_client.http.get("/health").status == 200
        return test_client

    def run_scenario(self, scenario):
        with self.create_client() as test_client:
            scenario(test_client)

    def ping(self):
        """Waits until the loop has processed all earlier socket events."""
        for _ in range(2):
            assert self._monitor.get("/health").status == 200

    def get_metrics(self):
        """Retries, because a scrape is a pool job and may exceed a short pool_timeout."""
        def try_scrape():
            response = self._monitor.get("/metrics")
            return response.status == 200 and response.text
        return Metrics(wait_until(try_scrape))

    def _count_descriptors(self):
        return collections.Counter(target.split(":[")[0]
                                   for target in get_descriptors(self.plan.process))

    def _get_resources_in_use(self):
        """Returns the nonzero counts, excluding the connection and the job of the scrape."""
        for backend in self.backends:
            for peer in list(backend.peers):
                with contextlib.suppress(OSError):
                    peer.socket.shutdown(socket.SHUT_RDWR)  # empties the daemon's connection pool
            backend.peers.clear()
        metrics = self.get_metrics()
        resources = {
            "connections": metrics.sum("connections") - 1,
            "[tcp] connections": metrics.sum("tcp_connections"),
            "jobs": metrics.sum("lane_depth") - metrics.sum("lane_depth", lane="metrics"),
            "descriptors": self._baseline_descriptors and
            self._count_descriptors() - self._baseline_descriptors,
        }
        return {name: count for name, count in resources.items() if count}

    def assert_idle(self):
        """The same worker serves and has released everything. LeakSanitizer checks at exit."""
        self.daemon.check_log()
        assert self.daemon.get_worker_pids() == [self.plan.process]
        self._monitor.close()  # it may have been shed
        try:
            wait_until(lambda: not self._get_resources_in_use())
        except AssertionError:
            raise AssertionError(
                f"resources still in use: {self._get_resources_in_use()}") from None

    def close_all_connections(self):
        """Leaves the worker without any connection that it could shed."""
        self.assert_idle()
        self._monitor.close()
        wait_until(
            lambda: self._count_descriptors()["socket"] < self._baseline_descriptors["socket"])

    def iterate_steps(self, prepare, kind):
        """Yields step numbers, each with a new scenario, while a fault is still injected. Each
        scenario must succeed after its fault is disarmed."""
        for step in generate_steps(kind, prepare.__name__):
            scenario = prepare(self.site)
            try:
                yield step, scenario
            finally:
                self.plan.disarm()
            was_injected = self.plan.hit_count
            self.run_scenario(scenario)
            if not was_injected:
                break
        self.assert_idle()

    def sweep_failures(self, prepare, protocol, kind, error, persistent=False, connected=True):
        """Returns the number of steps at which a fault was injected."""
        fault_count = 0
        for step, scenario in self.iterate_steps(prepare, kind):
            with (self.get_connected_client(prepare, protocol) if connected
                  else self.create_client(protocol)) as test_client:
                self.plan.arm(kind, step, error, persistent)
                assert try_scenario(scenario, test_client) or self.plan.hit_count
                fault_count += bool(self.plan.hit_count)
        return fault_count


@contextlib.contextmanager
def start_harness(start, server_keys="", **options):
    with contextlib.ExitStack() as stack:
        yield Harness(start, stack, server_keys, **options)


def list_cases(*protocols, group=scenarios.SWEPT):
    """Yields (scenario, protocol) pairs. Sampled sweeps assign the protocols round-robin;
    exhaustive sweeps use all of them."""
    for index, prepare in enumerate(group):
        usable = [protocol for protocol in protocols or PROTOCOLS
                  if protocol in scenarios.CATALOGUE[prepare].protocols]
        for protocol in usable if EXHAUSTIVE or not usable else [usable[index % len(usable)]]:
            yield prepare, protocol
