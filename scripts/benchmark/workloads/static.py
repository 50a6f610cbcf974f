"""Static files over HTTP/1.1."""

import functools
import random
from pathlib import Path

from benchmark.client import Request
from benchmark.fixtures import create_sized_files, create_tree
from benchmark.model import Goal, Row, Trial
from benchmark.servers import FILE_SERVERS
from benchmark.wrk import Wrk

BROWSER_HEADERS = {
    "User-Agent": "Mozilla/5.0 (X11; Linux x86_64; rv:128.0) Gecko/20100101 Firefox/128.0",
    "Accept": "image/avif,image/webp,image/png,image/svg+xml,image/*;q=0.8,*/*;q=0.5",
    "Accept-Language": "en-GB,en;q=0.5",
    "Accept-Encoding": "gzip, deflate, br, zstd",
    "Referer": "http://localhost/articles/index.html",
    "Connection": "keep-alive",
    "Sec-Fetch-Dest": "image",
    "Sec-Fetch-Mode": "no-cors",
    "Sec-Fetch-Site": "same-origin",
}
SMALL = Request("/1k.bin")


@functools.cache
def build_browser_requests(root: Path) -> list[Request]:
    paths = sorted(str(path.relative_to(root)) for path in root.rglob("*.bin"))
    random.Random(1).shuffle(paths)
    return [Request(f"/{path}", headers=BROWSER_HEADERS) for path in paths]


def list_file_requests(trial: Trial) -> list[Request]:
    return build_browser_requests(trial.root)


ORDER = 10
ROWS = [
    Row("small", "1 KiB file, 256 connections", Wrk(SMALL), FILE_SERVERS, create_sized_files,
        Goal(1.15)),
    Row("pipelined", "1 KiB file, 16 requests deep", Wrk(SMALL, depth=16), FILE_SERVERS,
        create_sized_files, Goal(5)),
    Row("tree", "10,000 files of 0.2 to 64 KiB at random, with a browser's headers",
        Wrk(list_file_requests), FILE_SERVERS, create_tree, Goal(1.4)),
    Row("large", "10 MiB file, 8 connections", Wrk(Request("/10m.bin"), connections=8),
        FILE_SERVERS, create_sized_files, Goal(0.9)),
    Row("churn", "a connection for each request",
        Wrk(Request("/1k.bin", headers={"Connection": "close"}), connections=64), FILE_SERVERS,
        create_sized_files),
]
