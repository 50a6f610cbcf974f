"""A backend receives the request target byte for byte, unless it could bypass an access rule."""

import json
import re
import subprocess
import urllib.parse

import pytest
from hypothesis import given, settings, strategies

from support.accounts import make_basic_auth, make_password_line
from support.backend import Backend

FILES = {"users": make_password_line("ann", "secret"),
         "others": make_password_line("bob", "secret"),
         "www/index.html": "docs"}
CREDENTIALS = make_basic_auth("ann", "secret")


@pytest.fixture(scope="module")
def backend():
    with Backend() as started:
        yield started


@pytest.fixture(scope="module")
def daemon(start_for_module, backend):
    proxy, public = f"proxy = {backend}", "access = public"
    routes = {
        "/": [proxy],
        "/docs": ["files = www"],
        "/admin": [proxy, "basic_auth = users"],
        "/admin/open": [proxy, public],
        "/admin/café": [proxy, public],
        "/admin/same": [proxy, "basic_auth = users"],
        "/admin/other": [proxy, "basic_auth = others"],
        "/Staff": ["respond = denied", "status = 403"],
        "/lan": [proxy, "allow = 10.0.0.0/8"],
        "/remote": [proxy, "deny = 127.0.0.0/8"],
        "/login": [proxy, "rate_limit = 1/min"],
        "/app": [proxy],
        "/strip": [proxy, "strip_prefix = on"],
        "/strip/private": ["respond = denied", "status = 404"],
        "/@vite": [proxy],
        "/voilà": [proxy],
        "/c%23": [proxy],
        "/Both": [proxy, "basic_auth = users"],
        "/both": [proxy],
    }
    return start_for_module("".join("\n".join([f"[route {name}]", *lines, ""])
                                    for name, lines in routes.items()), files=FILES)


def get_forwarded_target(client, target, headers=()):
    """Returns the status instead if it is not 200. Each character of `target` is one byte."""
    response = client.get(target.encode("latin-1"), headers)
    return response.json()["target"] if response.status == 200 else response.status


SUFFIXES = [
    "/", "/a/", "/a?", "/a??", "/Users/Ann", "/queues/%2F/orders", "/%40scope%2fname", "/logs//a",
    "/fetch/https%3A%2F%2Fa.test%2Fb.png", "/fetch/https://a.test//b", "//a", "/a///", "/a/./b/.",
    "/a/b/../c", "/a/%2e%2E/b", "/a%2F..%2Fb", "/a/b/..;/c", "/a;v=1/b;w", "/;", "/a\\b", "/a%5cb",
    "/%61%7e", "/100%25", "/img/https%253A%252F%252Fa.test", "/100%", "/%zz", "/a%2", "/%u00e9",
    "/a%00b", "/%ff%C0%AF", "/caf\xc3\xa9", "/\xff\x85\xa0", "/a|{b}^[c]\"<>`", "/a+b,c:d@e",
    "/a%3Fb%23c", "/...", "/.well-known/x", "/a?next=/../admin&b=%zz\xe9", "/administrator",
    "/a/admin", "/a/../b/admin"]


@pytest.mark.parametrize("prefix, forwarded_prefix", [("", ""), ("/app", "/app"), ("/strip", "")])
def test_target_is_forwarded_unchanged(client, prefix, forwarded_prefix):
    for suffix in SUFFIXES:
        assert get_forwarded_target(client, prefix + suffix) == forwarded_prefix + suffix


def test_ambiguous_path_that_bypasses_no_rule_is_forwarded(client):
    for target in ["/Docs", "/docs;x", "/docs\\a", "/docs/../a", "/APP", "/app;x/y", "/%61pp/x",
                   "/a/..;/docs", "/ADMINS/../a", "/admin/open/A",
                   "/admin/open//%2F", "/admin/caf%C3%A9/x", "/both/x", "/%40vite/client",
                   "/voil\xc3\xa0", "/voil%c3%a0/a%2Fb", "/c%23/a%2Fb"]:
        assert get_forwarded_target(client, target) == target


def test_rule_that_the_chosen_route_enforces_is_not_bypassed(client):
    assert get_forwarded_target(client, "/admin/SAME;x", CREDENTIALS) == "/admin/SAME;x"
    assert get_forwarded_target(client, "/admin/OPEN", CREDENTIALS) == "/admin/OPEN"
    assert get_forwarded_target(client, "/admin/OTHER", CREDENTIALS) == 400


def test_strip_prefix_removes_any_encoding_of_the_prefix(client):
    for target, expected in [
            ("/strip", "/"), ("/strip?", "/?"), ("/%73trip/a%2Fb//", "/a%2Fb//"),
            ("//strip//a", "//a"), ("/x/../strip/./a", "/./a"), ("/strip%2Fa%2Fb", "/a%2Fb"),
            ("/strip/../strip/a//b", "/a//b")]:
        assert get_forwarded_target(client, target) == expected


