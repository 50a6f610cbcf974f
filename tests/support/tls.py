"""TLS clients that verify the server, and distinguish close_notify from a TCP close."""

import functools
import ssl

from support.certificates import get_root_ca
from support.raw_connection import RawConnection, open_socket


def make_client_context(*alpn, version=None, identity=None):
    """`identity` is the client's Certificate."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.options &= ~ssl.OP_IGNORE_UNEXPECTED_EOF
    context.load_verify_locations(get_root_ca().cert)
    if alpn:
        context.set_alpn_protocols(alpn)
    if version:
        context.minimum_version = context.maximum_version = version
    if identity:
        context.load_cert_chain(identity.cert, identity.key)
    return context


get_shared_context = functools.cache(make_client_context)


def open_tls(address, context=None, name="localhost", session=None):
    """Returns a socket after its handshake. `address` is passed to open_socket."""
    return (context or get_shared_context()).wrap_socket(
        open_socket(address), server_hostname=name, session=session, suppress_ragged_eofs=False)


def connect_tls(address, context=None, **options):
    return RawConnection(open_tls(address, context, **options))
