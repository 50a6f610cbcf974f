"""The command line."""

import argparse
import fnmatch
import os
import resource
import signal
import subprocess
import sys
from pathlib import Path

from benchmark import processes, report, results
from benchmark.workloads import get_all_rows
from benchmark.fixtures import lock_cache
from benchmark.model import REACTORD_NAME, REPOSITORY, Row
from benchmark.runner import Settings, is_installed, run_row


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description="Runs reactord beside other servers on loopback: see docs/performance.md.")
    add = parser.add_argument
    add("rows", nargs="*", default=["*"], metavar="ROW", help="names or patterns (default: all)")
    add("--list", action="store_true", help="list the rows")
    add("--servers", type=lambda names: names.split(","), metavar="A,B",
        help="run only these servers")
    add("--binary", type=Path, help="measure this reactord; install and build nothing")
    add("--seconds", type=float, default=0.5, help="duration of a trial (default: 0.5)")
    add("--rounds", type=int, default=5, help="trials per server (default: 5)")
    add("--perf", type=Path, metavar="FILE", help="run `perf record` on reactord, into FILE")
    add("--results", type=Path, default=REPOSITORY / "build/bench.json", metavar="FILE",
        help="stores the latest full run of each row (default: build/bench.json)")
    add("--publish", action="store_true",
        help="run nothing; write the stored results to docs/performance.md and its chart")
    arguments = parser.parse_args()
    if arguments.rounds < 1 or arguments.seconds < 0.1:
        parser.error("a run needs at least one round of 0.1 seconds")
    return arguments


def select_rows(patterns: list[str]) -> list[Row]:
    rows = {row.name: row for row in get_all_rows()}
    selected = {}
    for pattern in patterns:
        names = fnmatch.filter(rows, pattern)
        if not names:
            sys.exit(f"no row matches {pattern}: see --list")
        selected.update({name: rows[name] for name in names})
    return list(selected.values())


def build_server() -> Path:
    for command in (["scripts/install-packages", "build", "bench"],
                    ["make", "--silent", f"--jobs={len(processes.CPUS)}"]):
        if subprocess.run(command, cwd=REPOSITORY).returncode:
            sys.exit(1)
    return REPOSITORY / "build/reactord"


def prepare_process() -> None:
    """Child processes inherit these settings. Each server then gets its own CPU affinity."""
    os.umask(0o022)
    os.environ["PATH"] += ":/usr/sbin"
    os.environ.pop("UV_THREADPOOL_SIZE", None)
    os.sched_setaffinity(0, [processes.LOAD_CPU])
    _, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard_limit, hard_limit))
    for signal_number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(signal_number, lambda *_: sys.exit("interrupted"))  # stops the servers


def measure_row(row: Row, settings: Settings, arguments: argparse.Namespace) -> results.Result:
    print(f"{row.name}: {row.title}", flush=True)
    if row.needs_root and os.geteuid() != 0:
        print("  skipped: it needs root")
        return results.Result(row, {})
    servers = []
    for server in row.servers:
        if not is_installed(server):
            print(f"  {server.name} is not installed")
        elif not arguments.servers or server.name in arguments.servers:
            servers.append(server)
    result = results.Result(row, run_row(row, servers, settings))
    print(report.format_result(result), flush=True)
    if not arguments.servers and not arguments.perf:
        results.save(arguments.results, result)
    return result


def main() -> None:
    arguments = parse_arguments()
    rows = select_rows(arguments.rows)
    if arguments.list:
        print("\n".join(f"{row.name:<20}{row.title}" for row in rows))
    elif arguments.publish:
        if not arguments.results.exists():
            sys.exit(f"{arguments.results} does not exist: run some rows first")
        report.publish_results(results.load(arguments.results, rows),
                               REPOSITORY / "docs/performance.md")
    else:
        settings = Settings((arguments.binary or build_server()).resolve(), arguments.seconds,
                            arguments.rounds, arguments.perf)
        prepare_process()
        with lock_cache():
            measured = [measure_row(row, settings, arguments) for row in rows]
        if any(result.status == "failed" for result in measured):
            sys.exit(f"{REACTORD_NAME} failed a run")
