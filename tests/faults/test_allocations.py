"""Each allocation fails in sequence: in reactord, libc, nghttp2, OpenSSL and the codecs."""

from errno import ENOMEM

import pytest

from support import scenarios
from support.faults import Kind, list_cases, start_harness


@pytest.fixture(scope="module")
def harness(start_for_module):
    with start_harness(start_for_module) as harness:
        yield harness


@pytest.mark.parametrize("persistent", [False, True], ids=["once", "persistent"])
@pytest.mark.parametrize("prepare, protocol_name", list_cases())
def test_request_succeeds_or_fails_cleanly(harness, prepare, protocol_name, persistent):
    initial_failure_count = harness.get_metrics().sum("backend_failures_total")
    assert harness.sweep_failures(prepare, protocol_name, Kind.ALLOCATION, ENOMEM, persistent)
    # OpenSSL does not always report an allocation failure as such.
    assert prepare is scenarios.proxy_over_tls or \
        harness.get_metrics().sum("backend_failures_total") == initial_failure_count


@pytest.mark.parametrize("protocol_name", ["http1", "http2", "http2-tls"])
def test_new_connection_succeeds_or_fails_cleanly(harness, protocol_name):
    assert harness.sweep_failures(scenarios.request_redirect, protocol_name, Kind.ALLOCATION,
                                  ENOMEM,
                                  connected=False)
