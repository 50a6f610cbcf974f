"""Sessions resume wherever the keys are shared, and nowhere else."""

import re
import ssl
import subprocess

import pytest

from support.metrics import scrape_metrics
from support.tls import make_client_context, connect_tls
from support.waiting import TIMEOUT_SECONDS, wait_until

ROUTES = "[route /]\nrespond = hello\n[route /metrics]\napi = metrics\n"
FROM_FILE = "[server]\nticket_keys = tickets\n" + ROUTES
OLD, NEW = "0123456789abcdef" * 4, "fedcba9876543210" * 4


@pytest.fixture(params=[ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3], ids=["1.2", "1.3"])
def context(request):
    return make_client_context(version=request.param)


def resume_session(daemon, context, session=None, name="localhost"):
    """Returns whether the session was resumed, and the one to use next."""
    with connect_tls(daemon.ports["tls"], context, session=session, name=name) as connection:
        assert connection.send_request("GET / HTTP/1.1\r\nHost: x\r\n\r\n").text == "hello"
        return connection.socket.session_reused, connection.socket.session


def get_ticket_key_name(daemon):
    """A ticket starts with the name of its key."""
    report = subprocess.run(
        ["openssl", "s_client", "-tls1_2", "-connect", f"127.0.0.1:{daemon.ports['tls']}"],
        stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=TIMEOUT_SECONDS).stdout
    return re.search(r"TLS session ticket:\s+0000 - (.{47})", report)[1]


def test_a_session_resumes_across_workers_reloads_and_upgrades(start, context):
    daemon = start("[server]\nworkers = 3\n" + ROUTES, tls=True)
    _, session = resume_session(daemon, context)
    for change in ("reload", "upgrade"):
        assert daemon.run_command(change).returncode == 0
        for _ in range(8):
            resumed, session = resume_session(daemon, context, session)
            assert resumed
    assert scrape_metrics(daemon).sum("tls_handshakes_total", result="resumed") == 16


def test_a_session_resumes_under_no_other_name_or_daemon(start, context):
    context.check_hostname = False
    one, other = start(ROUTES, tls=True), start(ROUTES, tls=True)
    _, session = resume_session(one, context)
    assert resume_session(one, context, session)[0]
    assert not resume_session(one, context, session, name="other.test")[0]
    assert not resume_session(other, context, session)[0]


def test_keys_rotate_automatically_and_the_previous_key_still_decrypts(start):
    """A reload triggers the rotation early, so the session itself has not expired."""
    daemon, context = start(ROUTES, tls=True), make_client_context()
    first, (_, session) = get_ticket_key_name(daemon), resume_session(daemon, context)
    daemon.configure("[server]\nticket_lifetime = 1s\n" + ROUTES)
    assert daemon.run_command("reload").returncode == 0
    keys = [first]
    while len(keys) < 3:
        resumed, key = resume_session(daemon, context, session)[0], get_ticket_key_name(daemon)
        keys += [key] * (key != keys[-1])
        assert resumed or len(keys) == 3
    assert not resume_session(daemon, context, session)[0]


def test_replicas_share_a_key_file_that_can_be_rotated(start, context):
    one = start(FROM_FILE, files={"tickets": OLD + "\n"}, tls=True)
    other = start(FROM_FILE, files={"tickets": f"\ufeff# new\r\n  {NEW} \r\n\r\n{OLD}"}, tls=True)
    _, old_session = resume_session(one, context)
    _, new_session = resume_session(other, context)
    assert resume_session(other, context, old_session)[0] and not resume_session(one, context,
                                                                                 new_session)[0]
    one.write({"tickets": NEW})
    wait_until(lambda: resume_session(one, context, new_session)[0])
    assert not resume_session(one, context, old_session)[0]


@pytest.mark.parametrize("content, cause", [
    ("# none\n", "has 0 keys"), (f"{OLD}\nshort", "key 2 is not one word of at least 32"),
    (bytes(range(130, 210)), "key 1 is not one word"), (f"{OLD}\n" * 17, "has 17 keys")])
def test_a_bad_key_file_is_rejected(start, content, cause):
    result = start(FROM_FILE, files={"tickets": content}, tls=True,
                   launch=False).run_command("check")
    assert result.returncode == 1 and cause in result.stderr and OLD not in result.stderr
