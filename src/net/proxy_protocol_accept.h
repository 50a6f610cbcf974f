/* `proxy_protocol = on`: a connection is passed to its service only after its PROXY header. */
#pragma once

#include "net/connection.h"

/* Owns a new connection until its header has been parsed, then calls the service's `on_accept`. */
void proxy_protocol_accept(struct connection *connection);
