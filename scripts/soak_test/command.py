# mypy: disable-error-code="import"
"""Two daemons receive the same load. The workers of `steady` run for the whole test, so that a leak
accumulates; those of `disturbed` are reloaded, upgraded and killed."""

import argparse
import collections
import contextlib
import itertools
import os
import sys
import threading
import time
import traceback
from typing import Callable

from support.client import PROTOCOLS
from support.daemon import WORKER_CRASH
from support.paths import temporary_directory
from support.scenario_site import start_backends

from soak_test.client import SoakClient
from soak_test.gauges import ResourceMonitor
from soak_test.server import Server

SCENARIO_INTERVAL_SECONDS = 0.05  # for each client
MIN_LEAK_CHECK_SECONDS = 300      # in a shorter run, the caches are still filling


class Soak:
    def __init__(self, steady: Server, disturbed: Server, seconds: float) -> None:
        self.steady, self.disturbed, self.seconds = steady, disturbed, seconds
        self.start_time = time.monotonic()
        self.stop = threading.Event()
        self.clients: list[SoakClient] = []
        self.events: list[str] = []
        self.failures: list[str] = []
        self.monitors = [
            ResourceMonitor("the steady workers", steady.wait_for_worker_pids(),
                            memory_tolerance_kib=2048, descriptor_tolerance=8),
            ResourceMonitor("the steady supervisor", [steady.daemon.pid], memory_tolerance_kib=128,
                            descriptor_tolerance=0),
            ResourceMonitor("the disturbed supervisor", [disturbed.daemon.pid],
                            memory_tolerance_kib=128, descriptor_tolerance=0)]

    def start_loop(self, name: str, interval_seconds: float,
                   action: Callable[[], None]) -> threading.Thread:
        """Repeats `action` in a new thread until the run ends. Any exception ends the run."""
        def run_loop() -> None:
            try:
                while not self.stop.wait(interval_seconds):
                    action()
            except Exception:
                self.failures.append(f"{name}, after {time.monotonic() - self.start_time:.0f} s: "
                                     f"{traceback.format_exc()}")
                self.stop.set()
        thread = threading.Thread(target=run_loop)
        thread.start()
        return thread

    def start_client(self, server: Server, protocol: str) -> threading.Thread:
        client = SoakClient(server, protocol)
        self.clients.append(client)

        def run_scenario() -> None:
            has_completed = client.run_random_scenario()
            self.events.append("scenarios" if has_completed
                               else "connections lost with a killed worker")
        return self.start_loop(f"{protocol} to {server.name}", SCENARIO_INTERVAL_SECONDS,
                               run_scenario)

    def upgrade_or_reload(self) -> str:
        """Upgrades only early: an upgrade resets the supervisor's heap, which would hide a leak."""
        is_early = time.monotonic() - self.start_time < max(self.seconds / 4, 10)
        subcommand = "upgrade" if is_early else "reload"
        self.disturbed.run_command(subcommand)
        return subcommand

    def disturb_servers(self, iteration: int) -> None:
        if iteration % 3 == 0:
            self.disturbed.kill_worker()
            self.events.append("kills")
        elif iteration % 3 == 1:
            self.events.append(self.upgrade_or_reload() + "s")
        else:
            self.disturbed.run_command("reload")
            for server in self.steady, self.disturbed:
                server.renew_certificate()
                server.rotate_log()
            self.events += ["reloads", "certificate renewals and log rotations"]

    def sample_resources(self) -> None:
        for monitor in self.monitors:
            monitor.sample()

    def run(self) -> None:
        iterations = itertools.count()
        threads = [self.start_client(server, protocol)
                   for server in (self.steady, self.disturbed) for protocol in PROTOCOLS]
        threads += [
            self.start_loop("disturbance", min(self.seconds / 12, 3),
                            lambda: self.disturb_servers(next(iterations))),
            self.start_loop("resource sampling", 0.5, self.sample_resources)]
        try:
            self.stop.wait(self.seconds)
        finally:
            self.stop.set()
            for thread in threads:
                thread.join()
            for client in self.clients:
                client.disconnect()

    def check_for_leaks(self) -> None:
        for monitor in self.monitors:
            for gauge in monitor.memory, monitor.descriptors:
                print("{:9,} then {:,}".format(*gauge.compute_baselines()), gauge.name)
                if not gauge.is_flat():
                    self.failures.append(f"the {gauge.name} grew by more than {gauge.tolerance}")

    def print_report(self) -> None:
        counts = collections.Counter(self.events)
        for event, count in counts.most_common():
            print(f"{count:9,} {event}")
        crashes = len(WORKER_CRASH.findall(self.disturbed.daemon.log))
        if crashes != counts["kills"]:
            self.failures.append(f"{crashes} workers crashed, and {counts['kills']} were killed")
        if self.failures:
            for server in self.steady, self.disturbed:
                print(f"End of the log of {server.name}:\n{server.daemon.log[-3000:]}")
        elif self.seconds >= MIN_LEAK_CHECK_SECONDS:
            self.check_for_leaks()
        else:
            print(f"Leak checks need a run of {MIN_LEAK_CHECK_SECONDS} s or more.")


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="scripts/soak", description="Runs build/reactord, or the binary that $REACTORD names, "
        "under every kind of request and disturbance. It stops at the first failure.")
    parser.add_argument("--seconds", type=float, default=20 * 60, help="default: twenty minutes")
    seconds = parser.parse_args().seconds
    os.umask(0o022)  # workers must be able to read the files
    with contextlib.ExitStack() as stack:
        directory = stack.enter_context(temporary_directory())
        backends = start_backends(stack)
        steady = Server(directory / "steady", backends)
        disturbed = Server(directory / "disturbed", backends, steady)
        for server in steady, disturbed:
            stack.callback(server.daemon.finish)
            server.daemon.launch()
        soak = Soak(steady, disturbed, seconds)
        soak.run()
        soak.print_report()
        if soak.failures:
            sys.exit("\n".join(["The soak failed.", *soak.failures]))
    print("The soak passed.")
