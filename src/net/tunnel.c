#include "net/tunnel.h"

#include "net/connection_write.h"

/* An eighth of each resource is reserved for HTTP requests, and an eighth for other groups. */
static constexpr size_t RESERVE_DIVISOR = 8;
/* Estimates for an idle tunnel: its TLS session, its exchange, and its HTTP/2 session. */
static constexpr size_t TLS_SESSION_SIZE = 16 * KIB;
static constexpr size_t EXCHANGE_SIZE = 6 * KIB;
static constexpr size_t PROTOCOL_SIZE_LIMIT = 48 * KIB;
static constexpr uint64_t SWEEP_INTERVAL_MS = 1000;
static constexpr uint64_t ACTIVE_SCORE = 1000;

/* `committed` is the sum over all groups of what each uses, or of its `reserve` if that is more. */
static struct {
    size_t limit, reserve, committed;
} budgets[TUNNEL_RESOURCE_COUNT];

static struct list tunnels = LIST_INITIALIZER(tunnels);
static uv_timer_t sweep_timer;
static uint64_t idle_limit_ms;

void tunnels_init(const struct config *config, size_t connection_limit, size_t descriptor_limit,
                  size_t byte_limit)
{
    size_t tcp_count = 0;
    for (size_t index = 0; index < config->listener_count; index++)
        tcp_count += config->listeners[index].tcp != nullptr;
    bool has_http = tcp_count < config->listener_count;
    size_t group_count = tcp_count + has_http;
    /* The last eighth of connection_memory is only for small requests: see load_shedding.c. */
    size_t totals[] = {[TUNNEL_CONNECTIONS] = connection_limit,
                       [TUNNEL_DESCRIPTORS] = descriptor_limit,
                       [TUNNEL_BYTES] = byte_limit / 8 * 7};
    for (size_t index = 0; index < TUNNEL_RESOURCE_COUNT; index++) {
        size_t share = (totals[index] + RESERVE_DIVISOR - 1) / RESERVE_DIVISOR;
        budgets[index].limit = totals[index] - (has_http ? share : 0);
        budgets[index].reserve = group_count > 1 ? share / (group_count - 1) : 0;
        budgets[index].committed = group_count * budgets[index].reserve;
    }
    uv_timer_init(uv_default_loop(), &sweep_timer);
    uv_unref((uv_handle_t *)&sweep_timer);
}

/* Adds the tunnel's use to its group if `sign` is 1, and subtracts it if -1. The event streams of
 * one HTTP/2 connection count that connection once. */
static void account_tunnel(const struct tunnel *tunnel, int sign)
{
    size_t client_count = tunnel->client->tunnel_count == 0;
    size_t amounts[] = {[TUNNEL_CONNECTIONS] = client_count,
                        [TUNNEL_DESCRIPTORS] = client_count + tunnel->has_backend,
                        [TUNNEL_BYTES] = tunnel->byte_count};
    for (size_t index = 0; index < TUNNEL_RESOURCE_COUNT; index++) {
        size_t *used = &tunnel->group->used[index];
        budgets[index].committed -= MAX(*used, budgets[index].reserve);
        *used += sign * amounts[index];
        budgets[index].committed += MAX(*used, budgets[index].reserve);
    }
}

static bool is_over_budget(const struct tunnel_group *group)
{
    for (size_t index = 0; index < TUNNEL_RESOURCE_COUNT; index++)
        if (group->used[index] > budgets[index].reserve &&
            budgets[index].committed > budgets[index].limit)
            return true;
    return false;
}

static size_t estimate_connection_size(const struct connection *connection)
{
    return sizeof *connection +
           (connection && connection_is_encrypted(connection) ? TLS_SESSION_SIZE : 0);
}

bool tunnel_open(struct tunnel *tunnel, struct tunnel_group *group, bool has_backend)
{
    struct connection *client = tunnel->client;
    bool is_first_of_group = group->used[TUNNEL_CONNECTIONS] == 0;
    size_t client_size =
        estimate_connection_size(client) + MIN(client->owner_usage.bytes, PROTOCOL_SIZE_LIMIT);
    tunnel->group = group;
    tunnel->has_backend = has_backend;
    tunnel->byte_count = (client->tunnel_count ? EXCHANGE_SIZE : client_size) +
                         (has_backend ? estimate_connection_size(tunnel->backend) : 0);
    account_tunnel(tunnel, 1);
    if (!is_first_of_group && is_over_budget(group)) {
        account_tunnel(tunnel, -1);
        return false;
    }
    client->tunnel_count++;
    list_append(&tunnels, &tunnel->link);
    tunnel_record_activity(tunnel);
    return true;
}

void tunnel_close(struct tunnel *tunnel)
{
    if (!list_is_linked(&tunnel->link))
        return;
    list_remove(&tunnel->link);
    tunnel->client->tunnel_count--;
    account_tunnel(tunnel, -1);
}

static bool has_pending_data(const struct connection *connection)
{
    return connection && (connection->input.length || connection->output.length ||
                          !connection_is_delivered(connection));
}

/* A tunnel with data in transit is not idle: a clean close would hide the truncation. */
static void on_sweep_timer(uv_timer_t *timer)
{
    list_for_each_safe (struct tunnel, tunnel, &tunnels, link) {
        if (uv_now(timer->loop) - tunnel->active_at_ms < idle_limit_ms)
            continue;
        if (has_pending_data(tunnel->client) || has_pending_data(tunnel->backend))
            tunnel_record_activity(tunnel);
        else
            tunnel->on_idle(tunnel);
    }
}

void tunnels_close_idle(uint64_t delay_ms, uint64_t idle_timeout_ms)
{
    idle_limit_ms = idle_timeout_ms;
    uv_timer_start(&sweep_timer, on_sweep_timer, delay_ms, MIN(idle_timeout_ms, SWEEP_INTERVAL_MS));
}

uint64_t tunnels_score_activity(void)
{
    uint64_t score = ACTIVE_SCORE * connections_get_count(), now = uv_now(uv_default_loop());
    list_for_each (const struct tunnel, tunnel, &tunnels, link) {
        if (connection_is_blocked(tunnel->client) ||
            (tunnel->backend && connection_is_blocked(tunnel->backend)))
            continue;
        uint64_t tunnel_score = ACTIVE_SCORE * 1000ULL / (1000 + now - tunnel->active_at_ms);
        score -= (ACTIVE_SCORE - tunnel_score) / tunnel->client->tunnel_count;
    }
    return score;
}
