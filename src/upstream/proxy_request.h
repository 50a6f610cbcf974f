/* Connects a client's exchange to an upstream request. Both bodies are streamed, with
 * back-pressure. These are the callbacks of the proxy handler, whose state is a `struct
 * proxy_request`. */
#pragma once

#include "http/exchange.h"
#include "net/tunnel.h"
#include "upstream/frame_tracker.h"
#include "upstream/upstream_request.h"

/* The `context` of a proxy route. */
struct proxy_route {
    struct balancer *balancer;
    struct upstream_timeout response_timeout, stream_timeout;
};

enum proxy_response_kind : uint8_t {
    PROXY_RESPONSE_NONE, /* not yet started */
    PROXY_RESPONSE_ORDINARY,
    PROXY_RESPONSE_EVENT_STREAM,
    PROXY_RESPONSE_WEBSOCKET,
};

struct proxy_request {
    struct exchange *exchange;
    struct upstream_request upstream;
    enum proxy_response_kind response_kind;
    char last_byte;                /* of an HTTP/2 request body, withheld until the stream ends */
    int64_t body_remaining;        /* of a request body that is forwarded with Content-Length */
    struct str connection_options; /* the response's Connection header */
    struct tunnel tunnel;          /* open for an event stream or a WebSocket */
    struct frame_tracker frames_to_client, frames_to_backend;
};

void proxy_request_start(struct proxy_request *proxy, struct exchange *exchange);
void proxy_request_on_body(struct exchange *exchange, void *state, struct str fragment,
                           bool is_last);
void proxy_request_on_sent(struct exchange *exchange, void *state);
void proxy_request_dispose(void *state);
