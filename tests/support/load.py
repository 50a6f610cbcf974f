"""Background load from wrk, which must report no error."""

import contextlib
import re
import signal
import subprocess

from support.waiting import TIMEOUT_SECONDS


@contextlib.contextmanager
def run_error_free_load(url, *options, wrapper=()):
    """Runs wrk for the duration of the block, for at most two minutes."""
    command = ["wrk", "-t1", "-c16", "-d120s", f"--timeout={TIMEOUT_SECONDS}s", *options, url]
    with subprocess.Popen([*wrapper, *command], stdout=subprocess.PIPE, text=True) as wrk:
        try:
            yield
        finally:
            wrk.send_signal(signal.SIGINT)
        report = wrk.communicate(timeout=TIMEOUT_SECONDS)[0]
    assert re.search(r"\b[1-9]\d+ requests in", report), report
    assert "Socket errors" not in report and "Non-2xx" not in report, report
