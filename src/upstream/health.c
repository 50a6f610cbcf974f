#include "upstream/health.h"

#include "base/log.h"
#include "upstream/upstream_request.h"

#include <stdlib.h>

struct health_check {
    struct upstream_request request; /* a check without a path uses only its connector */
    struct arena arena;
};

/* `error` is nullptr for a check that passed. */
static void record_result(struct peer *peer, const char *error)
{
    bool was_unhealthy = peer_is_unhealthy(peer);
    peer->failed_check_count = error ? peer->failed_check_count + !was_unhealthy : 0;
    if (peer_is_unhealthy(peer) && !was_unhealthy)
        log_warning("backend %s is unhealthy: %s", peer->name, error);
    else if (was_unhealthy && !error)
        log_warning("backend %s is healthy again", peer->name);
    if (!error)
        peer->backoff_until_ms = 0;
}

/* `error` is nullptr for a check that passed. A 503 is local resource exhaustion, which does not
 * count against the peer. */
static void finish_check(struct upstream_request *request, const struct upstream_error *error)
{
    struct health_check *check = CONTAINER_OF(request, struct health_check, request);
    struct peer *peer = request->connector.probed_peer;
    if (list_is_linked(&peer->link) && !connections_are_draining()) {
        if (error && error->status == 503)
            log_warning("cannot check backend %s: %s", peer->name, error->reason);
        else
            record_result(peer, error ? error->reason : nullptr);
        deadline_arm(peer->backend->balancer->check_queue, &peer->next_check);
    }
    peer_release(peer);
    arena_free(&check->arena);
    free(check);
}

static bool on_connect(struct upstream_request *request, struct upstream_message *message)
{
    static const struct header user_agent = {STR_INITIALIZER("User-Agent"),
                                             STR_INITIALIZER("reactord-health")};
    const struct backend *backend = request->connection->peer->backend;
    struct str host = backend->balancer->health_host;
    *message = (struct upstream_message){
        .method = STR("GET"),
        .target = backend->balancer->config->health_check_path,
        .authority = host.length ? host : backend->config->authority,
        .headers = &user_agent,
        .header_count = 1,
        .mode = UPSTREAM_MODE_CLOSE,
    };
    return true;
}

static void on_headers(struct upstream_request *request, const struct upstream_response *response)
{
    upstream_request_close(request);
    if (response->status < 400) {
        finish_check(request, nullptr);
        return;
    }
    struct str reason =
        arena_printf(request->arena, "the health check returned status %d", response->status);
    finish_check(request,
                 &(struct upstream_error){.reason = reason.data ? reason.data : "out of memory"});
}

static void on_tcp_connected(struct connector *connector, struct upstream_connection *upstream)
{
    if (upstream)
        upstream_connection_close(upstream);
    finish_check(CONTAINER_OF(connector, struct upstream_request, connector),
                 upstream ? nullptr : &connector->error);
}

static void on_check_due(struct deadline *deadline)
{
    static const struct upstream_callbacks callbacks = {
        .on_connect = on_connect, .on_headers = on_headers, .on_error = finish_check};
    struct peer *peer = CONTAINER_OF(deadline, struct peer, next_check);
    struct balancer *balancer = peer->backend->balancer;
    if (connections_are_draining())
        return;
    struct health_check *check = calloc(1, sizeof *check);
    if (!check) {
        deadline_arm(balancer->check_queue, deadline);
        return;
    }
    peer->reference_count++;
    check->request = (struct upstream_request){
        .callbacks = &callbacks,
        .arena = &check->arena,
        .timeout = {balancer->connect_queue, "no health check response within connect_timeout"},
        .connector = {.balancer = balancer, .probed_peer = peer},
    };
    if (balancer->config->health_check_path.data) {
        upstream_request_start(&check->request);
    } else {
        check->request.connector.on_connected = on_tcp_connected;
        connector_start(&check->request.connector);
    }
}

bool health_init_queues(struct balancer *balancer)
{
    if (!balancer->config->health_check)
        return true;
    balancer->first_check_queue = deadline_queue_get_shared(0, on_check_due);
    balancer->check_queue =
        deadline_queue_get_shared(balancer->config->health_interval, on_check_due);
    return balancer->first_check_queue && balancer->check_queue;
}
