"""The fixtures must fail a test whose daemon crashed or exited with an error."""

import os
import signal

import pytest

from support.waiting import wait_until

INI = "[route /]\nrespond = hello"


def test_worker_crash_is_detected(start):
    daemon = start(INI)
    daemon.check_log()
    [worker] = daemon.get_worker_pids()
    os.kill(worker, signal.SIGKILL)
    wait_until(lambda: set(daemon.get_worker_pids()) - {worker}, "a replacement")
    assert daemon.client().get("/").status == 200
    with pytest.raises(AssertionError):
        daemon.check_log()
    daemon.expect_crash = True


def test_failed_start_is_reported_with_its_cause(start):
    daemon = start("[route /]\nfiles = absent", launch=False)
    with pytest.raises(AssertionError, match="absent"):
        daemon.launch()
    with pytest.raises(AssertionError, match="exit status 1"):
        daemon.finish()
    daemon.expect_status = 1
