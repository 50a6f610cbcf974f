/* A connection to a peer, and each peer's pool of idle connections. */
#pragma once

#include "upstream/balancer.h"

/* Node, uvicorn and Apache close an idle connection after five seconds. */
static constexpr uint64_t POOL_IDLE_TIMEOUT_MS = 4000;

struct upstream_connection {
    struct connection *connection; /* its user sets `on_ready` and `owner` */
    struct peer *peer;
    bool is_reused;
    uint64_t idle_since_ms;
    struct list pool_link;
};

/* Starts to connect. nullptr, with errno set, on failure. */
[[nodiscard]] struct upstream_connection *upstream_connection_open(struct peer *peer);

/* The most recently used connection, if it has been idle for less than `max_idle_ms`, or nullptr.
 */
[[nodiscard]] struct upstream_connection *connection_pool_acquire(struct peer *peer,
                                                                  uint64_t max_idle_ms);

/* Pools `upstream` for less than the backend's `keep_alive_seconds`, or closes it if it is not
 * reusable. */
void connection_pool_release(struct upstream_connection *upstream, uint64_t keep_alive_seconds);

/* These free `upstream`, and end its connection with connection_close, connection_abort and
 * connection_reset. */
void upstream_connection_close(struct upstream_connection *upstream);
void upstream_connection_abort(struct upstream_connection *upstream);
void upstream_connection_reset(struct upstream_connection *upstream);
