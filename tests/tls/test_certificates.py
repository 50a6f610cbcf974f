"""Certificate selection, client certificates, renewal and validation."""

import os
import ssl
import subprocess

import pytest

from support.certificates import Authority, get_root_ca, get_localhost_certificate
from support.metrics import scrape_metrics
from support.response import Truncated
from support.tls import make_client_context, open_tls, connect_tls
from support.waiting import wait_until

ROUTES = "[route /]\nrespond = hello\n[route /metrics]\napi = metrics\n"
CERTIFICATE_SECTION = "[certificate own]\ncert = live/cert.pem\nkey = live/key.pem\n"
GET = "GET / HTTP/1.1\r\nHost: x\r\n\r\n"


def get_server_certificate(daemon, name="localhost", ciphers=None):
    context = make_client_context(version=ssl.TLSVersion.TLSv1_2 if ciphers else None)
    context.check_hostname = False
    if ciphers:
        context.set_ciphers(ciphers)
    with open_tls(daemon.ports["tls"], context, name) as connection:
        return connection.getpeercert(binary_form=True)


def make_files(certificate, directory="live"):
    return {f"{directory}/cert.pem": certificate.cert.read_bytes(),
            f"{directory}/key.pem": certificate.key.read_bytes()}


def run_check(start, files, ini=CERTIFICATE_SECTION):
    return start(ROUTES + ini, files=files, tls=True, launch=False).run_command("check")


@pytest.fixture(scope="module")
def issued():
    issue = get_root_ca().issue
    return dict(first=issue("first.test"), wild=issue("*.example.test"),
                exact=issue("Www.Example.test", "example.test"), later=issue("example.test"),
                rsa=issue("example.test", "first.test", key_type="rsa"),
                common=issue("common.test", alternative_names=False),
                chained=Authority("middle", get_root_ca()).issue("chained.test"))


@pytest.fixture(scope="module")
def daemon(start_for_module, issued):
    return start_for_module(ROUTES + "".join(each.section(name) for name, each in issued.items()))


@pytest.mark.parametrize("name, expected", [
    (None, "first"), ("unknown.test", "first"), ("a.example.test", "wild"),
    ("a.b.example.test", "first"), ("www.example.test", "exact"), ("WWW.EXAMPLE.TEST.", "exact"),
    ("example.test", "exact"), ("common.test", "common"), ("chained.test", "chained")])
def test_sni(daemon, issued, name, expected):
    assert get_server_certificate(daemon, name) == issued[expected].der


@pytest.mark.parametrize("name, ecdsa_name", [("example.test", "exact"), (None, "first")])
def test_rsa_and_ecdsa_certificates_coexist(daemon, issued, name, ecdsa_name):
    assert get_server_certificate(daemon, name, "aRSA") == issued["rsa"].der
    assert get_server_certificate(daemon, name, "aRSA:aECDSA") == issued[ecdsa_name].der


def test_a_symlink_swap_is_followed_by_workers_that_cannot_read_the_key(start, temp_directory,
                                                                        issued):
    old, new = get_localhost_certificate(), get_root_ca().issue("localhost", "renewed.test",
                                                                days=(-1, 200))
    daemon = start("[server]\nworkers = 2\n" + ROUTES + issued["first"].section()
                   + CERTIFICATE_SECTION,
                   files=make_files(old, "1") | make_files(new, "2"), tls=True, launch=False)
    for directory in "12":
        (daemon.dir / directory).chmod(0o700)
    (daemon.dir / "live").symlink_to("1")
    daemon.launch()
    workers, open_client = daemon.get_worker_pids(), daemon.client("http2-tls")
    assert open_client.get("/").text == "hello" and get_server_certificate(daemon) == old.der
    expiry = "certificate_expiry_time_seconds"
    assert scrape_metrics(daemon).values(expiry, certificate="own") == [old.expiry]

    (daemon.dir / "next").symlink_to("2")
    os.replace(daemon.dir / "next", daemon.dir / "live")
    wait_until(lambda: all(get_server_certificate(daemon, "renewed.test") == new.der
                           for _ in range(10)))
    assert scrape_metrics(daemon).values(expiry, certificate="own") == [new.expiry]
    assert open_client.get("/").text == "hello" and daemon.get_worker_pids() == workers


