"""basic_auth, write_users and write_tokens."""

import os
import re
import subprocess

import pytest

from support.accounts import make_basic_auth, make_bearer_auth, make_password_line
from support.backend import reset
from support.daemon import run_reactord
from support.processes import get_process_status, set_limit
from support.stores import start_store
from support.waiting import wait_until

ADA, BOB = make_password_line("ada", "lovelace"), make_password_line("bob", "builder")
SCHEMES = {"$2y$": 4, "$2b$": 4, "$2a$": 4, "$y$": 1, "$5$": 1000, "$6$": 1000}
PROTECTED_INI = ("[route /]\nrespond = in\nbasic_auth = users\n"
                 "[route /metrics]\napi = metrics\naccess = public\n")
TOKENS = "[route /]\nstore = store\nwrite_tokens = tokens\n"


@pytest.fixture(scope="module")
def daemon(start_for_module):
    users = "".join(make_password_line(scheme, "pass", scheme, cost)
                    for scheme, cost in SCHEMES.items())
    return start_store(start_for_module, PROTECTED_INI + """
[route /hash]
api = hash
basic_auth = users
cors = https://example.com

[route /public]
store = store
access = public
write_users = writers
write_tokens = tokens

[route /private]
store = store-private
basic_auth = users
write_users = writers
write_tokens = tokens

[route /team]
store = store-team
basic_auth = users
anonymous_writes = on
""", {"users": users + ADA + make_password_line("zoë", "a:b ü"), "writers": BOB,
      "tokens": "sesame\n",
      "store/file": "", "store-private/file": "", "store-team/file": ""})


def get_verification_count(daemon):
    text = daemon.client().get("/metrics").text
    return sum(map(int, re.findall(r'lane_slices_total\{lane="passwords.*"\} (\d+)', text)))


@pytest.mark.parametrize("scheme", SCHEMES)
def test_each_hash_scheme(daemon, scheme):
    client = daemon.client()
    assert [client.get("/", make_basic_auth(scheme, password)).status
            for password in ("pass", "pas")] == [200, 401]


def test_out_of_memory_during_verification_returns_503(start):
    users = ADA + make_password_line("eve", "right", "$y$", 8)  # needs 128 MiB
    daemon = start("[server]\nworkers = 1\n" + PROTECTED_INI, {"users": users})
    client, [worker] = daemon.client(), daemon.get_worker_pids()
    assert client.get("/", make_basic_auth("ada", "lovelace")).status == 200
    set_limit(worker, "data",
              (int(get_process_status(worker)["VmData"].split()[0]) << 10) + (64 << 20))
    assert client.get("/", make_basic_auth("eve", "right")).status == 503
    set_limit(worker, "data", "unlimited")
    assert client.get("/", make_basic_auth("eve", "right")).status == 200


def test_basic_authentication(client, daemon):
    rejected = client.get("/")
    assert rejected.status == 401 and rejected.headers["www-authenticate"].startswith(
        "Basic realm=")
    assert client.get("/", make_basic_auth("zoë", "a:b ü")).text == "in"
    assert client.post("/hash", "abc", make_basic_auth("ada", "lovelace")).json()["bytes"] == 3
    wait_until(lambda: re.search(r' ada \[.*"POST /hash', daemon.stdout))


@pytest.mark.parametrize("value", [
    "", "Basic", "Basic !!!!", "Basic YWRh", "Basic Og==", "Basic ====", "Basic " + "YWRh" * 5000,
    "Bearer sesame", "Digest username=ada", make_basic_auth("ada", "lovelace")["Authorization"][6:],
    *(make_basic_auth(*pair)["Authorization"] for pair in [
        ("ada", ""), ("ada", "lovelace\0"), ("Ada", "lovelace"), ("ada", "x" * 600),
        ("bob", "builder"), ("ada", ADA.strip().partition(":")[2])]),
], ids=lambda value: value[:24])
def test_invalid_authorization_header_is_rejected(daemon, value):
    assert daemon.client().get("/", {"Authorization": value}).status == 401


def test_unknown_user_is_hashed_and_rejected_despite_a_known_password(start):
    daemon = start(PROTECTED_INI, {"users": ADA})
    assert daemon.client().get("/", make_basic_auth("eve", "lovelace")).status == 401
    assert get_verification_count(daemon) == 1
    assert "eve" not in daemon.stdout


def test_authentication_precedes_the_method_check_but_not_a_preflight(daemon):
    client = daemon.client()
    assert client.get("/hash").status == client.request("OPTIONS", "/hash").status == 401
    preflight_headers = {"Origin": "https://example.com", "Access-Control-Request-Method": "POST"}
    assert client.request("OPTIONS", "/hash", preflight_headers).status == 204


@pytest.mark.parametrize("route, readers, writers", [
    ("public", "nobody ada bob token wrong", "bob token"),
    ("private", "ada bob token", "bob token"),
    ("team", "ada", "ada"),
])
def test_store_read_and_write_permissions(daemon, route, readers, writers):
    client = daemon.client()
    for user, headers in dict(nobody={}, ada=make_basic_auth("ada", "lovelace"),
                              bob=make_basic_auth("bob", "builder"),
                              token=make_bearer_auth("sesame"),
                              wrong=make_bearer_auth("sesam")).items():
        statuses = [client.get(f"/{route}/file", headers).status,
                    client.put(f"/{route}/new", "x", headers).status,
                    client.request("DELETE", f"/{route}/new", headers).status]
        assert statuses[0] == (200 if user in readers else 401), user
        assert statuses[1:] == ([201, 204] if user in writers else [401, 401]), user


