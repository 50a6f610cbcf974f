#include "tcp/session.h"

#include "base/log.h"
#include "log/access_log.h"
#include "tls/tls.h"

#include <stdlib.h>

/* The access log's status column has the closest HTTP status. */
static const int statuses[] = {
    [METRIC_TCP_OUTCOMES_closed] = 200, [METRIC_TCP_OUTCOMES_reset] = 499,
    [METRIC_TCP_OUTCOMES_idle] = 408,   [METRIC_TCP_OUTCOMES_denied] = 403,
    [METRIC_TCP_OUTCOMES_busy] = 503,   [METRIC_TCP_OUTCOMES_unreachable] = 502,
};

static void write_log_entry(const struct session *session, enum metric_TCP_OUTCOMES_variant outcome)
{
    char id[ACCESS_ID_SIZE];
    access_log_write(&(struct access_entry){
        .client = session->client->peer,
        .id = access_log_generate_id(id),
        .method = STR("TCP"),
        .target = session->section->config->name,
        .protocol = STR("TCP"),
        .route = session->section->config->name,
        .status = statuses[outcome],
        .aborted = outcome != METRIC_TCP_OUTCOMES_closed,
        .bytes_sent = session->bytes[METRIC_TCP_BYTES_sent],
        .bytes_received = session->bytes[METRIC_TCP_BYTES_received],
        .nanoseconds = uv_hrtime() - session->started_at_ns,
    });
}

static void close_client(const struct session *session, enum metric_TCP_OUTCOMES_variant outcome)
{
    counter_add(&session->section->outcomes[outcome], 1);
    if (access_log_is_enabled())
        write_log_entry(session, outcome);
    if (outcome == METRIC_TCP_OUTCOMES_closed)
        connection_close(session->client);
    else
        connection_abort(session->client);
}

void session_end(struct session *session, enum metric_TCP_OUTCOMES_variant outcome)
{
    counter_add(session->section->open_count, -1);
    session_counter_release(session->section->session_counter);
    tunnel_close(&session->tunnel);
    close_client(session, outcome);
}

void session_count_bytes(struct session *session, enum metric_TCP_BYTES_variant direction,
                         size_t count)
{
    session->bytes[direction] += count;
    counter_add(&session->section->bytes[direction], (int64_t)count);
    connection_set_timeout(session->client, session->section->idle_timeout_queue);
    tunnel_record_activity(&session->tunnel);
    session->should_close = false;
}

bool session_should_end(const struct session *session, enum metric_TCP_OUTCOMES_variant *outcome)
{
    const struct connection *client = session->client;
    *outcome = client->error       ? METRIC_TCP_OUTCOMES_reset
               : client->timed_out ? METRIC_TCP_OUTCOMES_idle
                                   : METRIC_TCP_OUTCOMES_closed;
    return client->error || client->timed_out || (session->should_close && !client->input.length);
}

static void reject_client(struct connection *client, enum metric_TCP_OUTCOMES_variant outcome)
{
    struct session session = {client->service->context, client, .started_at_ns = uv_hrtime()};
    close_client(&session, outcome);
}

static bool acquire_slot(const struct section_state *section)
{
    const struct tcp_config *config = section->config;
    if (session_counter_acquire(section->session_counter, config->max_connections)) {
        counter_add(section->open_count, 1);
        return true;
    }
    log_warning("[tcp %s] rejected a connection: max_connections (%ju) reached", config->name.data,
                (uintmax_t)config->max_connections);
    return false;
}

static void on_tunnel_idle(struct tunnel *tunnel)
{
    CONTAINER_OF(tunnel, struct session, tunnel)->should_close = true;
    connection_schedule(tunnel->client);
}

static void start_session(struct connection *client)
{
    struct section_state *section = client->service->context;
    struct session *session = calloc(1, section->kind->size);
    if (!session || !acquire_slot(section)) {
        free(session);
        reject_client(client, METRIC_TCP_OUTCOMES_busy);
        return;
    }
    *session = (struct session){section, client, .started_at_ns = uv_hrtime()};
    session->tunnel = (struct tunnel){.client = client, .on_idle = on_tunnel_idle};
    if (!tunnel_open(&session->tunnel, &section->tunnels, section->balancer != nullptr)) {
        log_warning(
            "[tcp %s] rejected a connection: the section has its full share of the worker's "
            "max_connections, descriptors or connection_memory",
            section->config->name.data);
        session_end(session, METRIC_TCP_OUTCOMES_busy);
        free(session);
        return;
    }
    client->owner = session;
    client->on_ready = section->kind->on_start;
    client->write_timeout_disabled = true;
    connection_set_timeout(client, section->idle_timeout_queue);
    client->on_ready(client);
}

/* A client in its TLS handshake uses no max_connections slot and no backend connection. */
static void on_ready_in_handshake(struct connection *client)
{
    if (connection_is_encrypted(client) && !connection_is_handshaking(client))
        start_session(client);
    else if (client->error || client->timed_out)
        reject_client(client, client->error ? METRIC_TCP_OUTCOMES_reset : METRIC_TCP_OUTCOMES_idle);
}

static void on_start(struct connection *client)
{
    const struct tcp_config *config = client->service->config->tcp;
    if (!cidr_rules_allow(&config->networks.allow, &config->networks.deny, &client->peer)) {
        reject_client(client, METRIC_TCP_OUTCOMES_denied);
    } else if (client->service->tls) {
        client->on_ready = on_ready_in_handshake;
        connection_set_header_timeout(client);
        tls_accept_connection(client);
        on_ready_in_handshake(client);
    } else {
        start_session(client);
    }
}

void session_accept(struct connection *client)
{
    client->on_ready = on_start;
}
