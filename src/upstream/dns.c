#include "upstream/dns.h"

#include "base/log.h"

#include <netdb.h>
#include <stdio.h>

/* getaddrinfo does not return a record's TTL. */
static constexpr uint64_t LOOKUP_INTERVAL_MS = 10'000;
static constexpr uint64_t MIN_LOOKUP_INTERVAL_MS = 1000;

static struct work_queue work_queue;
static struct deadline_queue *first_lookup_queue, *periodic_lookup_queue;

/* Without AI_ADDRCONFIG, which hides ::1 on a machine that has no other IPv6 address. */
static bool resolve_name(struct job *job)
{
    static const struct addrinfo hints = {.ai_socktype = SOCK_STREAM, .ai_flags = AI_NUMERICSERV};
    struct backend *backend = CONTAINER_OF(job, struct backend, job);
    char port[sizeof "65535"];
    snprintf(port, sizeof port, "%u", backend->config->port);
    backend->lookup_error =
        getaddrinfo(backend->config->host.data, port, &hints, &backend->addresses);
    return false;
}

static struct peer *find_peer(struct list *peers, const struct addrinfo *address)
{
    list_for_each (struct peer, peer, peers, link) {
        if (peer->length == address->ai_addrlen &&
            memcmp(&peer->socket, address->ai_addr, peer->length) == 0)
            return peer;
    }
    return nullptr;
}

/* A peer whose address is still resolved retains its position, connection pool and health. */
static void update_peers(struct backend *backend)
{
    list_for_each (struct peer, peer, &backend->peers, link)
        peer->is_resolved = false;
    for (const struct addrinfo *address = backend->addresses; address; address = address->ai_next) {
        struct peer *peer = find_peer(&backend->peers, address);
        if (peer || (peer = peer_add(backend, address->ai_addr, address->ai_addrlen)))
            peer->is_resolved = true;
    }
    list_for_each_safe (struct peer, peer, &backend->peers, link) {
        if (!peer->is_resolved)
            peer_remove(peer);
    }
}

/* A callback may wait again, so the list is moved first. */
static void notify_waiters(struct balancer *balancer)
{
    struct list waiters = LIST_INITIALIZER(waiters);
    for (struct list *link; (link = list_shift(&balancer->dns_waiters));)
        list_append(&waiters, link);
    for (struct list *link; (link = list_shift(&waiters));) {
        struct dns_waiter *waiter = CONTAINER_OF(link, struct dns_waiter, link);
        waiter->on_resolved(waiter);
    }
}

static void on_lookup_done(struct job *job)
{
    struct backend *backend = CONTAINER_OF(job, struct backend, job);
    if (backend->lookup_error == 0) {
        update_peers(backend);
        freeaddrinfo(backend->addresses);
    } else if (!backend->lookup_failure) {
        log_warning("cannot resolve backend %s: %s", backend->config->text.data,
                    gai_strerror(backend->lookup_error));
    }
    backend->lookup_failure = backend->lookup_error ? gai_strerror(backend->lookup_error) : nullptr;
    backend->is_resolving = false;
    backend->next_refresh_ms = uv_now(uv_default_loop()) + MIN_LOOKUP_INTERVAL_MS;
    deadline_arm(periodic_lookup_queue, &backend->next_lookup);
    notify_waiters(backend->balancer);
}

static void start_lookup(struct backend *backend)
{
    static const struct job_kind kind = {.work = resolve_name, .release = on_lookup_done};
    deadline_cancel(&backend->next_lookup);
    backend->is_resolving = backend->job.background = true;
    work_queue_submit(&work_queue, &backend->job, &kind);
}

static void on_lookup_due(struct deadline *deadline)
{
    if (!connections_are_draining())
        start_lookup(CONTAINER_OF(deadline, struct backend, next_lookup));
}

bool dns_watch_backend(struct backend *backend)
{
    if (!work_queue.limit)
        work_queue_open(&work_queue, STR("names"));
    first_lookup_queue = deadline_queue_get_shared(0, on_lookup_due);
    periodic_lookup_queue = deadline_queue_get_shared(LOOKUP_INTERVAL_MS, on_lookup_due);
    if (!first_lookup_queue || !periodic_lookup_queue)
        return false;
    deadline_arm(first_lookup_queue, &backend->next_lookup);
    return true;
}

void dns_refresh_backends(struct balancer *balancer)
{
    for (size_t index = 0; index < balancer->config->backends.count; index++) {
        struct backend *backend = &balancer->backends[index];
        if (backend->config->address.length == 0 && !backend->is_resolving &&
            backend->next_refresh_ms <= uv_now(uv_default_loop()))
            start_lookup(backend);
    }
}

bool dns_wait_for_lookup(struct balancer *balancer, struct dns_waiter *waiter)
{
    for (size_t index = 0; index < balancer->config->backends.count; index++)
        if (balancer->backends[index].is_resolving) {
            list_append(&balancer->dns_waiters, &waiter->link);
            return true;
        }
    return false;
}
