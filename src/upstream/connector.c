#include "upstream/connector.h"

#include "net/proxy_protocol.h"

#include <assert.h>
#include <errno.h>

static constexpr uint64_t BACKLOG_RETRY_MS = 50;

static void on_ready(struct connection *connection);
static void on_resolved(struct dns_waiter *waiter);

static void set_state(struct connector *connector, enum connector_state state)
{
    [[maybe_unused]] static constexpr uint8_t predecessors[] = {
        [CONNECTOR_IDLE] = UINT8_MAX,
        [CONNECTOR_SELECTING] =
            1 << CONNECTOR_IDLE | 1 << CONNECTOR_RESOLVING | 1 << CONNECTOR_BACKLOG_FULL,
        [CONNECTOR_RESOLVING] = 1 << CONNECTOR_SELECTING,
        [CONNECTOR_BACKLOG_FULL] = 1 << CONNECTOR_SELECTING,
        [CONNECTOR_CONNECTING] = 1 << CONNECTOR_SELECTING,
        [CONNECTOR_HANDSHAKING] = 1 << CONNECTOR_CONNECTING,
    };
    assert(predecessors[state] & 1 << connector->state);
    assert((connector->upstream != nullptr) == (state >= CONNECTOR_CONNECTING));
    connector->state = state;
}

static void report_connection(struct connector *connector, struct upstream_connection *upstream)
{
    deadline_cancel(&connector->deadline);
    connector->upstream = nullptr;
    set_state(connector, CONNECTOR_IDLE);
    connector->on_connected(connector, upstream);
}

static void report_failure(struct connector *connector)
{
    connector_cancel(connector);
    connector->on_connected(connector, nullptr);
}

/* For a failure that involves no peer. The error of a peer that was tried takes precedence. */
static void set_default_error(struct connector *connector, int status, const char *reason)
{
    const char *backend = connector->balancer->backends->config->text.data;
    if (!connector->error.status)
        connector->error = (struct upstream_error){status, backend, reason};
}

/* False if no other peer should be tried: the error is local, or this is a health check. */
static bool record_failure(struct connector *connector, struct peer *peer, int error,
                           const char *reason)
{
    bool is_local = error_is_resource_exhaustion(error) || error == ECANCELED;
    int status = is_local ? 503 : error == ETIMEDOUT ? 504 : 502;
    connector->error = (struct upstream_error){status, peer->backend->config->text.data, reason};
    if (peer == connector->backlogged_peer)
        connector->backlogged_peer = nullptr;
    if (error == EMFILE)
        load_shedding_close_one();
    if (is_local || connector->probed_peer)
        return false;
    peer_record_failure(peer, reason);
    return true;
}

/* An unreachable backend may have a new address, as a container does after a restart. */
static void wait_for_lookup(struct connector *connector)
{
    struct balancer *balancer = connector->balancer;
    if (!connector->has_refreshed_dns)
        dns_refresh_backends(balancer);
    connector->has_refreshed_dns = true;
    connector->dns_waiter.on_resolved = on_resolved;
    if (!dns_wait_for_lookup(balancer, &connector->dns_waiter)) {
        const char *reason = balancer->backends->lookup_failure;
        set_default_error(connector, 502, reason ? reason : "every address has just failed");
        report_failure(connector);
        return;
    }
    set_state(connector, CONNECTOR_RESOLVING);
    if (!deadline_is_armed(&connector->deadline))
        deadline_arm(balancer->lookup_queue, &connector->deadline);
}

static void wait_for_connection(struct connector *connector)
{
    struct connection *connection = connector->upstream->connection;
    deadline_cancel(&connector->deadline);
    set_state(connector, CONNECTOR_CONNECTING);
    connection->on_ready = on_ready;
    connection->owner = connector;
    connection_set_timeout(connection, connector->balancer->connect_queue);
}

/* TCP retransmits when a backend's listen backlog is full. A Unix socket returns EAGAIN instead,
 * and cannot be polled for that condition. False once connect_timeout has expired. */
static bool wait_for_backlog(struct connector *connector, struct peer *peer)
{
    uint64_t now_ms = uv_now(uv_default_loop());
    if (!connector->backlogged_peer)
        connector->backlog_deadline_ms = now_ms + connector->balancer->config->connect_timeout;
    connector->backlogged_peer = peer;
    if (now_ms >= connector->backlog_deadline_ms)
        return false;
    set_state(connector, CONNECTOR_BACKLOG_FULL);
    deadline_arm(connector->balancer->backlog_queue, &connector->deadline);
    return true;
}

/* Another client's failure excludes a peer, but does not end this wait for its backlog. */
static struct peer *choose_peer(struct connector *connector)
{
    if (connector->probed_peer)
        return connector->probed_peer;
    struct peer *peer = balancer_choose_peer(connector->balancer, connector->start_sequence);
    return peer ? peer : connector->backlogged_peer;
}

