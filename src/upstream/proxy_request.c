#include "upstream/proxy_request.h"

#include "base/log.h"
#include "http/router.h"
#include "upstream/proxy_headers.h"

/* Status 1001, Going Away (RFC 6455, section 7.4.1). The backend's copy has a masking key of 0. */
#define CLOSE_FRAME STR("\x88\x02\x03\xe9")
#define MASKED_CLOSE_FRAME STR("\x88\x82\0\0\0\0\x03\xe9")

static struct proxy_request *get_proxy(struct upstream_request *upstream)
{
    return CONTAINER_OF(upstream, struct proxy_request, upstream);
}

static bool is_websocket(const struct proxy_request *proxy)
{
    return proxy->response_kind == PROXY_RESPONSE_WEBSOCKET;
}

/* Call it after each transfer, and whenever the upstream request may have ended. */
static void update_tunnel(struct proxy_request *proxy)
{
    if (proxy->response_kind < PROXY_RESPONSE_EVENT_STREAM)
        return;
    const struct upstream_connection *upstream = proxy->upstream.connection;
    proxy->tunnel.backend = upstream ? upstream->connection : nullptr;
    tunnel_record_activity(&proxy->tunnel);
}

static void on_error(struct upstream_request *upstream, const struct upstream_error *error)
{
    struct proxy_request *proxy = get_proxy(upstream);
    struct exchange *exchange = proxy->exchange;
    update_tunnel(proxy);
    if (proxy->response_kind == PROXY_RESPONSE_NONE)
        log_error("%d for %s: backend %s: %s", error->status, exchange_describe(exchange),
                  error->backend, error->reason);
    else if (!is_websocket(proxy))
        log_error("truncated response for %s: backend %s: %s", exchange_describe(exchange),
                  error->backend, error->reason);
    exchange_fail(exchange, error->status, nullptr);
}

static bool is_listener_address(const struct exchange *exchange, const struct peer *peer)
{
    if (peer->socket.ss_family == AF_UNIX) {
        const struct config_address *listener = &router_get_listener(exchange->router)->address;
        return listener->length == peer->length &&
               memcmp(&listener->socket, &peer->socket, peer->length) == 0;
    }
    struct address local = exchange_get_local_address(exchange);
    struct address remote = address_from_socket(&peer->socket);
    return local.port == remote.port && local.family == remote.family &&
           memcmp(local.bytes, remote.bytes, address_get_size(&local)) == 0;
}

/* RFC 9110, section 7.6. The config check cannot detect a loop through a host name. Each iteration
 * of a loop needs a new connection, so a pooled one is not checked. */
static bool is_forwarding_loop(const struct exchange *exchange,
                               const struct upstream_connection *upstream)
{
    return !upstream->is_reused && is_listener_address(exchange, upstream->peer) &&
           !proxy_headers_changes_route(exchange, upstream->peer->backend->config);
}

static bool on_connect(struct upstream_request *upstream, struct upstream_message *message)
{
    struct proxy_request *proxy = get_proxy(upstream);
    const struct config_backend *backend = upstream->connection->peer->backend->config;
    if (is_forwarding_loop(proxy->exchange, upstream->connection)) {
        upstream_request_fail(upstream, 502, "forwarding loop: it is reactord itself");
        return false;
    }
    if (!proxy_headers_build_request(proxy->exchange, backend, message)) {
        upstream_request_fail(upstream, 503, "out of memory");
        return false;
    }
    proxy->body_remaining = message->body_length;
    return true;
}

static void on_writable(struct upstream_request *upstream)
{
    exchange_read(get_proxy(upstream)->exchange);
}

/* In HTTP/2, unannounced trailers may follow a body of known length. Its last byte is withheld
 * until the stream ends, so that the backend has no complete request while it may still be
 * rejected. */
static struct str withhold_last_byte(struct proxy_request *proxy, struct str fragment, bool is_last)
{
    proxy->body_remaining -= (int64_t)fragment.length;
    if (proxy->body_remaining == 0 && !is_last && fragment.length)
        proxy->last_byte = fragment.data[--fragment.length];
    else if (proxy->body_remaining == 0 && is_last && fragment.length == 0)
        fragment = (struct str){&proxy->last_byte, 1};
    return fragment;
}

