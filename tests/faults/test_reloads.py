"""Each of reactord's own allocations fails in sequence during a reload, which must be atomic.

Library allocations are excluded: libuv and OpenSSL may abort a process during initialization.
"""

import itertools
from errno import ENOMEM

import pytest

from support import scenarios
from support.faults import Kind, generate_steps, launch_with_plan, start_harness
from support.processes import get_descriptors
from support.scenario_site import FILES
from support.waiting import wait_until

STATUSES = {"/closed": 403, "/private": 401, "/tokens": 404, "/moved": 308, "/app": 200,
            "/secure": 200, "/store/none": 404, "/health": 200}


def try_reload(daemon, plan, step):
    plan.program_only = True
    plan.arm(Kind.ALLOCATION, step, ENOMEM)
    result = daemon.run_command("reload")
    plan.disarm()
    assert result.returncode == 0 or plan.hit_count and "memory" in result.stderr, result.stderr
    return result.returncode == 0


def check_rules(harness):
    """A rule that was dropped after a failed allocation would expose a route."""
    with harness.create_client("http2-tls") as test_client:
        assert {path: test_client.http.get(path).status for path in STATUSES} == STATUSES
        assert test_client.http.put("/store/a", "a").status == 401
        assert test_client.http.get("/missing.html").headers["x-site"] == "test"
        scenarios.authenticate_user(harness.site)(test_client)
        scenarios.upload_small_file(harness.site)(test_client)
        scenarios.request_tcp_echo(harness.site)(test_client)


@pytest.mark.timeout(600)
@pytest.mark.parametrize("target", ["supervisor", "children"])
def test_reload_applies_completely_or_not_at_all(start, target):
    with start_harness(start) as harness:
        daemon, failure_count, version = harness.daemon, 0, None
        ini, descriptor_count = daemon.config.read_text(), len(get_descriptors(daemon.pid))
        harness.plan.process = daemon.pid if target == "supervisor" else -daemon.pid
        for step in generate_steps(Kind.ALLOCATION, target):
            daemon.config.write_text(f"{ini}\n[route /version]\nrespond = {step}\n")
            if try_reload(daemon, harness.plan, step):
                version = str(step)
            else:
                failure_count += 1
            with daemon.client() as client:
                assert client.get("/version").text == (version or "no such page")
            check_rules(harness)
            daemon.check_log()
            if not harness.plan.hit_count:
                break
        assert failure_count
        wait_until(lambda: len(get_descriptors(daemon.pid)) <= descriptor_count)


def test_allocation_failure_is_not_reported_as_an_invalid_password_file(start):
    daemon = start("[route /]\nrespond = welcome\nbasic_auth = users",
                   {"users": FILES["users"].split()[0]}, launch=False)
    plan = launch_with_plan(daemon)
    plan.process = daemon.pid
    for step in itertools.count(1):
        try_reload(daemon, plan, step)
        assert "no usable passwords" not in daemon.log
        if not plan.hit_count:
            break
    assert "reload failed" in daemon.log and daemon.client().get("/").status == 401