def test_prefix_that_matches_only_after_normalization_is_forwarded_in_canonical_form(client):
    for target, expected in [
            ("//app/users", "/app/users"), ("/./app//a%2Fb?c", "/app//a%2Fb?c"),
            ("/x/../app", "/app"), ("/app%2Fx", "/app/x"), ("//%40vite/a", "/@vite/a"),
            ("/x/../c%23", "/c%23"), ("//voil\xc3\xa0/", "/voil%C3%A0/"),
            ("/admin%2Fopen/x", "/admin/open/x"), ("/admin/open%2Fx", "/admin/open/x"),
            ("/admin/x/../open", "/admin/open")]:
        assert get_forwarded_target(client, target) == expected
    assert get_forwarded_target(client, "//admin/x") == 401
    assert get_forwarded_target(client, "//admin/x", CREDENTIALS) == "/admin/x"


def test_absolute_form_loses_only_its_scheme_and_authority(connection):
    for target, expected in [("http://a//b/%2F/./c?", "//b/%2F/./c?"), ("http://a?b", "/?b"),
                             ("http://a/strip//b", "//b")]:
        assert connection.send_request(
            f"GET {target} HTTP/1.1\r\nHost: a\r\n\r\n").json()["target"] == expected


def test_target_with_a_control_character_is_rejected(daemon):
    """URL parsers drop some of them, so "/ad\\tmin" would be /admin."""
    for byte in [*range(0x20), 0x7f]:
        with daemon.connect() as connection:
            assert connection.send_request(
                f"GET /ad{byte:c}min HTTP/1.1\r\nHost: a\r\n\r\n").status == 400


def test_path_that_could_bypass_a_rule_is_rejected(client):
    for target in [
            "/ADMIN", "/staff/x", "/LAN", "/Remote", "/LOGIN", "/BOTH", "/admin;x/y", "/;x/admin",
            "/a/..;/admin", "/a/..%3B/admin", "/admin\\x", "/\\admin", "/a\\..\\admin",
            "/a%5C..%5Cadmin", "/%2561dmin", "/%%36%31dmin", "/%u0061dmin", "/a/%252e%252e/admin",
            "/admin%252Fx", "/admin/../a", "/admin%2F..%2Fa", "/a%2Fb/../admin", "/admin//../x",
            "/a%2Fb/%2e%2e/admin", "//host/admin", "/\\host/admin", "/admin%00.png", "/admin%3Fx",
            "/admin\xa0", "/admin\x85", "/admin/%6fpen",
            "/admin;x/OPEN", "/admin/open/..;/x", "/strip/PRIVATE",
            "/strip/private;x", "/strip//host/private", "/strip/admin", "/strip/a/..;/Admin"]:
        assert get_forwarded_target(client, target) == 400, target


def test_path_that_could_escape_the_prefix_is_rejected(client):
    for target in ["/app/..;/x", "/app/..\\x", "/app/%252e%252e/x", "/app/a%2Fb/../../x",
                   "//app/..;/x", "/x/../app/..\\x", "/strip/..;/x", "/strip/a%2Fb/../../x",
                   "/c%23/..;/x", "//c%23/..;/x", "/..", "/a/%2e%2e/..%2Fb"]:
        assert get_forwarded_target(client, target) == 400, target


def test_work_for_one_path_is_bounded(client):
    long_target = "/app" + "/a%2Fb//c" * 4000
    assert get_forwarded_target(client, long_target) == long_target
    response = client.get("/app" + "/a/b/c/%2541%2F;x\\.//%2e/.." * 2000)
    assert response.status == 400 and "too many" in response.text


def test_rabbitmq_default_vhost_is_addressed_as_an_encoded_slash(client, backend):
    """As its management API does, the mock splits the path and then decodes each segment."""
    queues = {("/", "orders"), ("orders", "billing")}

    def handle_request(peer, request):
        key = tuple(urllib.parse.unquote(part) for part in request.target.split("/")[3:] if part)
        matches = sorted(queue for queue in queues if queue[:len(key)] == key)
        if request.method == "DELETE" and key in queues:
            queues.remove(key)
            peer.respond()
        else:
            peer.respond(json.dumps(matches), 405 if request.method == "DELETE" else 200)
    for path in "/api/queues/%2F/orders", "/api/queues/orders", "/api/queues/":
        backend.add_handler(handle_request, path)
    for prefix in "", "/strip":
        assert client.get(f"{prefix}/api/queues/%2F/orders").json() == [["/", "orders"]]
    assert client.request("DELETE", "/api/queues/%2F/orders").status == 200
    assert queues == {("orders", "billing")}


