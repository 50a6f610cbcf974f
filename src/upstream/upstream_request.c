#include "upstream/upstream_protocol.h"

#include <assert.h>

/* A request that cannot be retried must not race with the backend's idle close, and some backends
 * close after two seconds without announcing it. */
static constexpr uint64_t NON_RETRYABLE_MAX_IDLE_MS = 1000;

static void set_state(struct upstream_request *request, enum upstream_state state)
{
    [[maybe_unused]] static constexpr uint8_t predecessors[] = {
        [UPSTREAM_CONNECTING] = 1 << UPSTREAM_NEW | 1 << UPSTREAM_AWAITING_HEADERS,
        [UPSTREAM_AWAITING_HEADERS] = 1 << UPSTREAM_CONNECTING,
        [UPSTREAM_RECEIVING_BODY] = 1 << UPSTREAM_AWAITING_HEADERS,
        [UPSTREAM_TUNNEL] = 1 << UPSTREAM_AWAITING_HEADERS,
        [UPSTREAM_ENDED] = (1 << UPSTREAM_ENDED) - 1,
    };
    assert(predecessors[state] & 1 << request->state);
    assert((request->connection != nullptr) ==
           (state > UPSTREAM_CONNECTING && state < UPSTREAM_ENDED));
    request->state = state;
}

static void detach_connection(struct upstream_request *request, enum upstream_detach_mode mode,
                              enum upstream_state state)
{
    request->protocol->detach(request, mode);
    request->connection = nullptr;
    set_state(request, state);
}

/* The timeout does not run while the request waits for its caller, whose client has its own
 * timeouts, except in a tunnel. */
void upstream_request_restart_timeout(struct upstream_request *request)
{
    bool is_suspended = request->state != UPSTREAM_TUNNEL &&
                        (request->request_flow == UPSTREAM_FLOW_AWAITING_CALLER ||
                         request->response_flow == UPSTREAM_FLOW_AWAITING_CALLER);
    request->protocol->set_timeout(request, is_suspended ? nullptr : request->timeout.queue);
}

void upstream_request_set_timeout(struct upstream_request *request, struct upstream_timeout timeout)
{
    request->timeout = timeout;
    upstream_request_restart_timeout(request);
}

void upstream_request_fail(struct upstream_request *request, int status, const char *reason)
{
    struct peer *peer = request->connection->peer;
    peer->reference_count++; /* for its name */
    detach_connection(request, UPSTREAM_DETACH_RESET, UPSTREAM_ENDED);
    request->callbacks->on_error(request, &(struct upstream_error){status, peer->name, reason});
    peer_release(peer);
}

static void on_connected(struct connector *connector, struct upstream_connection *upstream)
{
    struct upstream_request *request = CONTAINER_OF(connector, struct upstream_request, connector);
    if (!upstream) {
        set_state(request, UPSTREAM_ENDED);
        request->callbacks->on_error(request, &connector->error);
        return;
    }
    request->connection = upstream;
    request->protocol = upstream->peer->backend->protocol;
    set_state(request, UPSTREAM_AWAITING_HEADERS);
    request->protocol_state = arena_allocate(request->arena, request->protocol->state_size);
    struct upstream_message message;
    if (!request->protocol_state) {
        upstream_request_fail(request, 503, "out of memory");
    } else if (request->callbacks->on_connect(request, &message)) {
        request->request_flow = message.body_length ? UPSTREAM_FLOW_OPEN : UPSTREAM_FLOW_ENDED;
        upstream_request_restart_timeout(request);
        request->protocol->start(request, &message);
    }
}

void upstream_request_start(struct upstream_request *request)
{
    struct connector *connector = &request->connector;
    set_state(request, UPSTREAM_CONNECTING);
    connector->on_connected = on_connected;
    if (!connector->probed_peer)
        connector->max_idle_ms =
            request->is_retryable ? POOL_IDLE_TIMEOUT_MS : NON_RETRYABLE_MAX_IDLE_MS;
    connector_start(connector);
}

/* The retry uses a new connection. If a new connection failed, the request itself may have crashed
 * the backend, so it is retried only once, on another peer. */
static void retry_request(struct upstream_request *request, bool is_stale, const char *reason)
{
    struct connector *connector = &request->connector;
    const struct backend *backend = request->connection->peer->backend;
    request->was_retried = !is_stale;
    connector->max_idle_ms = 0;
    connector->error = (struct upstream_error){502, backend->config->text.data, reason};
    detach_connection(request, UPSTREAM_DETACH_RESET, UPSTREAM_CONNECTING);
    if (is_stale)
        connector_start(connector);
    else
        connector_retry(connector);
}

/* A pooled connection that ends without a response is stale: the backend most likely closed it as
 * idle, which is not a peer failure. */