/* An HTTP/2 request with Content-Length: 0 may still have trailers, and has no byte to withhold. */
static bool should_defer_connect(const struct request *request)
{
    return request->version == 20 && request->body_length == 0 &&
           request_get_header(request, HEADER_CONTENT_LENGTH).data;
}

void proxy_request_on_body(struct exchange *exchange, void *state, struct str fragment,
                           bool is_last)
{
    struct proxy_request *proxy = state;
    if (is_last && !proxy_headers_filter_request_trailers(exchange)) {
        upstream_request_cancel(&proxy->upstream);
        exchange_fail(exchange, 400,
                      "a digest trailer cannot be forwarded: send the digest as a header");
    } else if (should_defer_connect(&exchange->request)) {
        upstream_request_start(&proxy->upstream);
    } else {
        if (is_websocket(proxy))
            frame_tracker_advance(&proxy->frames_to_backend, fragment);
        else if (proxy->body_remaining != LENGTH_UNKNOWN)
            fragment = withhold_last_byte(proxy, fragment, is_last);
        upstream_request_write(&proxy->upstream, fragment,
                               is_last ? &exchange->request.trailers : nullptr);
    }
    update_tunnel(proxy);
}

static void on_tunnel_idle(struct tunnel *tunnel)
{
    struct proxy_request *proxy = CONTAINER_OF(tunnel, struct proxy_request, tunnel);
    struct upstream_request *upstream = &proxy->upstream;
    if (!upstream->connection || upstream->response_flow == UPSTREAM_FLOW_AWAITING_CALLER)
        return;
    if (is_websocket(proxy) && upstream->request_flow != UPSTREAM_FLOW_ENDED &&
        frame_tracker_can_close(&proxy->frames_to_backend))
        upstream_request_write(upstream, MASKED_CLOSE_FRAME, &(struct headers){});
    upstream_request_close(upstream);
    tunnel->backend = nullptr;
    if (is_websocket(proxy))
        exchange_stop_reading(proxy->exchange);
    bool can_close = is_websocket(proxy) && frame_tracker_can_close(&proxy->frames_to_client);
    if (upstream->response_flow != UPSTREAM_FLOW_ENDED)
        exchange_write(proxy->exchange, can_close ? CLOSE_FRAME : STR(""), true);
}

static enum proxy_response_kind classify_response(const struct upstream_response *response)
{
    if (response->status == 101)
        return PROXY_RESPONSE_WEBSOCKET;
    if (response->body_length != LENGTH_UNKNOWN)
        return PROXY_RESPONSE_ORDINARY;
    struct str type = headers_find(&response->headers->all, STR("Content-Type"));
    return str_equal_nocase(str_trim(str_cut(&type, ';')), STR("text/event-stream"))
               ? PROXY_RESPONSE_EVENT_STREAM
               : PROXY_RESPONSE_ORDINARY;
}

/* False if the worker has no capacity for another WebSocket or event stream. */
static bool open_tunnel(struct proxy_request *proxy)
{
    static struct tunnel_group http_tunnels;
    const struct proxy_route *route = proxy->exchange->route->context;
    upstream_request_set_timeout(&proxy->upstream, route->stream_timeout);
    proxy->tunnel = (struct tunnel){.client = exchange_get_connection(proxy->exchange),
                                    .backend = proxy->upstream.connection->connection,
                                    .on_idle = on_tunnel_idle};
    return tunnel_open(&proxy->tunnel, &http_tunnels, true);
}

static int64_t get_content_length(const struct exchange *exchange,
                                  const struct upstream_response *response)
{
    uint64_t length;
    if (exchange->request.method != METHOD_HEAD)
        return response->body_length;
    return str_parse_number(headers_get(response->headers, HEADER_CONTENT_LENGTH), &length)
               ? (int64_t)length
               : LENGTH_UNKNOWN;
}

static void start_response(struct proxy_request *proxy, const struct upstream_response *response)
{
    struct exchange *exchange = proxy->exchange;
    update_tunnel(proxy);
    proxy_headers_add_response(exchange, response);
    exchange->response.is_forwarded = true;
    if (is_websocket(proxy)) {
        exchange_add_header(exchange, STR("Upgrade"), STR("websocket"));
        exchange_upgrade(exchange);
    } else {
        exchange_respond(exchange, response->status, get_content_length(exchange, response));
    }
}

