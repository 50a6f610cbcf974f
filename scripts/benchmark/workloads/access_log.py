"""The overhead of the access log. Every server writes the combined format to a file."""

from dataclasses import replace

from benchmark.workloads.static import SMALL
from benchmark.fixtures import create_sized_files
from benchmark.model import TrialError, Goal, Row, Sample, Trial
from benchmark.servers import h2o, lighttpd, nginx, reactord
from benchmark.wrk import Wrk

LOG = "$temporary_directory/access.log"
reactord_logged = reactord(access_log=LOG)
reactord_unlogged = replace(reactord, name="log off")
PEERS = [
    nginx(access_log=f"{LOG} combined buffer=64k flush=1s"),
    h2o(main=f"access-log: {LOG}"),
    lighttpd(main=f'server.modules += ("mod_accesslog")\naccesslog.filename = "{LOG}"'),
]


def measure_with_logging(trial: Trial) -> Sample:
    """The warm-up's lines compensate for those that are still in a buffer."""
    sample = Wrk(SMALL)(trial)
    if trial.server is not reactord_unlogged:
        line_count = (trial.temporary_directory / "access.log").read_bytes().count(b"\n")
        if line_count < 0.9 * (sample.rate or 0) * trial.seconds:
            raise TrialError(f"only {line_count} requests were logged")
    return sample


ORDER = 15
ROWS = [
    Row("logged", "1 KiB file, with every server's access log on", measure_with_logging,
        [reactord_logged, *PEERS], create_sized_files),
    Row("logged-cost", "the same, against reactord with its log off", measure_with_logging,
        [reactord_logged, reactord_unlogged], create_sized_files, Goal(1 / 1.15)),
]
