"""Process information from /proc, and resource limits."""

import contextlib
import os
import subprocess
from pathlib import Path


# AddressSanitizer's quarantine of freed memory would count as the daemon's memory.
NO_QUARANTINE = {"ASAN_OPTIONS": "quarantine_size_mb=0"}


def get_process_status(pid):
    """Returns /proc/PID/status as a dict, or None if the process does not exist."""
    try:
        lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    except (FileNotFoundError, ProcessLookupError):
        return None
    return {name: value.strip() for name, value in (line.split(":", 1) for line in lines)}


def is_running(pid):
    status = get_process_status(pid)
    return status is not None and not status["State"].startswith("Z")


def get_descriptors(pid):
    """Returns the link target of each open descriptor, such as "socket:[123]"."""
    targets = []
    for link in Path(f"/proc/{pid}/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            targets.append(os.readlink(link))
    return targets


def get_peak_memory(pid):
    """Returns the peak resident set size in bytes."""
    return int(get_process_status(pid)["VmHWM"].split()[0]) * 1024


def get_cpu_seconds(pid):
    """Returns user and system CPU time, including that of reaped children."""
    columns = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return sum(map(int, columns[11:15])) / os.sysconf("SC_CLK_TCK")


def set_limit(pid, resource, limit):
    """Sets the soft limit as the process's user: root in a container may lack CAP_SYS_RESOURCE."""
    user, group = (int(get_process_status(pid)[name].split()[0]) for name in ("Uid", "Gid"))
    subprocess.run(["prlimit", f"--pid={pid}", f"--{resource}={limit}:"], check=True, user=user,
                   group=group)
