"""Starts programs with a CPU affinity, and measures the CPU time and memory of their sessions."""

import contextlib
import os
import re
import signal
import subprocess
import time
from pathlib import Path
from typing import Any, Iterator, Sequence

CPUS = sorted(os.sched_getaffinity(0))
LOAD_CPU = CPUS[min(1, len(CPUS) - 1)]


def get_server_cpus(workers: int) -> list[int]:
    """One CPU per worker, excluding LOAD_CPU unless it is the only one."""
    return [cpu for cpu in CPUS if cpu != LOAD_CPU][:workers] or CPUS


def pin_command(cpus: Sequence[int], command: Sequence[str]) -> list[str]:
    return ["taskset", "--cpu-list", ",".join(map(str, cpus)), *command]


@contextlib.contextmanager
def run_in_session(command: Sequence[str], **options: Any) -> Iterator["subprocess.Popen[str]"]:
    """Runs `command` in a new session, and kills its process group when the block exits."""
    with subprocess.Popen(command, text=True, stdin=subprocess.DEVNULL, start_new_session=True,
                          **options) as process:
        try:
            yield process
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def list_session_pids(leader: int) -> list[int]:
    """The pids in the session of `leader`."""
    pids = []
    for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
        with contextlib.suppress(ProcessLookupError):
            if os.getsid(pid) == leader:
                pids.append(pid)
    return pids


def get_cpu_seconds(leader: int) -> float:
    """User and kernel time of every thread, including exited ones. Unlike the ticks in /proc, a
    process's CPU clock counts nanoseconds. Its id is what clock_getcpuclockid(3) computes."""
    return sum(time.clock_gettime(~pid << 3 | 2) for pid in list_session_pids(leader))


def get_memory_bytes(leader: int) -> int:
    """The proportional set size, which counts a shared page once."""
    rollups = "".join(Path(f"/proc/{pid}/smaps_rollup").read_text()
                      for pid in list_session_pids(leader))
    return 1024 * sum(map(int, re.findall(r"^Pss: +(\d+)", rollups, re.M)))
