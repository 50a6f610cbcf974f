"""Polling for conditions. The timeout is long because only a failing test reaches it."""

import time

TIMEOUT_SECONDS = 20


def wait_until(condition, description=None, timeout=TIMEOUT_SECONDS):
    """Returns the first true value of condition()."""
    deadline = time.monotonic() + timeout
    poll_seconds = 0.002
    while not (value := condition()):
        assert time.monotonic() < deadline, f"waited {timeout} s for {description or condition}"
        time.sleep(poll_seconds)
        poll_seconds = min(poll_seconds * 1.5, 0.05)
    return value
