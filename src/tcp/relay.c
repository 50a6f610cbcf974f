/* `relay = BACKENDS`: forwards bytes, half-closes and resets in both directions. */
#include "base/log.h"
#include "tcp/session.h"
#include "upstream/connector.h"

#include <stdlib.h>

struct relay {
    struct session session;
    struct upstream_connection *upstream;
    bool ended[2]; /* by direction */
    struct connector connector;
};

static void end_session(struct relay *relay, enum metric_TCP_OUTCOMES_variant outcome)
{
    connector_cancel(&relay->connector);
    if (relay->upstream && outcome == METRIC_TCP_OUTCOMES_closed)
        upstream_connection_close(relay->upstream);
    else if (relay->upstream)
        upstream_connection_abort(relay->upstream);
    session_end(&relay->session, outcome);
    free(relay);
}

static void forward_input(struct relay *relay, enum metric_TCP_BYTES_variant direction,
                          struct connection *source, struct connection *sink)
{
    if (source->error)
        connection_read_remaining(source);
    size_t count = source->splicing ? connection_splice(source, sink, UINT64_MAX) : 0;
    if (source->input.length) {
        count += source->input.length;
        connection_write(sink, source->input);
        connection_consume(source, source->input.length);
        connection_schedule_next(sink);
    }
    if (count) {
        session_count_bytes(&relay->session, direction, count);
        source->splicing =
            count >= CONNECTION_SPLICE_MINIMUM && !connection_is_encrypted(relay->session.client);
    }
    if (connection_has_input_ended(source) && !relay->ended[direction])
        connection_shutdown(sink);
    relay->ended[direction] = connection_has_input_ended(source);
    uint32_t read_size = connection_flush_if_full(sink) ? CONNECTION_BULK_READ : 0;
    if (read_size != source->read_size)
        connection_schedule(source);
    source->read_size = read_size;
}

/* The callback of both connections. */
static void on_ready(struct connection *connection)
{
    struct relay *relay = connection->owner;
    struct connection *client = relay->session.client, *backend = relay->upstream->connection;
    enum metric_TCP_OUTCOMES_variant outcome;
    forward_input(relay, METRIC_TCP_BYTES_received, client, backend);
    forward_input(relay, METRIC_TCP_BYTES_sent, backend, client);
    if (client->error) /* possibly from the write just above */
        forward_input(relay, METRIC_TCP_BYTES_received, client, backend);
    if (connection_has_input_ended(client) && connection_has_input_ended(backend))
        end_session(relay, METRIC_TCP_OUTCOMES_closed);
    else if (backend->error)
        end_session(relay, METRIC_TCP_OUTCOMES_reset);
    else if (session_should_end(&relay->session, &outcome))
        end_session(relay, outcome);
}

static void on_connected(struct connector *connector, struct upstream_connection *upstream)
{
    struct relay *relay = CONTAINER_OF(connector, struct relay, connector);
    struct connection *client = relay->session.client;
    if (!upstream) {
        char text_buffer[ADDRESS_TEXT_SIZE];
        log_error("[tcp %s] cannot relay for %s: backend %s: %s",
                  relay->session.section->config->name.data,
                  address_format(&client->peer, text_buffer).data, connector->error.backend,
                  connector->error.reason);
        end_session(relay, connector->error.status == 503 ? METRIC_TCP_OUTCOMES_busy
                                                          : METRIC_TCP_OUTCOMES_unreachable);
        return;
    }
    peer_record_success(upstream->peer);
    relay->upstream = upstream;
    relay->session.tunnel.backend = upstream->connection;
    upstream->connection->owner = relay;
    upstream->connection->write_timeout_disabled = true;
    upstream->connection->on_ready = client->on_ready = on_ready;
    on_ready(upstream->connection);
}

/* Whether a client that has failed sent data first, for which the backend is still needed. */
static bool has_input_to_deliver(struct connection *client)
{
    connection_read_remaining(client);
    return client->error && client->error != ECANCELED && client->input.length;
}

static void on_ready_while_connecting(struct connection *client)
{
    struct relay *relay = client->owner;
    enum metric_TCP_OUTCOMES_variant outcome;
    if (session_should_end(&relay->session, &outcome) && !has_input_to_deliver(client))
        end_session(relay, outcome);
    else if (client->input.length)
        client->read_size = 0;
}

/* Connects before the client's first byte, since in many protocols the server sends first. */
static void on_start(struct connection *client)
{
    struct relay *relay = client->owner;
    struct connector *connector = &relay->connector;
    if (client->error && !has_input_to_deliver(client)) {
        end_session(relay, METRIC_TCP_OUTCOMES_reset);
        return;
    }
    *connector = (struct connector){.balancer = relay->session.section->balancer,
                                    .on_connected = on_connected};
    if (connector->balancer->config->send_proxy_protocol) {
        connector->client = client->peer;
        connector->server = connection_get_local_address(client);
    }
    client->on_ready = on_ready_while_connecting;
    connector_start(connector);
}

const struct session_kind relay_kind = {sizeof(struct relay), on_start};
