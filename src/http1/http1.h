/* HTTP/1.0 and HTTP/1.1 (RFC 9112). Requests are served one at a time, in order; between them the
 * protocol has no state for a connection. */
#pragma once

#include "net/connection.h"

void http1_init(void);

/* A connection's `on_ready` callback. Its service's context is a router. */
void http1_on_ready(struct connection *connection);
