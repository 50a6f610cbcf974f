# mypy: disable-error-code="import"
"""A daemon that serves the scenarios, and the operations that disturb it."""

import os
import random
import re
import shutil
import signal
import subprocess
import time
from pathlib import Path
from typing import Any, Optional

from support.certificates import get_localhost_certificate, get_root_ca
from support.daemon import Daemon
from support.processes import get_process_status
from support.scenario_site import Site, format_ini
from support.waiting import wait_until

WORKER_COUNT = 2
SERVER_KEYS = f"workers = {WORKER_COUNT}\ncache_size = 8MiB"
PROXY_PREFIXES = ["/proxy", "/proxy-tls"]
EXTRA_SECTIONS = """
[certificate renewed]
cert = cert.pem
key = key.pem
[route /proxy]
proxy = 127.0.0.1:{origin_port}
strip_prefix = on
health_check = /health
[route /proxy-tls]
proxy = https://127.0.0.1:{origin_tls_port}
backend_ca = {root_ca}
strip_prefix = on
"""


def list_peer_ports(pid: int) -> set[int]:
    """Returns the peer ports of a process's sockets. This uses ss, because a Python thread that
    reads /proc on a loaded machine can take longer than the waiting clients' timeout."""
    output = subprocess.check_output(["ss", "--no-header", "--tcp", "--numeric", "--processes",
                                      "state", "connected", "exclude", "time-wait"], text=True)
    return {int(port) for port in re.findall(rf":(\d+) +users:.*\bpid={pid},", output)}


class Server:
    def __init__(self, directory: Path, backends: Any, origin: Optional["Server"] = None) -> None:
        """The PROXY_PREFIXES routes forward to `origin`, by default to this server."""
        self.name = directory.name
        self.origin = origin or self
        self.site = Site(directory)
        self.daemon = Daemon(directory, tls=True)
        self._drop_times: dict[int, float] = {}  # by client port, when its worker was killed
        self._install_certificate(get_localhost_certificate())
        ports = self.origin.daemon.ports
        self.daemon.configure(format_ini(backends, SERVER_KEYS) + EXTRA_SECTIONS.format(
            root_ca=get_root_ca().cert, origin_port=ports[""], origin_tls_port=ports["tls"]))

    def run_command(self, subcommand: str) -> None:
        result = self.daemon.run_command(subcommand)
        assert result.returncode == 0, result.stderr

    def wait_for_worker_pids(self) -> list[int]:
        """Returns the pids of the serving workers, once there are WORKER_COUNT."""
        def list_serving_pids() -> list[int]:
            text = self.daemon.run_command("status").stdout
            pids = [int(pid) for pid in re.findall(r"^\d+ +(\d+) +serving", text, re.M)]
            return pids if len(pids) == WORKER_COUNT else []
        return list(wait_until(list_serving_pids, f"{WORKER_COUNT} serving workers"))

    def kill_worker(self) -> None:
        """Suspends the worker first, to record exactly which connections the kill drops."""
        pid = random.choice(self.wait_for_worker_pids())
        os.kill(pid, signal.SIGSTOP)
        wait_until(lambda: get_process_status(pid)["State"].startswith("T"), "a worker to stop")
        self._drop_times |= dict.fromkeys(list_peer_ports(pid), time.monotonic())
        os.kill(pid, signal.SIGKILL)
        self.daemon.expect_crash = True
        self.daemon.wait_for_log(rf"worker {pid}\b.* killed by")

    def has_dropped_connection(self, client_ports: list[int], since: float) -> bool:
        return any(self._drop_times.get(port, 0) > since for port in client_ports)

    def _install_certificate(self, certificate: Any) -> None:
        temporary_path = self.daemon.dir / "temporary.pem"
        for source, name in (certificate.key, "key.pem"), (certificate.cert, "cert.pem"):
            shutil.copy(source, temporary_path)
            temporary_path.rename(self.daemon.dir / name)

    def renew_certificate(self) -> None:
        self._install_certificate(get_root_ca().issue("localhost", "127.0.0.1"))

    def rotate_log(self) -> None:
        log = self.daemon.dir / "www/access.log"
        log.rename(log.with_suffix(".log.old"))
        self.daemon.signal(signal.SIGUSR1)
        wait_until(log.exists, "a new access log")