def test_a_bad_pair_keeps_the_old_one_even_for_a_new_worker(start):
    old, new = get_localhost_certificate(), get_root_ca().issue("localhost")
    daemon = start(ROUTES + CERTIFICATE_SECTION, files=make_files(old), tls=True)
    daemon.write({"live/cert.pem": new.cert.read_bytes()[:300]})
    daemon.wait_for_log("keeping the last good certificate: .*cert.pem: .* truncated")
    daemon.write({"live/cert.pem": new.cert.read_bytes()})
    daemon.wait_for_log("keeping the last good certificate: the key in .*key.pem does not match")
    assert daemon.run_command("reload").returncode == 1
    daemon.expect_crash = True
    os.kill(daemon.get_worker_pids()[0], 9)
    daemon.wait_for_log("killed by")
    assert get_server_certificate(daemon) == old.der
    daemon.write(make_files(new))
    wait_until(lambda: get_server_certificate(daemon) == new.der)


def test_a_key_below_a_served_directory_is_not_served(start):
    daemon = start("[route /]\nfiles = live\n" + CERTIFICATE_SECTION,
                   files=make_files(get_localhost_certificate()), tls=True)
    client = daemon.client()
    assert (client.get("/cert.pem").status, client.get("/key.pem").status) == (200, 404)


def run_openssl(*arguments):
    return subprocess.run(["openssl", *arguments], capture_output=True, check=True).stdout


@pytest.mark.parametrize("name, make, cause", [
    ("key", lambda: get_root_ca().issue("localhost").key.read_bytes(), "key.pem does not match"),
    ("key", lambda: None, "key.pem: No such file"),
    ("key", lambda: get_localhost_certificate().cert.read_bytes(),
     "key.pem: it has no complete private key"),
    ("key", lambda: get_localhost_certificate().key.read_bytes()[:100],
     "key.pem: it has no complete private key"),
    ("key", lambda: run_openssl("pkey", "-in", get_localhost_certificate().key, "-aes128",
                                "-passout", "pass:word"),
     "key.pem: the key has a passphrase"),
    ("cert", lambda: b"", "cert.pem: it has no certificate"),
    ("cert", lambda: get_localhost_certificate().der,
     "cert.pem: it has no certificate in PEM form"),
    ("cert", lambda: get_localhost_certificate().cert.read_bytes() + b"-----BEGIN CERT",
     "truncated"),
    ("cert", lambda: get_localhost_certificate().cert.read_bytes()
     + get_root_ca().cert.read_bytes()[:200],
     "truncated"),
    ("cert", lambda: get_root_ca().cert.read_bytes()
     + get_localhost_certificate().cert.read_bytes(),
     "does not match the first certificate"),
])
def test_check_names_the_file_and_the_cause(start, name, make, cause):
    files = make_files(get_localhost_certificate()) | {f"live/{name}.pem": make()}
    result = run_check(start,
                       {path: content for path, content in files.items() if content is not None})
    assert result.returncode == 1 and "reactord.ini:5: " in result.stderr and cause in result.stderr


def test_check_rejects_a_key_that_would_fail_every_handshake(start):
    result = run_check(start, make_files(get_root_ca().issue("localhost", key_type="short rsa")))
    assert result.returncode == 1 and "key too small" in result.stderr


@pytest.mark.parametrize("days, warning", [
    ((-80, 10), "expires soon, on"), ((-90, -1), "expired on"), ((1, 90), "is not valid until"),
    ((-60, 30), None), ((-3, 3), None)])
def test_check_warns_about_the_validity_period(start, days, warning):
    result = run_check(start, make_files(get_root_ca().issue("localhost", days=days)))
    assert result.returncode == 0
    assert f"cert.pem {warning} 2" in result.stderr if warning else result.stderr == ""


@pytest.mark.parametrize("ini, cause", [
    ("[listen a]\naddress = :1\ntls = on", "TLS needs a certificate"),
    (CERTIFICATE_SECTION, "no listener has 'tls = on'"),
    ("[server]\nticket_keys = keys", "no listener has 'tls = on'"),
    ("[certificate a]\ncert = a", "needs both"),
    (CERTIFICATE_SECTION + CERTIFICATE_SECTION, "already has a certificate named 'own'"),
    ("[listen a]\naddress = :1\nclient_ca = a", "it needs tls"),
])
def test_inconsistent_settings_are_rejected(start, ini, cause):
    result = start(ROUTES + ini, launch=False).run_command("check")
    assert result.returncode == 1 and cause in result.stderr


