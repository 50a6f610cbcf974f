"""The hash API."""

import hashlib
import json
import shlex
import subprocess
from dataclasses import replace

from benchmark import processes
from benchmark.client import Request
from benchmark.fixtures import MIB, create_sized_files
from benchmark.latency import HotFileLatency
from benchmark.model import PACKAGE_DIRECTORY, Goal, Row, Sample, Server, Trial
from benchmark.servers import reactord
from benchmark.wrk import Wrk


def build_hash_request(name: str) -> Request:
    def validate_body(trial: Trial, body: bytes) -> bool:
        sent = (trial.root / name).read_bytes()
        expected = {"bytes": len(sent), "sha256": hashlib.sha256(sent).hexdigest()}
        return bool(json.loads(body) == expected)
    return Request("/hash", "POST", body_file=name, validate_body=validate_body)


def measure_hash_throughput(trial: Trial) -> Sample:
    sample = Wrk(build_hash_request("10m.bin"), connections=2, duration_factor=2)(trial)
    return replace(sample, value=10 * MIB / sample.value)


def measure_openssl_throughput(trial: Trial) -> Sample:
    """openssl divides by its own CPU time, and prints +F:number:name:bytes_per_second last."""
    command = processes.pin_command(processes.get_server_cpus(1), trial.server.command.split())
    report = subprocess.check_output(command, text=True, stderr=subprocess.DEVNULL)
    return Sample(float(report.strip().rpartition(":")[2]) / 1e6)


reactord_hash = reactord(sections="[route /hash]\napi = hash")
NODE_SCRIPT = shlex.quote(str(PACKAGE_DIRECTORY / "workloads/node_server.js"))
node = Server("node", f"node {NODE_SCRIPT} $kind $port $keys",
              slots=dict(kind="http"))
openssl = Server("openssl speed", "openssl speed -mr -seconds 1 -bytes 65536 -evp sha256",
                 measure=measure_openssl_throughput)

ORDER = 20
ROWS = [
    # Node's compiler needs about a second to reach its full speed.
    Row("hash-small", "SHA-256 of a 1 KiB body",
        Wrk(build_hash_request("1k.bin"), warm_up_seconds=1), [reactord_hash, node],
        create_sized_files, Goal(4)),
    Row("hash-large", "SHA-256 of 10 MiB bodies", measure_hash_throughput,
        [reactord_hash, node, openssl], create_sized_files, Goal(0.8), unit="MB/s a core",
        higher_is_better=True),
    Row("p99-hashing", "p99 of a hot file while 64 clients have 10 MiB bodies hashed",
        HotFileLatency(Wrk(build_hash_request("10m.bin"), connections=64)), [reactord_hash],
        create_sized_files, Goal(limit=2), unit="ms"),
]
