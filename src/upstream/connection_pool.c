#include "upstream/connection_pool.h"

#include <stdlib.h>

static constexpr size_t POOL_SIZE_LIMIT = 1024; /* for each peer */

struct upstream_connection *upstream_connection_open(struct peer *peer)
{
    struct upstream_connection *upstream = calloc(1, sizeof *upstream);
    if (!upstream)
        return nullptr;
    upstream->connection = connection_connect((const void *)&peer->socket, peer->length);
    if (!upstream->connection) {
        free(upstream);
        return nullptr;
    }
    upstream->peer = peer;
    peer->reference_count++;
    peer->active_count++;
    return upstream;
}

static void free_upstream(struct upstream_connection *upstream,
                          void (*end_connection)(struct connection *))
{
    end_connection(upstream->connection);
    upstream->peer->active_count--;
    peer_release(upstream->peer);
    free(upstream);
}

void upstream_connection_close(struct upstream_connection *upstream)
{
    free_upstream(upstream, connection_close);
}

void upstream_connection_abort(struct upstream_connection *upstream)
{
    free_upstream(upstream, connection_abort);
}

void upstream_connection_reset(struct upstream_connection *upstream)
{
    free_upstream(upstream, connection_reset);
}

static void remove_from_pool(struct upstream_connection *upstream)
{
    list_remove(&upstream->pool_link);
    upstream->peer->idle_count--;
    upstream->peer->active_count++;
}

/* LIFO order lets the surplus connections of a burst expire. A connection with a pending event is
 * skipped: the backend has most likely closed it, which on_ready_while_idle will detect. */
struct upstream_connection *connection_pool_acquire(struct peer *peer, uint64_t max_idle_ms)
{
    uint64_t now_ms = uv_now(uv_default_loop());
    for (struct list *item = peer->idle_connections.previous; item != &peer->idle_connections;
         item = item->previous) {
        struct upstream_connection *upstream =
            CONTAINER_OF(item, struct upstream_connection, pool_link);
        if (now_ms - upstream->idle_since_ms >= max_idle_ms)
            break;
        if (!connection_is_quiescent(upstream->connection))
            continue;
        remove_from_pool(upstream);
        upstream->is_reused = true;
        return upstream;
    }
    return nullptr;
}

static bool is_reusable(const struct upstream_connection *upstream)
{
    return connection_is_quiescent(upstream->connection) && !connections_are_draining();
}

static void on_ready_while_idle(struct connection *connection)
{
    struct upstream_connection *upstream = connection->owner;
    if (is_reusable(upstream))
        return;
    remove_from_pool(upstream);
    upstream_connection_close(upstream);
}

/* The idle timeout is one second below the backend's, to allow for a request's transit time. */
static struct deadline_queue *find_idle_queue(uint64_t keep_alive_seconds)
{
    static struct deadline_queue *queues[POOL_IDLE_TIMEOUT_MS / 1000 + 1];
    size_t index = MIN(keep_alive_seconds, COUNT_OF(queues)) - 1;
    if (!queues[index])
        queues[index] =
            deadline_queue_get_shared(index ? 1000 * index : 500, connection_on_deadline);
    return queues[index];
}

void connection_pool_release(struct upstream_connection *upstream, uint64_t keep_alive_seconds)
{
    struct connection *connection = upstream->connection;
    struct peer *peer = upstream->peer;
    struct deadline_queue *queue =
        keep_alive_seconds ? find_idle_queue(keep_alive_seconds) : nullptr;
    connection_clear_timeout(connection);
    if (!queue || !is_reusable(upstream) || peer->idle_count >= POOL_SIZE_LIMIT) {
        upstream_connection_close(upstream);
        return;
    }
    connection->on_ready = on_ready_while_idle;
    connection->owner = upstream;
    connection->read_size = CONNECTION_SMALL_READ;
    connection_set_timeout(connection, queue);
    upstream->idle_since_ms = uv_now(uv_default_loop());
    list_append(&peer->idle_connections, &upstream->pool_link);
    peer->idle_count++;
    peer->active_count--;
}
