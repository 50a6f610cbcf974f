"""Each disk call fails or stalls in sequence, and a real file system fills up."""

import contextlib
import errno
import itertools
import subprocess

import pytest

from support import scenarios
from support.faults import DISK, EXHAUSTIVE, Kind, list_cases, start_harness, try_scenario
from support.scenario_site import BODY

ERRORS = ["ETIMEDOUT", "EIO", "ENOMEM", "ENOSPC"] if EXHAUSTIVE else ["ETIMEDOUT"]


@pytest.fixture(scope="module")
def harness(start_for_module):
    with start_harness(start_for_module) as harness:
        yield harness


@pytest.mark.parametrize("error", ERRORS)
@pytest.mark.parametrize("prepare, protocol_name",
                         list_cases("http1", "http2", group=scenarios.ON_DISK))
def test_failed_disk_call_never_causes_an_incorrect_response(harness, prepare, protocol_name,
                                                             error):
    assert harness.sweep_failures(prepare, protocol_name, DISK, getattr(errno, error))


@pytest.fixture(scope="module")
def short_timeout_harness(start_for_module):
    with start_harness(start_for_module, "pool_timeout = 20ms") as harness:
        yield harness


@pytest.mark.parametrize("persistent", [False, True], ids=["once", "persistent"])
@pytest.mark.parametrize("prepare, protocol_name",
                         list_cases("http1", "http2", group=scenarios.ON_DISK))
def test_stalled_job_times_out_and_may_complete_later(short_timeout_harness, prepare, protocol_name,
                                                      persistent):
    harness = short_timeout_harness
    for step in itertools.count(1):
        scenario = prepare(harness.site)
        with harness.create_client(protocol_name) as test_client:
            harness.plan.arm(Kind.JOB, step, persistent=persistent)
            try:
                try_scenario(scenario, test_client)
            finally:
                harness.plan.disarm()
            try_scenario(scenario, test_client)  # under load, a 20 ms timeout may expire again
        if not harness.plan.hit_count:
            break
    assert step > 1
    harness.assert_idle()


@contextlib.contextmanager
def mount_tmpfs(path, options):
    path.mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", options, "small", path]).returncode:
        pytest.skip("cannot mount a tmpfs")
    try:
        yield
    finally:
        subprocess.run(["umount", "--lazy", path], check=True)


@pytest.mark.root
@pytest.mark.parametrize("options", ["size=1m", "nr_inodes=12"])
def test_full_disk_loses_no_data_and_recovers(temp_directory, start, options):
    store, headers = temp_directory / "store", scenarios.WRITE_AUTH
    with mount_tmpfs(store, options), start_harness(start, directory=temp_directory) as harness:
        with harness.create_client() as test_client:
            def put(path, data):
                """Sends no Content-Length, so that only a write can detect the full disk."""
                return test_client.http.put(f"/store/{path}", [data], headers).status

            assert put("existing", b"old") == 201
            statuses = [put(f"{number}/a/b", BODY) for number in range(6)]
            assert set(statuses) == {201, 507}
            assert test_client.http.get("/store/existing").body == b"old"
            for number, status in enumerate(statuses):
                assert (store / str(number)).exists() == (status == 201)
            assert test_client.http.request("DELETE", "/store/0/a/b", headers).status == 204
            assert put("existing", BODY) == 204
        harness.assert_idle()
        assert not list(store.glob(".*/*"))
