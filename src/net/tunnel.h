/* Tunnels: [tcp] sessions, WebSockets and event streams. They may stay open and idle for hours, so
 * they get only a share of a worker, and a draining worker closes idle ones. Loop thread only. */
#pragma once

#include "net/connection.h"

enum tunnel_resource {
    TUNNEL_CONNECTIONS,
    TUNNEL_DESCRIPTORS,
    TUNNEL_BYTES,
    TUNNEL_RESOURCE_COUNT,
};

/* One for each [tcp] section, and one for all HTTP listeners. It starts zeroed. */
struct tunnel_group {
    size_t used[TUNNEL_RESOURCE_COUNT];
};

struct tunnel {
    /* The owner sets these. `backend` is null while there is none. */
    struct connection *client, *backend;
    void (*on_idle)(struct tunnel *); /* should close both ends cleanly; may be called again */

    struct list link;
    struct tunnel_group *group;
    uint64_t active_at_ms;
    uint32_t byte_count;
    bool has_backend;
};

void tunnels_init(const struct config *config, size_t connection_limit, size_t descriptor_limit,
                  size_t byte_limit);

/* False if the tunnel would use capacity that is reserved for HTTP requests or for other groups.
 * `has_backend` is whether it has, or will have, a backend connection. */
[[nodiscard]] bool tunnel_open(struct tunnel *tunnel, struct tunnel_group *group, bool has_backend);

/* Call it before `client` is freed. It does nothing unless the tunnel is open. */
void tunnel_close(struct tunnel *tunnel);

static inline void tunnel_record_activity(struct tunnel *tunnel)
{
    tunnel->active_at_ms = uv_now(uv_default_loop());
}

/* After `delay_ms`, calls on_idle for each tunnel that has been idle for `idle_timeout_ms`. */
void tunnels_close_idle(uint64_t delay_ms, uint64_t idle_timeout_ms);

/* Scores the activity that closing all connections would interrupt. Each client connection counts
 * 1,000, and a tunnel less the longer it has been idle. */
uint64_t tunnels_score_activity(void);
