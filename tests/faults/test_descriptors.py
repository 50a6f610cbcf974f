"""The worker has zero free descriptors, then one, then two, until the request succeeds."""

import contextlib
import itertools
import os

import pytest

from support import scenarios
from support.backend import Backend
from support.faults import list_cases, start_harness, try_scenario
from support.metrics import scrape_metrics
from support.processes import set_limit


@contextlib.contextmanager
def limit_descriptors(pid, limit):
    set_limit(pid, "nofile", limit)
    try:
        yield
    finally:
        set_limit(pid, "nofile", 1024)


def limit_free_descriptors(pid, count):
    used = set(map(int, os.listdir(f"/proc/{pid}/fd")))
    free = (number for number in itertools.count() if number not in used)
    return limit_descriptors(pid, next(itertools.islice(free, count, None)))


@pytest.fixture(scope="module")
def harness(start_for_module):
    with start_harness(start_for_module) as harness:
        yield harness


@pytest.mark.parametrize("prepare, protocol_name",
                         list_cases(group=scenarios.ON_DISK + scenarios.PROXIED))
def test_request_succeeds_or_fails_cleanly(harness, prepare, protocol_name):
    accept_count = int(prepare in scenarios.RAW)  # otherwise the connection stays in the backlog
    for count in range(10):
        scenario = prepare(harness.site)
        harness.close_all_connections()
        with harness.get_connected_client(prepare, protocol_name) as test_client:
            with limit_free_descriptors(harness.plan.process, accept_count + count):
                succeeded = try_scenario(scenario, test_client)
        harness.run_scenario(scenario)
        if succeeded:
            break
    assert succeeded and count > 0
    harness.assert_idle()
    assert harness.get_metrics().sum("backend_failures_total") == 0


def test_new_connections_wait_in_the_backlog_and_are_served_later(start):
    daemon = start("[route /]\nrespond = hello")
    with limit_descriptors(*daemon.get_worker_pids(), 3):
        connections = [daemon.connect() for _ in range(5)]
        for connection in connections:
            connection.send("GET / HTTP/1.1\r\nHost: a\r\n\r\n")
        daemon.wait_for_log("cannot accept on .*: Too many open files", 2)
    assert [connection.read_response().text for connection in connections] == ["hello"] * 5


def test_descriptor_exhaustion_is_not_a_backend_failure(start):
    with Backend() as backend:
        daemon = start(f"[route /]\nproxy = {backend}\nhealth_check = /up\nhealth_interval = 10ms\n"
                       "[route /metrics]\napi = metrics")
        with limit_descriptors(*daemon.get_worker_pids(), 3):
            daemon.wait_for_log("cannot check backend .*: Too many open files", 5)
        assert "unhealthy" not in daemon.log
        assert scrape_metrics(daemon).sum("backend_failures_total") == 0
