#include "upstream/balancer.h"

#include "base/log.h"

#include <stdio.h>
#include <stdlib.h>

static constexpr uint64_t BACKOFF_MS = 5000;

/* Returns "app:3000 (10.0.0.7)", or only the configured text if that is the address. */
static char *format_peer_name(const struct peer *peer)
{
    const struct config_backend *config = peer->backend->config;
    struct address address = address_from_socket(&peer->socket);
    char text_buffer[ADDRESS_TEXT_SIZE], *name;
    struct str text = address_format(&address, text_buffer);
    if (address.family == AF_UNIX || str_equal(text, config->host))
        return strdup(config->text.data);
    return asprintf(&name, "%s (%s)", config->text.data, text.data) < 0 ? nullptr : name;
}

struct peer *peer_add(struct backend *backend, const struct sockaddr *socket, socklen_t length)
{
    struct peer *peer = malloc(sizeof *peer);
    if (!peer)
        return nullptr;
    *peer = (struct peer){.backend = backend, .length = length, .reference_count = 1};
    memcpy(&peer->socket, socket, length);
    if (!(peer->name = format_peer_name(peer))) {
        free(peer);
        return nullptr;
    }
    list_init(&peer->idle_connections);
    list_append(&backend->peers, &peer->link);
    peer->failed_check_count = PEER_FAILED_CHECK_LIMIT - 1; /* its first check is decisive */
    if (backend->balancer->first_check_queue)
        deadline_arm(backend->balancer->first_check_queue, &peer->next_check);
    return peer;
}

void peer_remove(struct peer *peer)
{
    list_remove(&peer->link);
    deadline_cancel(&peer->next_check);
    peer_release(peer);
}

void peer_release(struct peer *peer)
{
    if (--peer->reference_count)
        return;
    free(peer->name);
    free(peer);
}

void peer_record_failure(struct peer *peer, const char *reason)
{
    if (!peer->backoff_until_ms)
        log_warning("backend %s has failed: %s", peer->name, reason);
    counter_add(peer->backend->failures, 1);
    peer->failed_at = ++peer->backend->balancer->sequence;
    peer->backoff_until_ms = uv_now(uv_default_loop()) + BACKOFF_MS;
}

void peer_record_success(struct peer *peer)
{
    if (peer->backoff_until_ms)
        log_warning("backend %s has recovered", peer->name);
    peer->backoff_until_ms = 0;
}

static unsigned get_penalty(const struct peer *peer, uint64_t now_ms)
{
    return 2 * peer_is_unhealthy(peer) + (peer->backoff_until_ms > now_ms);
}

static bool is_preferred(const struct peer *candidate, const struct peer *best,
                         enum balance balance, uint64_t now_ms)
{
    if (get_penalty(candidate, now_ms) != get_penalty(best, now_ms))
        return get_penalty(candidate, now_ms) < get_penalty(best, now_ms);
    if (balance == BALANCE_FIRST)
        return false;
    if (candidate->active_count != best->active_count)
        return candidate->active_count < best->active_count;
    return candidate->chosen_at < best->chosen_at;
}

static bool is_unresolved(const struct backend *backend)
{
    return backend->config->address.length == 0 && backend->next_refresh_ms == 0;
}

/* Traffic must not go to a standby merely because its name was resolved first. */
static size_t count_candidates(const struct balancer *balancer)
{
    size_t count = balancer->config->backends.count;
    for (size_t index = 0; balancer->config->balance == BALANCE_FIRST && index < count; index++)
        if (is_unresolved(&balancer->backends[index]))
            return index;
    return count;
}

struct peer *balancer_choose_peer(struct balancer *balancer, uint64_t since)
{
    uint64_t now_ms = uv_now(uv_default_loop());
    struct peer *best = nullptr;
    for (size_t index = 0, count = count_candidates(balancer); index < count; index++)
        list_for_each (struct peer, peer, &balancer->backends[index].peers, link) {
            if (peer->failed_at <= since &&
                (!best || is_preferred(peer, best, balancer->config->balance, now_ms)))
                best = peer;
        }
    if (!best)
        return nullptr;
    best->chosen_at = ++balancer->sequence;
    if (best->backoff_until_ms) /* only this request probes it during the next backoff */
        best->backoff_until_ms = now_ms + BACKOFF_MS;
    return best;
}
