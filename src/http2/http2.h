/* HTTP/2 (RFC 9113) on nghttp2, which implements and validates framing and HPACK. */
#pragma once

#include "net/connection.h"

/* The client connection preface. */
#define HTTP2_PREFACE STR("PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n")

void http2_init(const struct server_config *config);

/* Takes over `connection`, from its `on_ready` callback. Its service's context is a router. */
void http2_start_session(struct connection *connection);
