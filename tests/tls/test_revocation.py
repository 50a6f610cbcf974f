"""A CRL revokes everything below an intermediate, in client_ca and backend_ca alike."""

import ssl

import pytest

from support.backend import Backend
from support.certificates import Authority, Certificate
from support.response import Truncated
from support.tls import make_client_context, open_tls, connect_tls
from support.waiting import wait_until
from support.raw_connection import RawConnection

INI = """
    [listen main]
    address = 127.0.0.1:$port
    [listen mutual]
    address = 127.0.0.1:$port_mutual
    tls = on
    client_ca = bundle.pem
    [route /]
    respond = ok
    [route /backend]
    proxy = https://{}
    backend_ca = bundle.pem
    """
GET = "GET / HTTP/1.1\r\nHost: a\r\n\r\n"
AUTHORITY_COUNT = 4


@pytest.fixture(scope="module")
def hierarchy(tmp_path_factory):
    """The CAs from the root down, their empty CRLs, the CRL with which each revokes the
    next, and a leaf without and with its chain."""
    ca_chain = [Authority("level 0")]
    for level in range(1, AUTHORITY_COUNT):
        ca_chain.append(Authority(f"level {level}", ca_chain[-1]))
    leaf = ca_chain[-1].issue("127.0.0.1")
    empty_crls = [each.revoke() for each in ca_chain]
    revoking_crls = [issuer.revoke(child)
                     for issuer, child in zip(ca_chain, ca_chain[1:] + [leaf])]
    leaves = []
    for chain in [], ca_chain[:0:-1]:
        path = tmp_path_factory.mktemp("leaf") / "chain.pem"
        path.write_text(ssl.DER_cert_to_PEM_cert(leaf.der) +
                        "".join(each.cert.read_text() for each in chain))
        leaves.append(Certificate(path, leaf.key, leaf.expiry))
    return ca_chain, empty_crls, revoking_crls, leaves


def make_bundle(hierarchy, listed_levels, revoking_level):
    ca_chain, empty_crls, revoking_crls, _ = hierarchy
    crls = [revoking_crls[level] if level == revoking_level else empty_crls[level]
            for level in range(AUTHORITY_COUNT)]
    return "".join([ca_chain[level].cert.read_text() for level in listed_levels] + crls)


def is_admitted(daemon, context, session=None):
    try:
        with connect_tls(daemon.ports["mutual"], context, session=session) as connection:
            return connection.send_request(GET).text == "ok"
    except (ssl.SSLError, ConnectionError, Truncated):
        return False


def check_both_directions(start, hierarchy, listed_levels, sends_chain, revoking_level):
    leaf = hierarchy[3][sends_chain]
    server_context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    server_context.load_cert_chain(leaf.cert, leaf.key)
    with Backend(tls=server_context) as backend:
        daemon = start(INI.format(backend),
                       {"bundle.pem": make_bundle(hierarchy, listed_levels, revoking_level)},
                       tls=True)
        is_valid = revoking_level is None
        assert is_admitted(daemon, make_client_context(identity=leaf)) == is_valid
        assert daemon.client().get("/backend").status == (200 if is_valid else 502)


@pytest.mark.parametrize("revoking_level", [None, *range(AUTHORITY_COUNT)])
@pytest.mark.parametrize("listed_levels, sends_chain", [
    ((0, 1, 2, 3), False), ((3, 2, 1, 0), True), ((1, 2, 3), False), ((0,), True)])
def test_revocation_at_any_depth(start, hierarchy, listed_levels, sends_chain, revoking_level):
    check_both_directions(start, hierarchy, listed_levels, sends_chain, revoking_level)


@pytest.mark.parametrize("version", [ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3])
def test_saved_session_does_not_outlive_a_revocation(start, hierarchy, version):
    levels = range(AUTHORITY_COUNT)
    context = make_client_context(version=version, identity=hierarchy[3][0])
    with Backend() as backend:
        daemon = start(INI.format(backend), {"bundle.pem": make_bundle(hierarchy, levels, None)},
                       tls=True)
        with RawConnection(open_tls(daemon.ports["mutual"], context)) as connection:
            assert connection.send_request(GET).text == "ok"
            session = connection.socket.session
        daemon.write({"bundle.pem": make_bundle(hierarchy, levels, 0)})
        wait_until(lambda: not is_admitted(daemon, context))
        assert not is_admitted(daemon, context, session)


@pytest.mark.parametrize("revoking_level", [None, 0])
def test_revoked_certificate_above_the_trust_anchor(start, hierarchy, revoking_level):
    """The bundle omits level 1, so verification ends at level 2. The peer sends level 1."""
    check_both_directions(start, hierarchy, (0, 2, 3), True, revoking_level)
