/* One client of a `[tcp]` section, from admission to its access log entry. Loop thread only. */
#pragma once

#include "net/listener.h"
#include "net/tunnel.h"
#include "tcp/session_counter.h"

/* The state that the sessions of one section share: their service's `context`. */
struct section_state {
    const struct tcp_config *config;
    const struct session_kind *kind;
    struct balancer *balancer; /* for a relay */
    struct deadline_queue *idle_timeout_queue;
    struct session_counter *session_counter;
    struct counter *open_count, *outcomes, *bytes;
    struct tunnel_group tunnels;
};

/* The first member of its kind's own struct, and the `owner` of its connections. */
struct session {
    const struct section_state *section;
    struct connection *client;
    uint64_t started_at_ns;
    uint64_t bytes[2]; /* by direction */
    struct tunnel tunnel;
    bool should_close; /* it is idle in a draining worker */
};

struct session_kind {
    size_t size; /* of zeroed bytes, which the kind frees after session_end */
    void (*on_start)(struct connection *client);
};

extern const struct session_kind echo_kind, relay_kind, sha256_kind;

/* Counts transferred bytes, and restarts idle_timeout. */
void session_count_bytes(struct session *session, enum metric_TCP_BYTES_variant direction,
                         size_t count);

/* Whether the client has failed, timed out or is idle in a drain; sets `outcome` accordingly. */
bool session_should_end(const struct session *session, enum metric_TCP_OUTCOMES_variant *outcome);

/* Closes the client's connection, with a reset unless the outcome is METRIC_TCP_OUTCOMES_closed. */
void session_end(struct session *session, enum metric_TCP_OUTCOMES_variant outcome);

/* A service's `on_accept`. */
void session_accept(struct connection *client);
