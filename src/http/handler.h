/* A handler generates the responses of a route. It sees no socket or protocol: see exchange.h. */
#pragma once

#include "config/config.h"

struct exchange;

struct route_counters {
    struct counter *requests, *durations, *bytes;
};

void route_open_counters(struct route_counters *counters, struct str name);

struct route {
    const struct route_config *config;
    const struct handler *handler;
    struct access *access;   /* nullptr if it has no access rules */
    void *context;           /* the handler's, from `open` to `close` */
    uint32_t phases, stages; /* a bit for each enabled index in the pipeline */
    struct route_counters counters;
};

/* Callbacks run on the loop thread, and never inside a call that the handler made. Once the
 * exchange has failed or lost its client, only `dispose` is called. Only `start` is required. */
struct handler {
    unsigned methods;          /* other methods get 405, and OPTIONS gets this list */
    bool uses_problem_details; /* errors are application/problem+json rather than plain text */
    bool uses_raw_path;        /* it accepts a path with %00 or an invalid escape */
    /* It relays bytes between the client and a peer. When either fails, the bytes already received
     * from it are still delivered, so `on_body` may then be called without an exchange_read. */
    bool is_relay;
    size_t state_size; /* zeroed bytes for each exchange */

    /* Once per worker, before it accepts; `open` may block. `close` runs after the loop ends. */
    bool (*open)(struct route *, const struct config *, struct error_message *);
    void (*close)(struct route *);

    void (*start)(struct exchange *, void *state);
    /* Completes a read. `fragment` is valid only during the call, and is empty only if `last`. */
    void (*on_body)(struct exchange *, void *state, struct str fragment, bool last);
    /* Completes a send that was not the last. */
    void (*on_sent)(struct exchange *, void *state);
    /* Exactly once after `start`, and never while a job or a write uses the state. */
    void (*dispose)(void *state);
};
