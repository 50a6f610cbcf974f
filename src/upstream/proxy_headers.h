/* Decides which headers and trailers the proxy forwards in each direction, and which it adds.
 * Framing headers are never forwarded: each protocol writes its own. */
#pragma once

#include "http/exchange.h"
#include "upstream/upstream_request.h"

/* Each header name is searched for in Connection, so this length limit bounds the CPU time. */
static constexpr size_t PROXY_CONNECTION_HEADER_LIMIT = KIB;

/* Whether Max-Forwards is 0, so that the proxy must respond itself. */
bool proxy_headers_is_last_hop(const struct request *request);

/* Builds the request for `backend`. `message` is valid until the next call. False without memory.
 */
[[nodiscard]] bool proxy_headers_build_request(struct exchange *exchange,
                                               const struct config_backend *backend,
                                               struct upstream_message *message);

/* Whether that request has another host or path than the client's. */
bool proxy_headers_changes_route(const struct exchange *exchange,
                                 const struct config_backend *backend);

/* Removes the request trailers that cannot be forwarded. False if one of those is a digest. */
[[nodiscard]] bool proxy_headers_filter_request_trailers(struct exchange *exchange);

/* Adds the end-to-end headers of `response` to the exchange's response. */
void proxy_headers_add_response(struct exchange *exchange,
                                const struct upstream_response *response);

/* Forwards a 1xx response with its end-to-end headers. */
void proxy_headers_send_interim(struct exchange *exchange,
                                const struct upstream_response *response);

/* Adds the allowed `trailers` to the exchange's response. `options` is the response's Connection
 * header. */
void proxy_headers_add_trailers(struct exchange *exchange, const struct headers *trailers,
                                struct str options);
