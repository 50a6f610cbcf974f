/* One HTTP request to a balancer's backends, independent of the backend's protocol and of any
 * client exchange. It selects a peer, retries when that is safe, and applies the timeout. Each
 * direction has at most one body fragment outstanding. Loop thread only. */
#pragma once

#include "message/request.h"
#include "upstream/connector.h"

struct upstream_request;

enum upstream_mode : uint8_t {
    UPSTREAM_MODE_KEEP_ALIVE,
    UPSTREAM_MODE_CLOSE,     /* no other request may use the connection afterwards */
    UPSTREAM_MODE_WEBSOCKET, /* requests an upgrade */
};

/* The request line and headers. They are serialized as soon as `on_connect` returns. */
struct upstream_message {
    struct str method, target, authority;
    const struct header *headers; /* without Host, framing and connection-specific headers */
    size_t header_count;
    int64_t body_length;       /* LENGTH_UNKNOWN also allows trailers */
    bool declares_zero_length; /* sends Content-Length even if `body_length` is 0 */
    enum upstream_mode mode;
};

/* The header names and values are in the request's arena. */
struct upstream_response {
    int status;
    int64_t body_length; /* 0 for HEAD; may be LENGTH_UNKNOWN */
    const struct indexed_headers *headers;
};

/* Any callback may end the request. Once it has ended, the callback may also free it. */
struct upstream_callbacks {
    /* Fills in the message for `request->connection`, or ends the request and returns false. It is
     * called again for a retry. */
    bool (*on_connect)(struct upstream_request *, struct upstream_message *);
    /* Requests one upstream_request_write. Required if the request has a body. */
    void (*on_writable)(struct upstream_request *);
    /* Optional: a 1xx response other than 101. */
    void (*on_interim)(struct upstream_request *, const struct upstream_response *);
    /* The final response. After a 101, the bodies are the two directions of a tunnel. */
    void (*on_headers)(struct upstream_request *, const struct upstream_response *);
    /* `fragment` is valid only during the call. `trailers` is nullptr unless it is the last
     * fragment, which ends any request but a tunnel. After other fragments, call
     * upstream_request_resume. */
    void (*on_body)(struct upstream_request *, struct str fragment, const struct headers *trailers);
    /* The request has ended. */
    void (*on_error)(struct upstream_request *, const struct upstream_error *);

    /* Optional: whether part of the last fragment is still buffered, so that reading should stop.
     */
    bool (*has_unsent)(struct upstream_request *);
    /* Optional: the zero-copy alternative to `on_body`. `splice` returns the bytes it moved. */
    bool (*can_splice)(struct upstream_request *, const struct connection *source);
    size_t (*splice)(struct upstream_request *, struct connection *source);
};

enum upstream_state : uint8_t {
    UPSTREAM_NEW,
    UPSTREAM_CONNECTING,
    UPSTREAM_AWAITING_HEADERS,
    UPSTREAM_RECEIVING_BODY,
    UPSTREAM_TUNNEL,
    UPSTREAM_ENDED,
};

/* The state of the request body, or of the response body. */
enum upstream_flow : uint8_t {
    UPSTREAM_FLOW_OPEN,
    UPSTREAM_FLOW_AWAITING_CALLER, /* for upstream_request_write, or upstream_request_resume */
    UPSTREAM_FLOW_ENDED,
};

/* Embed it, zeroed. */
struct upstream_request {
    /* The caller sets these, and the connector's `balancer`, `client`, `server` and `probed_peer`.
     */
    const struct upstream_callbacks *callbacks;
    struct arena *arena;
    struct upstream_timeout timeout; /* of inactivity; its queue calls connection_on_deadline */
    bool is_retryable;               /* idempotent and without a body */
    struct connector connector;

    /* The caller may read these. */
    struct upstream_connection *connection; /* nullptr while connecting, and once ended */
    enum upstream_state state;
    enum upstream_flow request_flow, response_flow;

    /* Private to upstream_request.c and the protocols. */
    bool was_retried;
    const struct upstream_protocol *protocol;
    void *protocol_state;
};

/* Callbacks may run before it returns. */
void upstream_request_start(struct upstream_request *request);

/* Sends a fragment of the request body. `trailers` is nullptr unless it is the last fragment; in a
 * tunnel that is a half-close. Does nothing without a connection. */
void upstream_request_write(struct upstream_request *request, struct str fragment,
                            const struct headers *trailers);

/* The caller has consumed the last response fragment. Does nothing without a connection. */
void upstream_request_resume(struct upstream_request *request);

/* Replaces and restarts the timeout of a connected request. */
void upstream_request_set_timeout(struct upstream_request *request,
                                  struct upstream_timeout timeout);

/* Ends a connected request, resets its connection, and calls `on_error`. */
void upstream_request_fail(struct upstream_request *request, int status, const char *reason);

/* Ends a connected request with an orderly close. No callback follows. */
void upstream_request_close(struct upstream_request *request);

/* Ends the request in any state. No callback follows. An incomplete request is reset, so that the
 * backend stops work and cannot mistake a partial body for a complete one. */
void upstream_request_cancel(struct upstream_request *request);
