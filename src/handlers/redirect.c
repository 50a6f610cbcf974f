/* `redirect = URL` and `redirect = https`. */
#include "base/escape.h"
#include "handlers/handlers.h"
#include "http/exchange.h"
#include "message/request_target.h"

static void append_query(struct buffer *location, struct str separator, struct str query)
{
    if (!query.data)
        return;
    buffer_append(location, separator);
    buffer_append(location, query);
}

/* The port is dropped: it is that of the plain listener. */
static void build_https_location(struct buffer *location, const struct request *request)
{
    buffer_append(location, STR("https://"));
    buffer_append(location, request->host);
    escape_raw_path(location, request->raw_path);
    append_query(location, STR("?"), request->query);
}

static void build_location_with_path(struct buffer *location, struct exchange *exchange)
{
    struct str fragment = exchange->route->config->redirect.location;
    struct str query = str_cut(&fragment, '#');
    struct str base = str_cut(&query, '?');
    struct str remainder = request_target_get_remainder(
        &exchange->request, exchange->route->config->prefix, &exchange->arena);
    base.length -= remainder.length && str_ends_with(base, STR("/"));
    /* A Location that starts with "//" names a host. The client removes this dot segment. */
    if (base.length == 0 && str_starts_with(remainder, STR("//")))
        base = STR("/.");
    buffer_append(location, base);
    escape_raw_path(location, remainder);
    append_query(location, STR("?"), query);
    append_query(location, query.data ? STR("&") : STR("?"), exchange->request.query);
    append_query(location, STR("#"), fragment);
}

static void on_start(struct exchange *exchange, void *state)
{
    const struct route_config *config = exchange->route->config;
    struct buffer *location = state;
    bool to_https = str_equal_nocase(config->redirect.location, STR("https"));
    if (to_https && exchange->request.host.length == 0) {
        exchange_fail(exchange, 400, "there is no Host header to redirect to");
        return;
    }
    if (to_https)
        build_https_location(location, &exchange->request);
    else if (config->redirect.keep_path)
        build_location_with_path(location, exchange);
    else
        buffer_append(location, config->redirect.location);
    exchange->arena.failed |= location->failed;
    exchange_add_header(exchange, STR("Location"), buffer_get_view(location));
    exchange_respond(exchange, config->status ? (int)config->status : 308, 0);
}

static void on_dispose(void *state)
{
    buffer_free(state);
}

const struct handler redirect_handler = {
    .methods = METHOD_ANY,
    .uses_raw_path = true,
    .state_size = sizeof(struct buffer),
    .start = on_start,
    .dispose = on_dispose,
};