def test_s3_keys_that_normalise_alike_stay_distinct(client, backend):
    """As in S3, the key is the decoded path after the bucket, with no normalisation."""
    objects = {}

    def handle_request(peer, request):
        key = urllib.parse.unquote(request.target.removeprefix("/bucket/"))
        if request.method == "PUT":
            objects[key] = b"".join(request.fragments)
        peer.respond(objects[key])
    keys = ["logs/a", "logs//a", "/logs/a", "logs/./a", "x/../logs/a", "logs\\a"]
    for key in keys:
        backend.add_handler(handle_request, f"/bucket/{key}")
        assert client.put(f"/bucket/{key}", key).status == 200
    assert [client.get(f"/strip/bucket/{key}").text for key in keys] == keys


def remove_dot_segments(path, dot=r"\."):
    output = []
    *segments, last = path.split("/")[1:]
    for segment in segments + [last] + [""] * bool(re.fullmatch(f"({dot}){{1,2}}", last)):
        if re.fullmatch(f"({dot}){{2}}", segment):
            del output[-1:]
        elif not re.fullmatch(dot, segment):
            output.append(segment)
    return "/" + "/".join(output)


def list_interpretations(path):
    """The oracle: the results of every sequence of these steps that decodes at most twice."""
    decoders = [urllib.parse.unquote,
                lambda text: urllib.parse.unquote(re.sub("%(2[fF])", r"%25\1", text))]
    steps = [lambda text: text.replace("\\", "/"), lambda text: re.sub("/+", "/", text),
             lambda text: re.sub(";[^/]*", "", text), lambda text: text.partition(";")[0],
             remove_dot_segments, lambda text: remove_dot_segments(text, r"\.|%2[eE]")]
    initial = {path, path.replace("\\", "/")}
    initial |= {re.sub("^//+[^/]*", "", text) or "/" for text in initial}
    found, pending = set(), {(text, 0) for text in initial}
    while pending:
        found |= pending
        pending = ({(step(text), count) for text, count in pending for step in steps} |
                   {(decode(text), count + 1) for text, count in pending for decode in decoders
                    if count < 2}) - found
    return {text for text, _ in found}


def is_protected(path):
    return any(re.match("/admin(?!/open(/|$))(/|$)", text) for text in (path, path.lower()))


def normalize_path(path):
    """Under /root, so that traversal above the root is visible."""
    return remove_dot_segments(re.sub("/+", "/", "/root" + urllib.parse.unquote(path)))


def canonicalize_prefix(path, prefix):
    if re.match(f"{prefix}(/|$)", path):
        return path
    end = max(offset for offset in range(len(path) + 1) if re.match("/|%2F|$", path[offset:]) and
              normalize_path(path[:offset]) == "/root" + prefix)
    return prefix + re.sub("^%2F", "/", path[end:])


PATH_PARTS = strategies.lists(strategies.sampled_from(
    ["/", "/", "/admin", "/Admin", "/open", "admin", "/a", "a", ".", "..", "/..", "%2e", "%252e",
     "%2F", "%252F", "\\", "%5C", ";", "%3B"]), max_size=7)


@settings(max_examples=600)
@given(strategies.sampled_from(["/", "/a/", "/admin", "/admin/open/"]), PATH_PARTS)
def test_path_is_rejected_exactly_if_an_interpretation_is_protected(daemon, prefix, parts):
    path = prefix + "".join(parts)
    with daemon.client() as client:
        result = get_forwarded_target(client, path)
    normalised = normalize_path(path)
    if not normalised.startswith("/root/"):
        assert result == 400
    elif re.match("/root/admin(?!/open(/|$))(/|$)", normalised):
        assert result == 401
    elif re.match("/root/admin/open(/|$)", normalised):
        path = canonicalize_prefix(path, "/admin/open")
        is_confined = all(re.match("/admin/open(/|$)", text) for text in list_interpretations(path))
        assert result == (path if is_confined else 400)
    else:
        assert result == (400 if any(map(is_protected, list_interpretations(path))) else path)


def test_no_forwarded_path_is_protected_according_to_node(daemon):
    """A real parser as the oracle, on every path of four of these parts."""
    parts = ["/", "\\", "/a", "/admin", "/..", "/%2e%2e", "%2F"]
    paths = ["/"]
    for _ in range(4):
        paths = [path + part for path in paths for part in parts]
    script = """for (const path of JSON.parse(fs.readFileSync(0)))
                    console.log(URL.parse(path, "http://localhost")?.pathname ?? "/")"""
    parsed = subprocess.check_output(["node", "-e", script], input=json.dumps(paths), text=True)
    protected = [path for path, name in zip(paths, parsed.split(), strict=True)
                 if is_protected(name)]
    assert len(protected) > 100
    with daemon.client() as client:
        assert {get_forwarded_target(client, path) for path in protected} == {400, 401}
