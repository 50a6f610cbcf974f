"""`api = hash`."""

import concurrent.futures
import hashlib
import random
import subprocess
import threading

import pytest

from support.metrics import scrape_metrics
from support.processes import NO_QUARANTINE, get_peak_memory
from support.sockets import wait_until_read
from support.waiting import wait_until

# The digests of "abc" in RFC 1321, FIPS 180's and FIPS 202's examples, and RFC 7693.
VECTORS = {
    "md5": "900150983cd24fb0d6963f7d28e17f72",
    "sha1": "a9993e364706816aba3e25717850c26c9cd0d89d",
    "sha256": "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad",
    "sha384": "cb00753f45a35e8bb5a03d699ac65007272c32ab0eded163"
              "1a8b605a43ff5bed8086072ba1e7cc2358baeca134c825a7",
    "sha512": "ddaf35a193617abacc417349ae20413112e6fa4e89a97ea20a9eeee64b55d39a"
              "2192992a274fc1a836ba3c23a3feebbd454d4423643ce80e2a9ac94fa54ca49f",
    "sha3-256": "3a985da74fe225b2045c172d6bd390bd855f086e3e9d525b46bfe24511431532",
    "sha3-512": "b751850b1a57168a5693cd924b6b096e08f621827444f70d884f5d0240d2712e"
                "10e116e9192af3c91a7ec57647e3934057340b4cf408d5a56592f8274eec53f0",
    "blake2b": "ba80a53f981c4d0d6a2797b69f12f6e94c212f14685ac4b74b12bb6fdbffa2d1"
               "7d87c5392aab792dc252d5de4533cc9518d38aa8dbf1925ab92386edd4009923",
}
COREUTILS = {"md5": "md5sum", "sha1": "sha1sum", "sha256": "sha256sum", "sha384": "sha384sum",
             "sha512": "sha512sum", "blake2b": "b2sum"}
INI = "[route /hash]\napi = hash"


@pytest.fixture(scope="module")
def daemon(start_for_module):
    return start_for_module(INI)


def test_default_algorithm_is_sha256(client):
    for response in client.post("/hash", "abc"), client.put("/hash", "abc"):
        assert response.text == '{"bytes":3,"sha256":"%s"}\n' % VECTORS["sha256"]
        assert response.headers["content-type"] == "application/json"


def test_published_vectors(client):
    digests = client.post("/hash?alg=" + ",".join(VECTORS), "abc").json()
    assert digests == {"bytes": 3, **VECTORS}


def test_digests_match_coreutils(client):
    body = random.Random(1).randbytes(1_000_003)
    digests = client.post("/hash?alg=" + ",".join(COREUTILS), body).json()
    for name, program in COREUTILS.items():
        output = subprocess.run([program], input=body, capture_output=True, check=True).stdout
        assert digests[name] == output.split()[0].decode()


@pytest.mark.parametrize("size", [0, 4096, 4097, 131_072, 131_073 + 4096, 700_000])
def test_sizes_around_each_buffering_threshold(client, size):
    body = random.Random(size).randbytes(size)
    expected = {"bytes": size, "sha256": hashlib.sha256(body).hexdigest()}
    fragments = (body[start:start + 3001] for start in range(0, size, 3001))
    assert client.post("/hash", body).json() == expected
    assert client.post("/hash", fragments).json() == expected


@pytest.mark.parametrize("query, names", [
    ("alg=SHA-512", ["sha512"]),
    ("alg=sha3256,BLAKE2b", ["sha3-256", "blake2b"]),
    ("alg=md5%2C+sha-1", ["md5", "sha1"]),
    ("alg=md5&other=1&alg=sha1,MD5", ["md5", "sha1"]),
])
def test_algorithm_name_variants(client, query, names):
    assert list(client.post("/hash?" + query, "abc").json()) == ["bytes", *names]


@pytest.mark.parametrize("query", ["alg=crc32", "alg=", "alg=sha256,sha", "alg=%22%00%ff"])
def test_unknown_algorithm_returns_a_problem_with_the_supported_names(client, query):
    response = client.post("/hash?" + query, "abc")
    problem = response.json()
    assert response.headers["content-type"] == "application/problem+json"
    assert (response.status, problem["status"]) == (400, 400) and "blake2b" in problem["detail"]


def test_concurrent_bodies_are_hashed_independently(daemon, protocol):
    def check_digest(seed):
        body = random.Random(seed).randbytes(600_000)
        assert hashlib.sha256(body).hexdigest() in daemon.client(protocol).post("/hash", body).text

    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        list(pool.map(check_digest, range(16)))


def test_client_disconnect_during_the_body(daemon):
    for size in range(100_000, 1_000_000, 50_000):
        with daemon.connect() as connection:
            connection.send(
                b"PUT /hash?alg=sha3-512 HTTP/1.1\r\nHost: a\r\nContent-Length: 9999999\r\n"
                b"Expect: 100-continue\r\n\r\n" + bytes(size))
            wait_until_read(connection.socket)  # closing with the 100 unread sends RST
    assert VECTORS["sha256"] in daemon.client().post("/hash", "abc").text


def test_hash_jobs_leave_threads_for_files(start):
    daemon = start("""
        [server]
        threads = 4
        [route /]
        files = www
        [route /hash]
        api = hash
        [route /health]
        api = health
        [route /metrics]
        api = metrics
    """, {f"www/{number}.txt": str(number) for number in range(20)})
    stop = threading.Event()

    def hash_until_stopped(client):
        unbounded_body = (bytes(1 << 20) for _ in iter(stop.is_set, True))
        return client.post(f"/hash?alg={','.join(VECTORS)}", unbounded_body).status

    def get_queue_depth(state):
        return scrape_metrics(daemon).sum("lane_depth", lane="computing", state=state)

    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        statuses = pool.map(hash_until_stopped, [daemon.client() for _ in range(8)])
        try:
            wait_until(lambda: get_queue_depth("queued") >= 4)
            client = daemon.client()
            for number in [*range(20), 0]:
                assert client.get(f"/{number}.txt").text == str(number)
                assert client.get("/health").status == 200
                assert get_queue_depth("running") <= 2
        finally:
            stop.set()
    assert list(statuses) == [200] * 8


def test_one_gibibyte_is_hashed_in_constant_memory(start):
    daemon = start(INI, env=NO_QUARANTINE)
    worker, = daemon.get_worker_pids()
    initial_memory = get_peak_memory(worker)
    response = daemon.client().put("/hash", [bytes(1 << 20)] * 1024, {"Content-Length": 1 << 30})
    assert response.json() == {  # head -c 1G /dev/zero | sha256sum
        "bytes": 1 << 30,
        "sha256": "49bc20df15e412a64472421e13fe86ff1c5165e18b2afccf160d4dc19fe68a14"}
    assert get_peak_memory(worker) - initial_memory < 16 << 20
