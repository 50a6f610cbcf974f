/* The interface between an upstream request and the protocol that carries it. Every operation takes
 * a request, and the protocol decides what it means for the connection, so a protocol may multiplex
 * several requests on one. */
#pragma once

#include "upstream/upstream_request.h"

enum upstream_detach_mode : uint8_t {
    UPSTREAM_DETACH_COMPLETE, /* both messages are complete, so the connection may be reused */
    UPSTREAM_DETACH_CLOSE,
    UPSTREAM_DETACH_ABORT, /* delivers the queued output, and then resets */
    UPSTREAM_DETACH_RESET, /* resets at once */
};

struct upstream_protocol {
    size_t state_size; /* of `protocol_state`, which is not zeroed */
    /* Takes over `request->connection` and sends `message`. It may report events before it returns.
     */
    void (*start)(struct upstream_request *, const struct upstream_message *message);
    void (*write)(struct upstream_request *, struct str fragment, const struct headers *trailers);
    /* Flushes if necessary. False under back-pressure; upstream_request_on_ready follows its end.
     */
    bool (*prepare_write)(struct upstream_request *);
    void (*resume)(struct upstream_request *);
    /* Restarts the request's timeout, or clears it if `queue` is nullptr. */
    void (*set_timeout)(struct upstream_request *, struct deadline_queue *queue);
    /* Releases `request->connection`. It may be called before `start`. */
    void (*detach)(struct upstream_request *, enum upstream_detach_mode);
};

enum upstream_failure : uint8_t {
    UPSTREAM_FAILURE_NO_RESPONSE,  /* the connection ended before any response byte */
    UPSTREAM_FAILURE_BAD_RESPONSE, /* malformed or truncated */
    UPSTREAM_FAILURE_TIMEOUT,
    UPSTREAM_FAILURE_CANCELED, /* this worker closed the connection */
    UPSTREAM_FAILURE_NO_MEMORY,
};

/* Events that a protocol reports. Each may detach and free `request`, so afterwards the protocol
 * must check its own state before it uses `request` again. */
void upstream_request_on_response(struct upstream_request *request,
                                  const struct upstream_response *response);
void upstream_request_on_body(struct upstream_request *request, struct str fragment,
                              const struct headers *trailers);
void upstream_request_on_failure(struct upstream_request *request, enum upstream_failure failure,
                                 const char *reason);
/* Reported after the other events of each dispatch. */
void upstream_request_on_ready(struct upstream_request *request);

/* For progress that involves no event, such as a splice. */
void upstream_request_restart_timeout(struct upstream_request *request);
