"""Sites and mirrors: compression, revalidation, misses, and more files than the cache holds."""

import functools
import gzip
import random
from dataclasses import replace
from pathlib import Path

from benchmark.workloads.static import SMALL, list_file_requests
from benchmark.client import Request, connect
from benchmark.fixtures import KIB, create_sized_files, create_tree
from benchmark.model import Goal, Row, Sample, Trial
from benchmark.servers import FILE_SERVERS, h2o, lighttpd, nginx, reactord
from benchmark.wrk import Wrk


def create_scripts(directory: Path) -> None:
    """100 KiB that compress about as well as minified JavaScript, with and without a sidecar."""
    generator = random.Random(1)
    names = [generator.randbytes(generator.randint(1, 4)).hex() for _ in range(400)]
    templates = ["function {}({}){{return this.{}}}", "var {}={}.{};", "if({}&&!{}){}();"]
    text = "".join(generator.choice(templates).format(*generator.choices(names, k=3))
                   for _ in range(9000))
    content = text.encode()[:100 * KIB]
    (directory / "app.js").write_bytes(content)
    (directory / "built.js").write_bytes(content)
    (directory / "built.js.gz").write_bytes(gzip.compress(content))


def create_gzip_load(name: str) -> Wrk:
    def validate_body(trial: Trial, body: bytes) -> bool:
        return body[:2] == b"\x1f\x8b" and gzip.decompress(body) == (trial.root / name).read_bytes()
    return Wrk(Request(f"/{name}", headers={"Accept-Encoding": "gzip"},
                       validate_body=validate_body), 64)


def measure_revalidation(trial: Trial) -> Sample:
    with connect(trial) as connection, connection.makefile() as lines:
        connection.sendall(Request(SMALL.target, "HEAD", {"Connection": "close"}).encode(trial))
        etag = next(line.split()[1] for line in lines if line.lower().startswith("etag:"))
    return Wrk(replace(SMALL, headers={"If-None-Match": etag}, statuses=(304,),
                       validate_body=lambda _, body: not body))(trial)


@functools.cache
def build_missing_requests(count: int) -> list[Request]:
    return [Request(f"/part{index % 20}/absent{index}.bin", statuses=(404,),
                    validate_body=lambda *_: True) for index in range(count)]


COMPRESSING_SERVERS = [
    reactord,
    nginx(location="gzip on; gzip_types application/javascript; gzip_static on;"),
    h2o(path=", compress: [gzip], file.send-compressed: ON"),
]

ORDER = 30
ROWS = [
    Row("gzip", "100 KiB script, no sidecar", create_gzip_load("app.js"), COMPRESSING_SERVERS,
        create_scripts, Goal(30)),
    Row("gzip-sidecar", "the same, precompressed", create_gzip_load("built.js"),
        COMPRESSING_SERVERS, create_scripts),
    Row("304", "revalidating a 1 KiB file", measure_revalidation, FILE_SERVERS, create_sized_files),
    Row("404", "100 missing paths", Wrk(lambda _: build_missing_requests(100)), FILE_SERVERS,
        create_tree),
    Row("404-scan", "50,000 missing paths", Wrk(lambda _: build_missing_requests(50000)),
        FILE_SERVERS, create_tree),
    Row("tree-uncached", "`tree` with a cache a tenth of its size", Wrk(list_file_requests),
        [reactord(server="cache_size = 6MiB"), nginx(open_files="1000"), h2o, lighttpd],
        create_tree),
]