@pytest.mark.parametrize("encode", [
    lambda text: b"\xef\xbb\xbf" + text.replace(b"\n", b"\r\n"),
    lambda text: b"Bag Attributes\n    friendlyName: x\n" + text.rstrip(),
], ids=["Windows", "exported"])
def test_one_file_may_contain_key_and_certificate_in_common_encodings(start, encode):
    both = encode(get_localhost_certificate().key.read_bytes()
                  + get_localhost_certificate().cert.read_bytes())
    daemon = start(ROUTES + "[certificate both]\ncert = both.pem\nkey = both.pem",
                   files={"both.pem": both}, tls=True)
    assert get_server_certificate(daemon) == get_localhost_certificate().der


MUTUAL_TLS_INI = ROUTES + "[listen main]\naddress = 127.0.0.1:$port\n" \
    "[listen mutual]\naddress = 127.0.0.1:$port_mutual\ntls = on\nclient_ca = clients.pem\n"


def is_admitted(daemon, context, **options):
    try:
        with connect_tls(daemon.ports["mutual"], context, **options) as connection:
            return connection.send_request(GET).text == "hello"
    except (ssl.SSLError, ConnectionError, Truncated):
        return False


@pytest.mark.parametrize("version", [ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3])
def test_a_listener_admits_only_clients_of_its_ca(start, version):
    clients = Authority("clients")
    daemon = start(MUTUAL_TLS_INI, files={"clients.pem": clients.cert.read_text()}, tls=True)
    for identity, expected in [(clients.issue("alice"), True), (None, False),
                               (get_localhost_certificate(), False),
                               (clients.issue("late", days=(-9, -1)), False)]:
        assert is_admitted(daemon,
                           make_client_context(version=version, identity=identity)) == expected
    for cause in "did not return a certificate", "self-signed", "has expired":
        daemon.wait_for_log(f"127.0.0.1 on 'mutual', which needs a client certificate: .*{cause}")

    anonymous = make_client_context(version=version)
    with connect_tls(daemon.ports["tls"], anonymous) as connection:
        assert connection.send_request(GET).text == "hello" and connection.socket.session.has_ticket
        assert not is_admitted(daemon, anonymous, session=connection.socket.session)


def test_a_revocation_or_a_malformed_file_takes_effect_with_no_reload(start):
    clients = Authority("clients")
    alice, bob = clients.issue("alice"), clients.issue("bob")
    daemon = start(MUTUAL_TLS_INI, files={"clients.pem": clients.cert.read_text()}, tls=True)
    assert is_admitted(daemon, make_client_context(identity=bob))
    revoking = clients.cert.read_text() + clients.revoke(bob)
    daemon.write({"clients.pem": revoking[:-60]})
    wait_until(lambda: not is_admitted(daemon, make_client_context(identity=alice)))
    daemon.wait_for_log("clients.pem: .*malformed")
    daemon.write({"clients.pem": revoking})
    wait_until(lambda: is_admitted(daemon, make_client_context(identity=alice)))
    assert not is_admitted(daemon, make_client_context(identity=bob))


@pytest.mark.parametrize("with_key_id", [False, True])
def test_a_revoked_intermediate_is_rejected_and_only_the_leaf_issuer_needs_a_crl(
        start, with_key_id):
    root = Authority("root")
    good, bad = Authority("good", root), Authority("bad", root)
    clients = [make_client_context(identity=each.issue("client")) for each in (good, bad, root)]
    crls = good.revoke(with_key_id=with_key_id) + bad.revoke(with_key_id=with_key_id)
    root_crl = root.revoke(bad, with_key_id=with_key_id)
    for listed, revocations, expected in [
            ([root], crls + root_crl, [True, False, True]),
            ([root, good, bad], crls + root_crl, [True, False, True]),
            ([root], crls, [True, True, False]),
            ([good], crls + root_crl, [True, False, False]),
            ([bad], crls + root_crl, [False, False, False])]:
        text = "".join(each.cert.read_text() for each in listed) + revocations
        daemon = start(MUTUAL_TLS_INI, files={"clients.pem": text}, tls=True)
        assert [is_admitted(daemon, client) for client in clients] == expected