def test_identical_credentials_are_verified_once(start):
    daemon = start(PROTECTED_INI, {"users": make_password_line("ada", "lovelace", cost=8)})
    connections = [daemon.connect() for _ in range(20)]
    authorization = make_basic_auth("ada", "lovelace")["Authorization"]
    for _ in range(2):
        for connection in connections:
            connection.send(f"GET / HTTP/1.1\r\nHost: a\r\nAuthorization: {authorization}\r\n\r\n")
        assert {connection.read_response().status for connection in connections} == {200}
    assert get_verification_count(daemon) == 1


@pytest.mark.parametrize("get_user_name", [lambda _: "ada", "guess{}".format], ids=["one", "many"])
def test_queued_wrong_passwords_do_not_block_other_clients(start, get_user_name):
    daemon = start(PROTECTED_INI + "[route /hash]\napi = hash\naccess = public", {
        "users": "".join(make_password_line(user, "right", cost=9)
                         for user in ("ada", "bob", "cyd"))})
    client = daemon.client()
    assert client.get("/", make_basic_auth("ada", "right")).status == 200
    flood = [daemon.connect() for _ in range(200)]
    for number, connection in enumerate(flood):
        authorization = make_basic_auth(get_user_name(number), number)["Authorization"]
        connection.send(f"GET / HTTP/1.1\r\nHost: a\r\nAuthorization: {authorization}\r\n\r\n")
    assert client.get("/", make_basic_auth("ada", "right")).status == 200
    assert client.post("/hash", bytes(1 << 20)).status == 200
    authorization = make_basic_auth("bob", "right")["Authorization"]
    other = daemon.connect(source="127.0.0.2")
    assert other.send_request(
        f"GET / HTTP/1.1\r\nHost: a\r\nAuthorization: {authorization}\r\n\r\n").status == 200
    assert get_verification_count(daemon) < 100
    for connection in flood:
        reset(connection)


def test_file_changes_apply_without_a_reload(start):
    daemon = start(PROTECTED_INI, {"users": ADA + BOB})
    client, users = daemon.client(), daemon.dir / "users"

    def get_status(user, password):
        return client.get("/", make_basic_auth(user, password)).status
    assert get_status("ada", "lovelace") == get_status("bob", "builder") == 200
    subprocess.run(["htpasswd", "-bB", users, "ada", "byron"], check=True, capture_output=True)
    subprocess.run(["htpasswd", "-b", users, "cyd", "md5"], check=True, capture_output=True)
    daemon.wait_for_log(r"users:3: .*MD5.*htpasswd -B")
    wait_until(lambda: get_status("ada", "lovelace") == 401)
    initial_count = get_verification_count(daemon)
    assert get_status("bob", "builder") == 200 and get_verification_count(daemon) == initial_count
    assert get_status("ada", "byron") == 200 and get_status("cyd", "md5") == 401


def test_unreadable_file_denies_all_users(start):
    daemon = start_store(start, TOKENS + "write_users = users", {"tokens": "one\n", "users": ADA})
    client = daemon.client()
    assert client.put("/a", "a", make_bearer_auth("one")).status == 201
    for name in "tokens", "users":
        os.rename(daemon.dir / name, daemon.dir / f"{name}.away")
    daemon.wait_for_log("cannot read .*/(tokens|users)", 2)
    for headers in make_bearer_auth("one"), make_basic_auth("ada", "lovelace"):
        wait_until(lambda: client.put("/a", "a", headers).status == 503)
    assert client.put("/a", "a").status == 401
    daemon.write({"tokens": "two\n"})
    wait_until(lambda: client.put("/a", "a", make_bearer_auth("two")).status == 204)
    assert client.put("/a", "a", make_bearer_auth("one")).status == 401


def test_bom_line_endings_comments_and_whitespace_are_accepted(start):
    daemon = start_store(start, TOKENS + "write_users = users", {
        "tokens": "\ufeffone\r\n\r\n# old\r\n  two\t# CI\rthree#3",
        "users": f"\ufeff# staff\r\n {ADA.strip()}:Ada L. \r\n\n{BOB.strip().replace(':', ' : ')}"})
    (daemon.dir / "tokens").chmod(0o600)
    client = daemon.client()
    for headers in (*map(make_bearer_auth, ["one", "two", "three#3"]),
                    make_basic_auth("ada", "lovelace"),
                    make_basic_auth("bob", "builder"), {"Authorization": "bEARER   one"}):
        assert client.request("DELETE", "/absent", headers).status == 404
    for token in "", "old", "# old", "three", "ONE":
        assert client.request("DELETE", "/absent", make_bearer_auth(token)).status == 401


@pytest.mark.parametrize("key, line, cause", [
    ("basic_auth", "eve:$apr1$secret$secret", "MD5.*htpasswd -B"),
    ("basic_auth", "eve:{SHA}secret", "SHA-1.*htpasswd -B"),
    ("write_users", "eve:secret", "plain text.*htpasswd -B"),
    ("basic_auth", "secret", "USER:HASH"),
    ("basic_auth", ADA[:-5], "cut short"),
    ("basic_auth", BOB + BOB, "same user"),
    ("basic_auth", "\0".join(ADA), "UTF-16"),
    ("write_tokens", "Bearer secret", "leave out 'Bearer'"),
    ("write_tokens", '"secret"', "no quotes"),
    ("write_tokens", ADA, "write_users"),
], ids=lambda value: ascii(value[:12]))
def test_invalid_line_is_reported_by_number_and_never_quoted(start, key, line, cause):
    ini = f"[route /]\nstore = /tmp\n{key} = file\n"
    daemon = start(ini + "anonymous_writes = on" * (key == "basic_auth"),
                   {"file": "# first\n" + line}, launch=False)
    result = run_reactord("check", "--config", daemon.config)
    assert result.returncode == 1 and re.search(rf"/file:[23]: .*{cause}", result.stderr)
    assert "secret" not in result.stderr
