/* HTTP/1.1 to a backend: one request at a time on each connection. */
#pragma once

#include "upstream/upstream_protocol.h"

extern const struct upstream_protocol http1_client_protocol;
