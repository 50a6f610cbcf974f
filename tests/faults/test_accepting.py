"""accept(2) fails once for a new client, with a network error or resource exhaustion."""

import errno

import pytest

from support.faults import Kind, launch_with_plan

CONNECTION_ERRORS = ("ECONNABORTED EHOSTDOWN EHOSTUNREACH ENETDOWN ENETUNREACH ENONET ENOPROTOOPT "
                     "EOPNOTSUPP EPROTO").split()
RESOURCE_ERRORS = "EMFILE ENFILE ENOBUFS ENOMEM EPERM".split()


@pytest.mark.parametrize("name", CONNECTION_ERRORS + RESOURCE_ERRORS)
def test_only_resource_errors_pause_the_listener(start, name):
    daemon = start("[route /]\nrespond = hello", launch=False)
    plan = launch_with_plan(daemon)
    plan.process, = daemon.get_worker_pids()
    plan.arm(Kind.ACCEPT, 1, getattr(errno, name))
    assert daemon.client().get("/").text == "hello"
    assert plan.hit_count == 1
    daemon.stop()
    assert ("cannot accept" in daemon.log) == (name in RESOURCE_ERRORS)
