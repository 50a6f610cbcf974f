#include "config/redirects.h"

#include "config/route_pattern.h"
#include "config/values.h"

/* curl's default limit. Browsers stop after 20. */
static constexpr unsigned MAX_REDIRECTS = 50;

static bool is_https_redirect(const struct route_config *route)
{
    return str_equal(route->redirect.location, STR("https"));
}

/* Whether the route sends plaintext clients to the daemon's HTTPS listener: by `redirect = https`,
 * or by redirecting a whole host to an https:// URL on plaintext listeners only. */
static bool is_https_upgrade(const struct config *config, const struct route_config *route)
{
    if (is_https_redirect(route))
        return true;
    struct str scheme = str_prefix(route->redirect.location, strlen("https:"));
    if (route->prefix.length || !str_equal_nocase(scheme, STR("https:")))
        return false;
    bool has_https_listener = false;
    for (size_t index = 0; index < config->listener_count; index++) {
        const struct listener_config *listener = &config->listeners[index];
        if (listener->tls && config_route_has_listener(route, listener))
            return false;
        has_https_listener |= listener->tls && !listener->tcp;
    }
    return has_https_listener;
}

/* With `listener` null, on any listener. */
static const struct route_config *find_https_redirect(const struct builder *builder,
                                                      const struct route_config *route,
                                                      const struct listener_config *listener)
{
    struct route_matches matches = {
        .index = &builder->routes, .host = route->host, .path = route->prefix};
    for (const struct route_config *outer; (outer = route_matches_next(&matches));)
        if (is_https_upgrade(builder->config, outer) &&
            (!listener || config_route_has_listener(outer, listener)))
            return outer;
    return nullptr;
}

static bool restrict_listeners(struct builder *builder, struct route_config *route)
{
    struct config *config = builder->config;
    const struct route_config *redirect = find_https_redirect(builder, route, nullptr);
    if (!redirect)
        return true;
    for (size_t index = 0; index < config->listener_count; index++) {
        const struct listener_config *listener = &config->listeners[index];
        if (!listener->tcp && (listener->tls || !find_https_redirect(builder, route, listener)))
            value_append(&config->arena, &route->listeners, listener->name);
    }
    return route->listeners.count ||
           BUILDER_FAIL(builder, route->line,
                        "[route %s] is unreachable: [route %s] on line %u redirects it to HTTPS, "
                        "and no listener has 'tls = on'; to serve it in plaintext, set 'listeners'",
                        route->name.data, redirect->name.data, redirect->line);
}

bool redirects_restrict_listeners(struct builder *builder)
{
    for (size_t index = 0; index < builder->config->route_count; index++) {
        struct route_config *route = &builder->config->routes[index];
        if (!route->listeners.count && !is_https_redirect(route) &&
            !restrict_listeners(builder, route))
            return false;
    }
    return true;
}

struct simulated_request {
    const struct listener_config *listener;
    struct str host, path;
};

static const struct listener_config *find_listener(const struct config *config, bool tls,
                                                   uint64_t port)
{
    for (size_t index = 0; index < config->listener_count; index++) {
        const struct listener_config *listener = &config->listeners[index];
        if (!listener->tcp && listener->tls == tls && port &&
            address_from_socket(&listener->address.socket).port == port)
            return listener;
    }
    return nullptr;
}

/* A route without a host also matches the names of other servers, so it is no evidence. */
static bool is_own_host(const struct builder *builder, struct str host, struct str path)
{
    struct route_matches matches = {.index = &builder->routes, .host = host, .path = path};
    const struct route_config *route = route_matches_next(&matches);
    return (route && route->host.length) || str_list_has(STR("localhost, 127.0.0.1, [::1]"), host);
}

/* Removes the scheme, "://" and the port from `url`. Returns their listener, or nullptr. */
static const struct listener_config *parse_origin(struct builder *builder, struct str *url)
{
    struct str scheme = str_cut(url, ':'), path = str_skip(*url, strlen("//"));
    struct str host = str_cut(&path, '/');
    bool tls = str_equal_nocase(scheme, STR("https"));
    uint64_t port = tls ? 443 : 80;
    const char *colon = memrchr(host.data, ':', host.length);
    if (colon && str_parse_number(str_skip(host, colon + 1 - host.data), &port))
        host.length = colon - host.data;
    *url = arena_join(&builder->temporary_arena, (struct str[]){host, STR("/"), path}, 3);
    return tls || str_equal_nocase(scheme, STR("http")) ? find_listener(builder->config, tls, port)
                                                        : nullptr;
}

/* Updates `request` as a client would. Returns false if it may go to another server. */
static bool follow_redirect(struct builder *builder, const struct route_config *route,
                            struct simulated_request *request)
{
    if (is_https_redirect(route))
        return (request->listener = find_listener(builder->config, true, 443));
    struct str url =
        str_prefix(route->redirect.location, strcspn(route->redirect.location.data, "?#"));
    if (url.data[0] != '/' && !(request->listener = parse_origin(builder, &url)))
        return false;
    struct str host, path;
    if (!route_pattern_parse_url(url, &host, &path, &builder->temporary_arena))
        return false;
    struct str rest =
        route->redirect.keep_path ? str_skip(request->path, route->prefix.length) : STR("");
    request->path = arena_join(&builder->temporary_arena, (struct str[]){path, rest}, 2);
    if (!host.length || str_equal(host, request->host))
        return true;
    request->host = host;
    return is_own_host(builder, host, request->path);
}

static bool check_chain(struct builder *builder, const struct route_config *first,
                        const struct listener_config *listener)
{
    struct simulated_request request = {listener, first->host, first->prefix};
    const struct route_config *route = first, *previous = first;
    for (unsigned count = 0; count <= MAX_REDIRECTS; count++) {
        if (!route || route->kind != ROUTE_REDIRECT || !follow_redirect(builder, route, &request))
            return true;
        previous = route;
        route = route_index_find(&builder->routes, request.listener, request.host, request.path);
    }
    return BUILDER_FAIL(builder, first->line,
                        "redirect loop: a request to [route %s] is redirected more than %u times, "
                        "last by 'redirect = %s' on [route %s], line %u; a prefix also matches "
                        "every path below it",
                        first->name.data, MAX_REDIRECTS, previous->redirect.location.data,
                        previous->name.data, previous->line);
}

bool redirects_check_loops(struct builder *builder)
{
    const struct config *config = builder->config;
    for (size_t index = 0; index < config->route_count; index++) {
        const struct route_config *route = &config->routes[index];
        for (size_t position = 0;
             route->kind == ROUTE_REDIRECT && position < config->listener_count; position++) {
            const struct listener_config *listener = &config->listeners[position];
            if (config_route_has_listener(route, listener) &&
                !check_chain(builder, route, listener))
                return false;
        }
    }
    return true;
}
