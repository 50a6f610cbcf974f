/* [route HOST/PREFIX] */
#include "config/route_pattern.h"
#include "config/section.h"
#include "config/values.h"

static bool check_files(struct section *section, const struct route_config *route)
{
    for (size_t index = 0; index < route->files.index.count; index++) {
        struct str name = route->files.index.items[index];
        if (str_contains(name, '/') || str_starts_with(name, STR(".")))
            return BUILDER_FAIL(section->builder, section_get_key_line(section, STR("index")),
                                "index: '%s' must be a file's name, with no slash or leading dot",
                                name.data);
    }
    return true;
}

/* An unmodified request that is proxied to the daemon itself would loop until it exhausts the
 * connections. */
static bool is_proxy_loop(const struct config *config, const struct route_config *route,
                          const struct config_backend *backend)
{
    if (route->proxy.strip_prefix || route->proxy.headers.count)
        return false;
    for (size_t index = 0; index < config->listener_count; index++)
        if (config_route_has_listener(route, &config->listeners[index]) &&
            listener_accepts_address(&config->listeners[index], &backend->address))
            return true;
    return false;
}

static bool check_proxy(struct section *section, const struct route_config *route)
{
    struct builder *builder = section->builder;
    bool has_https = false;
    for (size_t index = 0; index < route->upstream.backends.count; index++) {
        const struct config_backend *backend = &route->upstream.backends.items[index];
        has_https |= backend->uses_tls;
        if (is_proxy_loop(builder->config, route, backend))
            return BUILDER_FAIL(builder, section_get_key_line(section, STR("proxy")),
                                "proxy: %s is reactord itself, so requests would loop forever",
                                backend->text.data);
    }
    const char *key = route->upstream.backend_ca.data ? "backend_ca" : "backend_name";
    if (!has_https && section_get_key_line(section, str_from(key)))
        return BUILDER_FAIL(builder, section_get_key_line(section, str_from(key)),
                            "'%s' does nothing here: it needs an https:// backend", key);
    struct str path = route->upstream.health_check_path;
    if (path.data && !(path.data[0] == '/' && value_has_only(path, "-._~:/?@!$&'()*+,;=%")))
        return BUILDER_FAIL(builder, section_get_key_line(section, STR("health_check")),
                            "health_check: '%s' is not a URL's path, such as /health", path.data);
    return true;
}

static bool is_on_https_port(const struct config *config, const struct route_config *route)
{
    for (size_t index = 0; index < config->listener_count; index++) {
        const struct listener_config *listener = &config->listeners[index];
        if (listener->tls && !listener->tcp && config_route_has_listener(route, listener) &&
            address_from_socket(&listener->address.socket).port == 443)
            return true;
    }
    return false;
}

static bool check_redirect(struct section *section, const struct route_config *route)
{
    struct builder *builder = section->builder;
    unsigned keep_path = section_get_key_line(section, STR("keep_path"));
    if (route->status && (route->status / 100 != 3 || route->status == 304))
        return BUILDER_FAIL(builder, section_get_key_line(section, STR("status")),
                            "status: a redirect needs a 3xx such as 301, 302, 307 or 308");
    if (!str_equal(route->redirect.location, STR("https")))
        return true;
    if (keep_path)
        return BUILDER_FAIL(builder, keep_path,
                            "'keep_path' does nothing here: 'redirect = https' always keeps it");
    if (is_on_https_port(builder->config, route))
        return BUILDER_FAIL(builder, section_get_key_line(section, STR("redirect")),
                            "redirect: on port 443 this would loop forever; name the plaintext "
                            "listener in 'listeners'");
    return true;
}

static bool check_respond(struct section *section, const struct route_config *route)
{
    bool is_bodiless = route->status == 204 || route->status == 205 || route->status == 304;
    if (is_bodiless && route->respond.length)
        return BUILDER_FAIL(section->builder, section_get_key_line(section, STR("respond")),
                            "respond: status %u has no body, so write respond = \"\"",
                            (unsigned)route->status);
    return true;
}

static bool check_store(struct section *section, const struct route_config *route)
{
    bool has_writers = route->store.write_tokens.data || route->store.write_users.data;
    if (has_writers && route->store.anonymous_writes)
        return BUILDER_FAIL(section->builder,
                            section_get_key_line(section, STR("anonymous_writes")),
                            "anonymous_writes would make write_tokens and write_users do nothing: "
                            "remove one or the other");
    return has_writers || route->store.anonymous_writes ||
           BUILDER_FAIL(section->builder, section_get_key_line(section, STR("store")),
                        "a store needs a write access rule: add 'write_tokens = FILE', "
                        "'write_users = FILE' or 'anonymous_writes = on'");
}

