/* TLS as a connection's transport. Loop thread only.
 *
 * Output written during the handshake is buffered, and the connection is dispatched when the
 * handshake ends. A read may return up to one record more than `read_size`. The input ends only
 * with close_notify: a TCP close without it is the error ECONNRESET. */
#pragma once

#include "net/connection.h"
#include "tls/context.h"

/* These two functions start a handshake, whose first bytes are any unconsumed `input`. They report
 * a failure in the connection's `error`. */

/* Uses the context of the connection's service. */
void tls_accept_connection(struct connection *connection);

/* Verifies the peer's certificate for `host`: a DNS name, or an IP address without brackets. */
void tls_connect_to_host(struct connection *connection, struct tls_context *context,
                         const char *host);

/* Whether ALPN selected HTTP/2. `connection` must be encrypted. */
bool tls_is_http2_negotiated(const struct connection *connection);
