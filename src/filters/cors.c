#include "filters/cors.h"

static struct str get_request_header(const struct exchange *exchange, struct str name)
{
    return headers_find(&exchange->request.headers.all, name);
}

/* The value for Access-Control-Allow-Origin, or absent. */
static struct str find_allowed_origin(const struct exchange *exchange)
{
    const struct config_strings *origins = &exchange->route->config->cors;
    if (str_equal(origins->items[0], STR("*")))
        return STR("*");
    struct str origin = get_request_header(exchange, STR("Origin"));
    for (size_t index = 0; index < origins->count; index++)
        if (str_equal_nocase(origins->items[index], origin))
            return origin;
    return (struct str){};
}

/* An allowed origin is granted any method and header. A method that the handler lacks then gets a
 * 405 that the page can read, which is more informative than a failed preflight. */
enum phase_result cors_respond_to_preflight(struct exchange *exchange)
{
    if (exchange->request.method != METHOD_OPTIONS)
        return PHASE_CONTINUE;
    struct str method = get_request_header(exchange, STR("Access-Control-Request-Method"));
    struct str names = get_request_header(exchange, STR("Access-Control-Request-Headers"));
    if (!method.data)
        return PHASE_CONTINUE;
    if (!find_allowed_origin(exchange).data) {
        exchange_fail(exchange, 403, "this origin is not among the route's `cors` origins");
        return PHASE_DONE;
    }
    exchange_add_header(exchange, STR("Access-Control-Allow-Methods"), method);
    if (names.length)
        exchange_add_header(exchange, STR("Access-Control-Allow-Headers"), names);
    exchange_add_header(exchange, STR("Access-Control-Max-Age"),
                        STR("7200")); /* Chromium's limit */
    exchange_respond(exchange, 204, 0);
    return PHASE_DONE;
}

static void replace_header(struct exchange *exchange, struct str name, struct str value)
{
    headers_remove(&exchange->response.headers, name);
    if (value.data)
        exchange_add_header(exchange, name, value);
}

static enum stage_result on_headers(struct output_stage *stage)
{
    struct exchange *exchange = stage->exchange;
    struct str origin = find_allowed_origin(exchange);
    bool allows_credentials = origin.data && exchange->route->config->cors_credentials;
    if (!str_equal(origin, STR("*")))
        exchange_add_vary(exchange, STR("Origin"));
    replace_header(exchange, STR("Access-Control-Allow-Origin"), origin);
    replace_header(exchange, STR("Access-Control-Allow-Credentials"),
                   allows_credentials ? STR("true") : (struct str){});
    /* With credentials, "*" is a literal header name and not a wildcard. */
    struct str expose_headers = STR("Access-Control-Expose-Headers");
    if (origin.data && !headers_find(&exchange->response.headers, expose_headers).data)
        exchange_add_header(exchange, expose_headers,
                            allows_credentials
                                ? STR("Accept-Ranges, Content-Encoding, Content-Range, ETag, "
                                      "Location, Repr-Digest, Retry-After")
                                : STR("*"));
    return STAGE_DONE;
}

bool cors_is_enabled(const struct route *route)
{
    return route->config->cors.count != 0;
}

const struct output_stage_kind cors_stage = {.is_enabled = cors_is_enabled,
                                             .on_headers = on_headers};
