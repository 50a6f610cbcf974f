"""A client disconnects while each job of its request is blocked, and before each socket call.

Those are the only points at which the loop can observe a disconnect. A second client sends the same
request while the job is still blocked, so it joins a job whose only waiter has just cancelled.
"""

import contextlib
import os
import socket

import pytest

from support import raw_http2, scenarios
from support.backend import reset
from support.faults import EXHAUSTIVE, Kind, list_cases, start_harness, try_scenario
from support.waiting import wait_until


class FaultInjected(Exception):
    pass


def reset_connections(test_client):
    for connection in test_client.connections:
        reset(connection)


def shut_down_connections(test_client):
    for connection in test_client.connections:
        with contextlib.suppress(OSError):
            connection.socket.shutdown(socket.SHUT_RDWR)


def cancel_stream(test_client):
    """The connection stays open. Stream 1 was the request of get_connected_client."""
    test_client.on_wait = lambda: None
    test_client.connections[-1].send(bytes(raw_http2.reset(3)))


def disconnect_at_fault(harness, scenario, test_client, disconnect):
    """Returns False if the scenario finished before the fault was injected."""
    def on_wait():
        if harness.plan.hit_count:
            raise FaultInjected
    test_client.on_wait = on_wait
    try:
        scenario(test_client)
    except FaultInjected:
        disconnect(test_client)
        return True
    return False


def sweep_disconnects(harness, prepare, protocol_name, kind, disconnect):
    disconnect_count = 0
    for step, scenario in harness.iterate_steps(prepare, kind):
        with harness.get_connected_client(prepare, protocol_name) as test_client:
            harness.plan.arm(kind, step)
            disconnect_count += disconnect_at_fault(harness, scenario, test_client, disconnect)
            if kind == Kind.JOB:
                harness.ping()
                with harness.create_client(on_wait=harness.plan.disarm) as second_client:
                    scenario(second_client)
    return disconnect_count


def sweep_job_disconnects(harness, prepare, protocol_name, disconnect):
    """A background job can take the fault of a scenario's only job, so such a sweep is repeated."""
    assert any(sweep_disconnects(harness, prepare, protocol_name, Kind.JOB, disconnect)
               for _ in range(3))


@pytest.fixture(scope="module")
def harness(start_for_module):
    with start_harness(start_for_module) as harness:
        yield harness


DISCONNECT_METHODS = [reset_connections,
                      shut_down_connections] if EXHAUSTIVE else [reset_connections]


@pytest.mark.parametrize("disconnect", DISCONNECT_METHODS)
@pytest.mark.parametrize("prepare, protocol_name", list_cases(group=scenarios.POOLED))
def test_disconnect_during_each_job(harness, prepare, protocol_name, disconnect):
    sweep_job_disconnects(harness, prepare, protocol_name, disconnect)


@pytest.mark.parametrize("prepare, protocol_name",
                         list_cases("http2", "http2-tls", group=scenarios.POOLED))
def test_stream_reset_during_each_job(harness, prepare, protocol_name):
    sweep_job_disconnects(harness, prepare, protocol_name, cancel_stream)


@pytest.mark.parametrize("disconnect", DISCONNECT_METHODS)
@pytest.mark.parametrize("prepare, protocol_name", list_cases())
def test_disconnect_before_each_socket_call(harness, prepare, protocol_name, disconnect):
    assert sweep_disconnects(harness, prepare, protocol_name, Kind.SOCKET, disconnect)


@pytest.mark.parametrize("disconnect", [reset_connections, shut_down_connections])
def test_disconnect_while_the_job_is_queued(start, disconnect):
    with start_harness(start, "threads = 1") as harness, harness.create_client() as blocking_client:
        for prepare, protocol_name in list_cases(group=scenarios.POOLED):
            scenario = prepare(harness.site)
            harness.plan.arm(Kind.JOB, 1)
            blocking_client.on_wait = harness.plan.disarm
            connection = blocking_client.connect_tcp("")
            connection.send("GET /metrics HTTP/1.1\r\nHost: a\r\nConnection: close\r\n\r\n")
            wait_until(lambda: harness.plan.hit_count)
            with harness.get_connected_client(prepare, protocol_name) as test_client:
                assert disconnect_at_fault(harness, scenario, test_client, disconnect)
                harness.ping()
            harness.plan.disarm()
            assert connection.read_response().status == 200
            connection.close()
            harness.run_scenario(scenario)
        harness.assert_idle()


@pytest.mark.parametrize("disconnect", [reset_connections, shut_down_connections])
@pytest.mark.parametrize("step", [1, 2, 3, 4, 5])
def test_disconnect_during_sendfile_on_a_pool_thread(harness, step, disconnect):
    name = harness.site.create_directory({"a": ""})
    os.truncate(harness.dir / "www" / name / "a", 200 << 20)
    with harness.create_client() as test_client:
        harness.plan.arm(Kind.JOB, step)
        assert disconnect_at_fault(harness, lambda _: test_client.http.get(f"/{name}/a"),
                                   test_client, disconnect)
        harness.ping()
        # If the descriptor were closed too early, a new connection would reuse its number.
        with harness.get_connected_client(scenarios.request_redirect, "http1") as second_client:
            harness.plan.disarm()
            assert try_scenario(scenarios.download_small_file(harness.site), second_client)
    harness.assert_idle()