/* Some HTTP/1.1 clients, such as Python's http.client, treat any 1xx but 100 as the final response
 * (RFC 8297, section 3). Browsers do not, and use Early Hints only for navigations. */
static bool can_receive_interim(const struct request *request)
{
    return request->version >= 20 ||
           str_equal(headers_find(&request->headers.all, STR("Sec-Fetch-Mode")), STR("navigate"));
}

/* 100 Continue is not forwarded: the exchange responds to Expect itself. */
static void on_interim(struct upstream_request *upstream, const struct upstream_response *response)
{
    struct exchange *exchange = get_proxy(upstream)->exchange;
    if (response->status != 100 && !exchange->response.status &&
        can_receive_interim(&exchange->request))
        proxy_headers_send_interim(exchange, response);
}

static void on_headers(struct upstream_request *upstream, const struct upstream_response *response)
{
    struct proxy_request *proxy = get_proxy(upstream);
    enum proxy_response_kind kind = classify_response(response);
    proxy->connection_options = headers_get(response->headers, HEADER_CONNECTION);
    if (proxy->connection_options.length > PROXY_CONNECTION_HEADER_LIMIT) {
        upstream_request_fail(upstream, 502, "the Connection header is longer than 1 KiB");
    } else if (proxy->exchange->response.status) { /* reading the request body has failed */
        upstream_request_cancel(upstream);
    } else if (kind != PROXY_RESPONSE_ORDINARY && !open_tunnel(proxy)) {
        upstream_request_fail(upstream, 503,
                              "WebSockets and event streams have their full share of the worker's "
                              "max_connections, descriptors or connection_memory");
    } else {
        proxy->response_kind = kind;
        start_response(proxy, response);
    }
}

static void on_response_body(struct upstream_request *upstream, struct str fragment,
                             const struct headers *trailers)
{
    struct proxy_request *proxy = get_proxy(upstream);
    update_tunnel(proxy);
    if (is_websocket(proxy))
        frame_tracker_advance(&proxy->frames_to_client, fragment);
    if (trailers && trailers->count)
        proxy_headers_add_trailers(proxy->exchange, trailers, proxy->connection_options);
    exchange_write(proxy->exchange, fragment, trailers != nullptr);
}

void proxy_request_on_sent(struct exchange *, void *state)
{
    struct proxy_request *proxy = state;
    update_tunnel(proxy);
    upstream_request_resume(&proxy->upstream);
}

static bool has_unsent(struct upstream_request *upstream)
{
    return exchange_has_unsent(get_proxy(upstream)->exchange);
}

static bool can_splice(struct upstream_request *upstream, const struct connection *source)
{
    return exchange_can_splice_from(get_proxy(upstream)->exchange, source);
}

static size_t splice_body(struct upstream_request *upstream, struct connection *source)
{
    return exchange_splice_from(get_proxy(upstream)->exchange, source);
}

void proxy_request_start(struct proxy_request *proxy, struct exchange *exchange)
{
    static const struct upstream_callbacks callbacks = {
        .on_connect = on_connect,
        .on_writable = on_writable,
        .on_interim = on_interim,
        .on_headers = on_headers,
        .on_body = on_response_body,
        .on_error = on_error,
        .has_unsent = has_unsent,
        .can_splice = can_splice,
        .splice = splice_body,
    };
    const struct request *request = &exchange->request;
    const struct proxy_route *route = exchange->route->context;
    struct upstream_request *upstream = &proxy->upstream;
    proxy->exchange = exchange;
    upstream->callbacks = &callbacks;
    upstream->arena = &exchange->arena;
    upstream->timeout = route->response_timeout;
    /* Idempotent (RFC 9110, section 9.2.2), and without a body, which is not buffered. */
    upstream->is_retryable =
        request->body_length == 0 && !(request->method & (METHOD_POST | METHOD_OTHER));
    upstream->connector.balancer = route->balancer;
    if (route->balancer->config->send_proxy_protocol) {
        upstream->connector.client = request->client;
        upstream->connector.server = exchange_get_local_address(exchange);
    }
    if (should_defer_connect(request))
        exchange_read(exchange);
    else
        upstream_request_start(upstream);
}

void proxy_request_dispose(void *state)
{
    struct proxy_request *proxy = state;
    tunnel_close(&proxy->tunnel);
    upstream_request_cancel(&proxy->upstream);
}
