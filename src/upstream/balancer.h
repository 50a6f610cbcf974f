/* The backends of one `proxy` or `relay`, their peers, and peer selection. Each worker has its own
 * view of their load and health. Loop thread only. */
#pragma once

#include "event/work_queue.h"
#include "tls/tls.h"

/* Consecutive failed health checks that make a peer unhealthy. One success restores it. */
static constexpr unsigned PEER_FAILED_CHECK_LIMIT = 2;

/* One address of a backend. Its backend, its connections and its health check hold references. */
struct peer {
    struct backend *backend;
    struct list link; /* unlinked once the backend's name no longer resolves to this address */
    struct sockaddr_storage socket;
    socklen_t length;
    char *name; /* for the log */
    unsigned reference_count;
    unsigned active_count; /* connections in use */
    struct list idle_connections;
    size_t idle_count;
    uint64_t chosen_at, failed_at; /* values of the balancer's `sequence` */
    uint64_t backoff_until_ms;     /* loop time; 0 unless its last use failed */
    unsigned failed_check_count;
    struct deadline next_check;
    bool is_resolved; /* in the DNS result that is being applied */
};

struct backend {
    struct balancer *balancer;
    const struct config_backend *config;
    const struct upstream_protocol *protocol;
    struct list peers;
    struct counter *connections, *failures;

    /* For a backend with a host name: see dns.c. */
    struct job job;
    struct deadline next_lookup;
    struct addrinfo *addresses; /* the thread pool owns these two while `is_resolving` */
    int lookup_error;
    const char *lookup_failure; /* of the last lookup, or nullptr */
    uint64_t next_refresh_ms;   /* 0 until the first lookup has completed */
    bool is_resolving;
};

/* A timeout's queue, and the error reason if it expires. */
struct upstream_timeout {
    struct deadline_queue *queue;
    const char *reason;
};

struct balancer {
    const struct upstream_config *config;
    struct tls_context *tls;
    struct deadline_queue *connect_queue, *lookup_queue, *backlog_queue;
    struct deadline_queue *first_check_queue, *check_queue; /* nullptr without health checks */
    struct str health_host;
    uint64_t sequence; /* incremented by each selection and each failure */
    struct list dns_waiters;
    struct backend backends[];
};

/* The best peer that has not failed since the balancer's `sequence` was `since`, or nullptr. A peer
 * that is in backoff or unhealthy is selected only if there is no other. */
struct peer *balancer_choose_peer(struct balancer *balancer, uint64_t since);

/* Also schedules the peer's first health check. nullptr without memory. */
[[nodiscard]] struct peer *peer_add(struct backend *backend, const struct sockaddr *socket,
                                    socklen_t length);
void peer_remove(struct peer *peer);
void peer_release(struct peer *peer);

/* Passive health checks: the results of client traffic. */
void peer_record_failure(struct peer *peer, const char *reason);
void peer_record_success(struct peer *peer);

static inline bool peer_is_unhealthy(const struct peer *peer)
{
    return peer->failed_check_count >= PEER_FAILED_CHECK_LIMIT;
}
