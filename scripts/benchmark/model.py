"""The types that define a workload."""

from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Callable, Optional, Sequence

REPOSITORY = Path(__file__).resolve().parents[2]
PACKAGE_DIRECTORY = Path(__file__).resolve().parent
REACTORD_NAME = "reactord"


class TrialError(Exception):
    """A server did not start, or sent an invalid response. Its samples are discarded."""


@dataclass(frozen=True)
class Sample:
    value: float  # the measurement that is compared, in the row's unit
    rate: Optional[float] = None  # requests per second
    p99_ms: Optional[float] = None


@dataclass(frozen=True)
class Trial:
    """One freshly started server, as passed to a measurement."""

    server: "Server"
    pid: int
    port: int
    tls: bool
    root: Path  # the row's files
    temporary_directory: Path  # empty at the start, and writable by the server
    seconds: float
    launch_time: float  # on time.perf_counter's clock
    expand: Callable[[str], str]  # substitutes the config's variables in a template
    # Wraps the measured interval, during which `perf record` runs.
    measured_interval: Callable[[], AbstractContextManager[object]]


Measure = Callable[[Trial], Sample]
Fixture = Callable[[Path], None]  # populates an empty directory


@dataclass(frozen=True)
class Server:
    """`command` and `config` are templates. They may use the server's own slots, and the values in
    runner.py: $port, $root, $temporary_directory, $backend (a port), and each of the row's
    fixtures by its name without `create_`. Calling a server returns a copy with slots replaced:
    nginx(location="gzip on;")."""

    name: str
    command: str
    config: str = ""
    slots: dict[str, str] = field(default_factory=dict)
    check: str = ""  # the command that validates the config
    measure: Optional[Measure] = None  # overrides the row's, for a baseline that is no server

    def __call__(self, **slots: str) -> "Server":
        unknown = slots.keys() - self.slots.keys()
        assert not unknown, f"{self.name} has no slot {unknown}"
        return replace(self, slots=self.slots | slots)


@dataclass(frozen=True)
class Goal:
    ratio: Optional[float] = None  # at least this many times as good as the best peer
    limit: Optional[float] = None  # or: no worse than this, in the row's unit


@dataclass(frozen=True)
class Row:
    name: str
    title: str
    measure: Measure
    servers: Sequence[Server]
    files: Fixture  # becomes $root
    goal: Goal = Goal(ratio=1)
    unit: str = "µs"  # of server CPU for each request
    higher_is_better: bool = False
    workers: int = 1
    uses_all_cpus: bool = False  # the server may also use the load generator's CPU
    capacity: int = 1024  # connections that each of a peer's workers is sized for
    needs_root: bool = False
    tls: bool = False  # whether clients use TLS; the servers' slots enable it
    fixtures: Sequence[Fixture] = ()  # besides `files`
    backend: Optional[Server] = None  # runs on the load generator's CPU, and listens on $backend
    # Entered with the temporary directory before the server starts, and exited after it stops.
    setup_context: Optional[Callable[[Path], AbstractContextManager[object]]] = None