void upstream_request_on_failure(struct upstream_request *request, enum upstream_failure failure,
                                 const char *reason)
{
    bool has_no_response = failure == UPSTREAM_FAILURE_NO_RESPONSE;
    bool is_stale = has_no_response && request->connection->is_reused;
    bool is_local = failure == UPSTREAM_FAILURE_CANCELED || failure == UPSTREAM_FAILURE_NO_MEMORY;
    if (request->state == UPSTREAM_AWAITING_HEADERS && !is_stale && !is_local &&
        !request->connector.probed_peer)
        peer_record_failure(request->connection->peer, reason);
    if (has_no_response && request->is_retryable && !request->was_retried)
        retry_request(request, is_stale, reason);
    else if (failure == UPSTREAM_FAILURE_NO_MEMORY)
        upstream_request_fail(request, 503, "out of memory");
    else
        upstream_request_fail(request, failure == UPSTREAM_FAILURE_TIMEOUT ? 504 : 502, reason);
}

void upstream_request_on_response(struct upstream_request *request,
                                  const struct upstream_response *response)
{
    assert(request->state == UPSTREAM_AWAITING_HEADERS);
    bool is_upgrade = response->status == 101;
    if (response->status < 200 && !is_upgrade) {
        if (request->callbacks->on_interim)
            request->callbacks->on_interim(request, response);
        return;
    }
    set_state(request, is_upgrade ? UPSTREAM_TUNNEL : UPSTREAM_RECEIVING_BODY);
    if (is_upgrade)
        request->request_flow = UPSTREAM_FLOW_OPEN;
    if (!request->connector.probed_peer)
        peer_record_success(request->connection->peer);
    upstream_request_restart_timeout(request);
    request->callbacks->on_headers(request, response);
}

void upstream_request_on_body(struct upstream_request *request, struct str fragment,
                              const struct headers *trailers)
{
    assert(request->state == UPSTREAM_RECEIVING_BODY || request->state == UPSTREAM_TUNNEL);
    assert(request->response_flow == UPSTREAM_FLOW_OPEN);
    request->response_flow = trailers ? UPSTREAM_FLOW_ENDED : UPSTREAM_FLOW_AWAITING_CALLER;
    if (!trailers || request->state == UPSTREAM_TUNNEL)
        upstream_request_restart_timeout(request);
    else if (request->request_flow == UPSTREAM_FLOW_ENDED)
        detach_connection(request, UPSTREAM_DETACH_COMPLETE, UPSTREAM_ENDED);
    else
        detach_connection(request, UPSTREAM_DETACH_RESET, UPSTREAM_ENDED);
    request->callbacks->on_body(request, fragment, trailers);
}

static void request_next_fragment(struct upstream_request *request)
{
    if (request->request_flow != UPSTREAM_FLOW_OPEN || !request->protocol->prepare_write(request))
        return;
    request->request_flow = UPSTREAM_FLOW_AWAITING_CALLER;
    upstream_request_restart_timeout(request);
    request->callbacks->on_writable(request);
}

void upstream_request_on_ready(struct upstream_request *request)
{
    if (request->connector.probed_peer && connections_are_draining())
        upstream_request_fail(request, 503, "the worker is draining");
    else
        request_next_fragment(request);
}

void upstream_request_write(struct upstream_request *request, struct str fragment,
                            const struct headers *trailers)
{
    if (!request->connection)
        return;
    assert(request->request_flow != UPSTREAM_FLOW_ENDED);
    request->request_flow = trailers ? UPSTREAM_FLOW_ENDED : UPSTREAM_FLOW_OPEN;
    request->protocol->write(request, fragment, trailers);
    upstream_request_restart_timeout(request);
    request_next_fragment(request);
}

void upstream_request_resume(struct upstream_request *request)
{
    if (!request->connection)
        return;
    assert(request->response_flow == UPSTREAM_FLOW_AWAITING_CALLER);
    request->response_flow = UPSTREAM_FLOW_OPEN;
    upstream_request_restart_timeout(request);
    request->protocol->resume(request);
}

void upstream_request_close(struct upstream_request *request)
{
    detach_connection(request, UPSTREAM_DETACH_CLOSE, UPSTREAM_ENDED);
}

/* A backend that has not responded, or is in a tunnel, still receives the data that was queued for
 * it. One that has responded may have stopped reading, so nothing waits for it. */
void upstream_request_cancel(struct upstream_request *request)
{
    if (request->state == UPSTREAM_ENDED)
        return;
    if (!request->connection) {
        connector_cancel(&request->connector);
        set_state(request, UPSTREAM_ENDED);
    } else if (request->state == UPSTREAM_RECEIVING_BODY) {
        detach_connection(request, UPSTREAM_DETACH_RESET, UPSTREAM_ENDED);
    } else if (request->request_flow == UPSTREAM_FLOW_ENDED &&
               request->response_flow == UPSTREAM_FLOW_ENDED) {
        upstream_request_close(request);
    } else {
        detach_connection(request, UPSTREAM_DETACH_ABORT, UPSTREAM_ENDED);
    }
}
