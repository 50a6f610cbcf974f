"""A worker is killed while it owns a resource that it shares with other processes."""

import contextlib
import itertools
import os
import signal

import pytest

from support import scenarios
from support.faults import Kind, start_harness, try_scenario
from support.processes import is_running
from support.waiting import wait_until


def kill_worker(daemon, pid):
    daemon.expect_crash = True
    with contextlib.suppress(ProcessLookupError):  # it may exit after the caller's check
        os.kill(pid, signal.SIGKILL)
    wait_until(lambda: not is_running(pid))


@pytest.mark.timeout(300)
@pytest.mark.parametrize("prepare", [scenarios.upload_small_file, scenarios.upload_with_eviction,
                                     scenarios.delete_file])
def test_kill_at_each_store_write(start, prepare):
    """The worker may own the commit lock, the quota lock, a staged file or new directories."""
    with start_harness(start) as harness:
        for step in itertools.count(1):
            scenario = prepare(harness.site)

            def on_wait():
                if harness.plan.hit_count and is_running(harness.plan.process):
                    kill_worker(harness.daemon, harness.plan.process)

            harness.plan.arm(Kind.DISK_WRITE, step)
            with harness.create_client(on_wait=on_wait) as test_client:
                try_scenario(scenario, test_client)
            on_wait()
            harness.plan.disarm()
            if is_running(harness.plan.process):
                break
            assert harness.daemon.run_command("reload").returncode == 0  # skips the respawn backoff
            wait_until(lambda: len(harness.daemon.get_worker_pids()) == 1)
            harness.attach_to_worker()
            wait_until(lambda: not list(harness.dir.glob("*/.*/*")), "removal of staged files")
            harness.run_scenario(scenario)
            wait_until(lambda: len(list(harness.dir.glob("capped/f*"))) <= 1, "eviction")
        assert step > 1


def test_connection_slots_of_a_killed_worker_are_released(start):
    daemon = start("""
        [server]
        max_client_connections = 2
        [tcp echo]
        address = 127.0.0.1:$port
        service = echo
        max_connections = 2
        """)

    def is_admitted():
        def check_echo(connection):
            connection.send("a")
            assert connection.read(1) == b"a"
        return try_scenario(check_echo, daemon.connect())

    for generation in 1, 2:
        assert [is_admitted() for _ in range(3)] == [True, True, False]
        kill_worker(daemon, *daemon.get_worker_pids())
        daemon.wait_for_log("killed by", generation)
    assert is_admitted()


def test_rate_limit_state_survives_a_killed_worker(start):
    daemon = start("[route /]\nrespond = hello\nrate_limit = 1/h")
    assert daemon.client().get("/").status == 200
    kill_worker(daemon, *daemon.get_worker_pids())
    assert daemon.client().get("/").status == 429