/* The key that selects each route kind, and any checks that options.def cannot express. */
static const struct {
    const char *key;
    bool (*check)(struct section *, const struct route_config *);
} handlers[] = {
#define HANDLER(kind, name, check) [ROUTE_##kind] = {#name, check},
#define API(kind, name) [ROUTE_##kind] = {"api = " #name, nullptr},
#include "config/handlers.def"
#undef API
#undef HANDLER
};

static bool reject_missing_handler(struct builder *builder, const struct route_config *route)
{
    error_message_set(builder->error_message, "this route needs a handler, one of: %s",
                      handlers[0].key);
    for (size_t kind = 1; kind < COUNT_OF(handlers); kind++)
        error_message_set(builder->error_message, "%s, %s", builder->error_message->text,
                          handlers[kind].key);
    return builder_add_location(builder, route->line);
}

static bool select_handler(struct section *section, struct route_config *route)
{
    unsigned handler_line = 0;
    for (size_t kind = 0; kind < COUNT_OF(handlers); kind++) {
        unsigned line = section_get_key_line(section, str_from(handlers[kind].key));
        if (!line)
            continue;
        if (handler_line)
            return BUILDER_FAIL(section->builder, MAX(line, handler_line),
                                "a route has one handler, and this one has both '%s' and '%s'",
                                handlers[route->kind].key, handlers[kind].key);
        handler_line = line;
        route->kind = kind;
    }
    if (!handler_line)
        return reject_missing_handler(section->builder, route);
    return !handlers[route->kind].check || handlers[route->kind].check(section, route);
}

static struct str make_unique_name(struct section *section, const struct route_config *route,
                                   const char *listener)
{
    struct str parts[] = {STR("route "), str_from(listener), STR(" "), route->host, route->prefix};
    return arena_join(&section->builder->temporary_arena, parts, COUNT_OF(parts));
}

/* Two routes may share a host and prefix only if both name their listeners, and no listener twice.
 * No listener can be named "," or "", so those mean "all listeners" and "any listener". */
static bool check_unique_pattern(struct section *section, const struct route_config *route)
{
    unsigned line = section_get_key_line(section, STR("listeners"));
    unsigned any_listener_line =
        section_register_name(section, make_unique_name(section, route, ""));
    struct str all_listeners_name = make_unique_name(section, route, ",");
    unsigned earlier_line =
        line ? section_find_name(section, all_listeners_name) : any_listener_line;
    if (!line)
        section_register_name(section, all_listeners_name);
    for (size_t index = 0; !earlier_line && index < route->listeners.count; index++) {
        struct str name = route->listeners.items[index];
        if (!listener_check_exists(section, name, line))
            return false;
        earlier_line = section_register_name(section, make_unique_name(section, route, name.data));
        if (earlier_line == route->line)
            return BUILDER_FAIL(section->builder, line, "listeners: '%s' is repeated", name.data);
    }
    if (earlier_line)
        return BUILDER_FAIL(section->builder, route->line,
                            "[route %s] repeats the route on line %u; to keep both, give them "
                            "different 'listeners'",
                            route->name.data, earlier_line);
    return true;
}

static bool check_cors(struct section *section, const struct route_config *route)
{
    if (route->cors_credentials && route->cors.count && str_equal(route->cors.items[0], STR("*")))
        return BUILDER_FAIL(section->builder,
                            section_get_key_line(section, STR("cors_credentials")),
                            "cors_credentials: with 'cors = *' any site could act as your users; "
                            "name the origins");
    return true;
}

bool route_finish(struct section *section, struct route_config *route)
{
    struct builder *builder = section->builder;
    if (!route_pattern_parse(route, &builder->config->arena, builder->error_message))
        return builder_add_location(builder, route->line);
    if (!section_get_key_line(section, STR("access")))
        route->access = ROUTE_ACCESS_UNSET;
    route->upstream.health_check = route->upstream.health_check_path.data != nullptr;
    return select_handler(section, route) && check_cors(section, route) &&
           section_check_networks(section, &route->networks) &&
           check_unique_pattern(section, route);
}
