/* `proxy = BACKENDS`. See upstream/proxy_request.h. */
#include "handlers/handlers.h"
#include "tls/certificate.h"
#include "upstream/path.h"
#include "upstream/proxy_headers.h"
#include "upstream/proxy_request.h"
#include "upstream/upstream.h"

#include <stdlib.h>

static void start_request(struct exchange *exchange, void *state)
{
    const char *path_error = path_check_variants(exchange);
    if (request_get_header(&exchange->request, HEADER_CONNECTION).length >
        PROXY_CONNECTION_HEADER_LIMIT)
        exchange_fail(exchange, 431, "the Connection header is longer than 1 KiB");
    else if (exchange->arena.failed)
        exchange_fail(exchange, 503, "out of memory");
    else if (path_error)
        exchange_fail(exchange, 400, path_error);
    else if (proxy_headers_is_last_hop(&exchange->request))
        exchange_respond_with_methods(exchange, METHOD_ANY);
    else
        proxy_request_start(state, exchange);
}

/* An application may reject an unknown Host, so a health check uses the route's. */
static struct str choose_health_host(const struct route_config *config)
{
    for (size_t index = config->proxy.headers.count; index--;)
        if (str_equal_nocase(config->proxy.headers.items[index].name, STR("Host")))
            return config->proxy.headers.items[index].value;
    return str_starts_with(config->host, STR("*")) ? (struct str){} : config->host;
}

static bool open_route(struct route *route, const struct config *,
                       struct error_message *error_message)
{
    const struct route_config *config = route->config;
    struct proxy_route proxy = {
        .response_timeout = {deadline_queue_get_shared(config->proxy.response_timeout,
                                                       connection_on_deadline),
                             "no data within response_timeout"},
        .stream_timeout = {deadline_queue_get_shared(config->proxy.stream_timeout,
                                                     connection_on_deadline),
                           "no data within stream_timeout"},
    };
    if (!proxy.response_timeout.queue || !proxy.stream_timeout.queue ||
        !(route->context = malloc(sizeof proxy)))
        return error_message_set(error_message, "out of memory");
    proxy.balancer = upstream_open(&config->upstream, choose_health_host(config),
                                   tls_get_backend_ca_secret(config), error_message);
    *(struct proxy_route *)route->context = proxy;
    return proxy.balancer != nullptr;
}

static void close_route(struct route *route)
{
    struct proxy_route *proxy = route->context;
    upstream_close(proxy->balancer);
    free(proxy);
}

const struct handler proxy_handler = {
    .methods = METHOD_ANY,
    .uses_raw_path = true,
    .is_relay = true,
    .state_size = sizeof(struct proxy_request),
    .open = open_route,
    .close = close_route,
    .start = start_request,
    .on_body = proxy_request_on_body,
    .on_sent = proxy_request_on_sent,
    .dispose = proxy_request_dispose,
};