static void try_peers(struct connector *connector)
{
    set_state(connector, CONNECTOR_SELECTING);
    for (struct peer *peer; (peer = choose_peer(connector));) {
        struct upstream_connection *pooled = connection_pool_acquire(peer, connector->max_idle_ms);
        if (pooled) {
            report_connection(connector, pooled);
            return;
        }
        if ((connector->upstream = upstream_connection_open(peer))) {
            wait_for_connection(connector);
            return;
        }
        int error = errno;
        bool is_backlog_full = error == EAGAIN && peer->socket.ss_family == AF_UNIX;
        if (is_backlog_full && !connector->probed_peer && wait_for_backlog(connector, peer))
            return;
        if (!record_failure(connector, peer, is_backlog_full ? ETIMEDOUT : error,
                            is_backlog_full ? "the listen backlog is full" : strerror(error))) {
            report_failure(connector);
            return;
        }
    }
    wait_for_lookup(connector);
}

static void fail_over(struct connector *connector, int error, const char *reason)
{
    bool should_continue = record_failure(connector, connector->upstream->peer, error, reason);
    connector_cancel(connector);
    if (should_continue)
        try_peers(connector);
    else
        report_failure(connector);
}

/* Some receivers reject UNKNOWN, so in version 1 a health check sends its own addresses. */
static void write_proxy_header(struct connector *connector, enum proxy_protocol_version version)
{
    struct connection *connection = connector->upstream->connection;
    const struct address *client = &connector->client;
    if (connector->probed_peer && version == PROXY_PROTOCOL_V1) {
        connector->client = connection_get_local_address(connection);
        connector->server = address_from_socket(&connector->upstream->peer->socket);
    } else if (connector->probed_peer) {
        client = nullptr;
    }
    char text_buffer[PROXY_PROTOCOL_SIZE];
    connection_write(connection,
                     proxy_protocol_format(text_buffer, version, client, &connector->server));
}

/* The PROXY header is sent in plaintext, before the TLS handshake. */
static void start_handshake(struct connector *connector)
{
    struct connection *connection = connector->upstream->connection;
    const struct backend *backend = connector->upstream->peer->backend;
    const struct upstream_config *config = connector->balancer->config;
    set_state(connector, CONNECTOR_HANDSHAKING);
    counter_add(backend->connections, 1);
    if (config->send_proxy_protocol)
        write_proxy_header(connector, config->send_proxy_protocol);
    if (!backend->config->uses_tls)
        return;
    connection_flush(connection);
    struct str name = config->backend_name.data ? config->backend_name : backend->config->host;
    tls_connect_to_host(connection, connector->balancer->tls, name.data);
}

static void on_ready(struct connection *connection)
{
    struct connector *connector = connection->owner;
    if (connector->state == CONNECTOR_CONNECTING && !connection->error &&
        !connection_is_connecting(connection))
        start_handshake(connector);
    if (connector->probed_peer && connections_are_draining()) {
        fail_over(connector, ECANCELED, "the worker is draining");
    } else if (connection->error) {
        fail_over(connector, connection->error, connection_describe_error(connection));
    } else if (connector->state == CONNECTOR_HANDSHAKING &&
               !connection_is_handshaking(connection)) {
        connection_clear_timeout(connection);
        report_connection(connector, connector->upstream);
    } else if (connection->timed_out) {
        fail_over(connector, ETIMEDOUT, "no connection within connect_timeout");
    }
}

void connector_start(struct connector *connector)
{
    connector->start_sequence = connector->balancer->sequence;
    connector->error.status = 0;
    connector->has_refreshed_dns = false;
    connector_retry(connector);
}

void connector_retry(struct connector *connector)
{
    connector->backlogged_peer = nullptr;
    try_peers(connector);
}

void connector_cancel(struct connector *connector)
{
    list_remove(&connector->dns_waiter.link);
    deadline_cancel(&connector->deadline);
    if (connector->upstream)
        upstream_connection_abort(connector->upstream);
    connector->upstream = nullptr;
    set_state(connector, CONNECTOR_IDLE);
}

static void on_resolved(struct dns_waiter *waiter)
{
    try_peers(CONTAINER_OF(waiter, struct connector, dns_waiter));
}

static void on_lookup_deadline(struct deadline *deadline)
{
    struct connector *connector = CONTAINER_OF(deadline, struct connector, deadline);
    set_default_error(connector, 504, "no DNS response within connect_timeout");
    report_failure(connector);
}

static void on_retry(struct deadline *deadline)
{
    try_peers(CONTAINER_OF(deadline, struct connector, deadline));
}

bool connector_init_queues(struct balancer *balancer)
{
    uint64_t timeout_ms = balancer->config->connect_timeout;
    balancer->connect_queue = deadline_queue_get_shared(timeout_ms, connection_on_deadline);
    balancer->lookup_queue = deadline_queue_get_shared(timeout_ms, on_lookup_deadline);
    balancer->backlog_queue = deadline_queue_get_shared(BACKLOG_RETRY_MS, on_retry);
    return balancer->connect_queue && balancer->lookup_queue && balancer->backlog_queue;
}
