/* Acquires a connection to one of a balancer's peers, trying each until one accepts. No client data
 * has been sent by then, so any client can fail over to the next peer. */
#pragma once

#include "upstream/connection_pool.h"
#include "upstream/dns.h"

struct upstream_error {
    int status;          /* 502, 504, or 503 for local resource exhaustion */
    const char *backend; /* the last one that was tried */
    const char *reason;
};

enum connector_state : uint8_t {
    CONNECTOR_IDLE,
    CONNECTOR_SELECTING,
    CONNECTOR_RESOLVING,    /* no peer is usable, and a DNS lookup is in progress */
    CONNECTOR_BACKLOG_FULL, /* a Unix socket returned EAGAIN */
    CONNECTOR_CONNECTING,
    CONNECTOR_HANDSHAKING,
};

/* Embed it, zeroed. */
struct connector {
    /* The caller sets these. */
    struct balancer *balancer;
    /* The connection is nullptr on failure. This may be called before connector_start returns. For
     * a new connection it runs inside that connection's `on_ready`, so it must process input that
     * has already been read. */
    void (*on_connected)(struct connector *, struct upstream_connection *);
    uint64_t max_idle_ms;          /* of a pooled connection; 0 forces a new connection */
    struct address client, server; /* for send_proxy_protocol */
    struct peer *probed_peer;      /* for a health check: the only peer to try */

    struct upstream_error error; /* after a failure */

    /* Private. */
    struct upstream_connection *upstream;
    uint64_t start_sequence;
    struct peer *backlogged_peer; /* a Unix socket, which lives as long as the balancer */
    uint64_t backlog_deadline_ms; /* loop time */
    struct dns_waiter dns_waiter;
    struct deadline deadline;
    enum connector_state state;
    bool has_refreshed_dns;
};

void connector_start(struct connector *connector);

/* After `on_connected`: connects again, skipping the peers that have failed since connector_start.
 */
void connector_retry(struct connector *connector);

/* `on_connected` is not called. Does nothing to an idle connector. */
void connector_cancel(struct connector *connector);

/* Call it once for each balancer. False without memory. */
[[nodiscard]] bool connector_init_queues(struct balancer *balancer);
