#include "config/access_rules.h"

#include "config/path_segments.h"
#include "config/values.h"

#include <stdlib.h>

enum rule_kind {
    RULE_ALLOW,
    RULE_DENY,
    RULE_BASIC_AUTH,
    RULE_KIND_COUNT,
    RULE_BLOCK =
        RULE_KIND_COUNT, /* a `respond` route with an error status; it is never inherited */
};

static const char *const rule_keys[] = {"allow", "deny", "basic_auth", "respond"};

struct resolver {
    struct builder *builder;
    /* Resolved proxy routes, by make_protected_key, under every shorter prefix than their own. */
    struct route_index protected_routes;
    /* The same without the host, with one route for each rule kind, backend and prefix. */
    struct route_index protected_paths;
};

/* The route that is being resolved. */
struct resolution {
    struct builder *builder;
    struct route_config *route;
    bool has_own_rule[RULE_KIND_COUNT];
    const struct route_config *sources[RULE_KIND_COUNT]; /* where each rule was inherited from */
    bool has_enclosing_route;
};

static bool has_rule(const struct route_config *route, enum rule_kind kind)
{
    if (kind == RULE_BASIC_AUTH)
        return route->basic_auth.data;
    return kind == RULE_ALLOW ? route->networks.allow.count : route->networks.deny.count;
}

static void merge_networks(struct arena *arena, struct cidr_list *target,
                           const struct cidr_list *source)
{
    if (!target->count)
        *target = *source;
    if (config_networks_include(target, source))
        return;
    struct cidr *items = arena_allocate(arena, (target->count + source->count) * sizeof *items);
    if (!items)
        return;
    memcpy(items, target->items, target->count * sizeof *items);
    memcpy(items + target->count, source->items, source->count * sizeof *items);
    *target = (struct cidr_list){items, target->count + source->count};
    cidr_list_sort(target);
}

/* `deny` lists are merged. A route's own `allow` or `basic_auth` replaces the inherited one. */
static bool inherit_rule(struct resolution *resolution, const struct route_config *source,
                         enum rule_kind kind)
{
    struct route_config *route = resolution->route;
    const struct route_config *previous = resolution->sources[kind];
    if (kind == RULE_DENY)
        merge_networks(&resolution->builder->config->arena, &route->networks.deny,
                       &source->networks.deny);
    if (kind == RULE_DENY || resolution->has_own_rule[kind])
        return true;
    resolution->sources[kind] = source;
    if (kind == RULE_ALLOW)
        route->networks.allow = source->networks.allow;
    else
        route->basic_auth = source->basic_auth;
    if (!previous ||
        (kind == RULE_ALLOW
             ? config_networks_include(&previous->networks.allow, &source->networks.allow) &&
                   config_networks_include(&source->networks.allow, &previous->networks.allow)
             : str_equal(previous->basic_auth, source->basic_auth)))
        return true;
    return BUILDER_FAIL(resolution->builder, route->line,
                        "'access = inherit' is ambiguous: [route %s] on line %u and [route %s] on "
                        "line %u differ in '%s'; set that key on [route %s]",
                        previous->name.data, previous->line, source->name.data, source->line,
                        rule_keys[kind], route->name.data);
}

/* The route takes requests from `source`, which has a rule of that kind. */
static bool apply_rule(struct resolution *resolution, const struct route_config *source,
                       enum rule_kind kind)
{
    const struct route_config *route = resolution->route;
    if (route->access == ROUTE_ACCESS_INHERIT)
        return inherit_rule(resolution, source, kind);
    if (resolution->has_own_rule[kind])
        return true;
    BUILDER_FAIL(resolution->builder, route->line,
                 "[route %s] exposes requests that [route %s] on line %u protects with '%s': give "
                 "it its own '%s', 'access = inherit' or 'access = public'",
                 route->name.data, source->name.data, source->line, rule_keys[kind],
                 rule_keys[kind]);
    struct error_message *error_message = resolution->builder->error_message;
    if (source->prefix.length > route->prefix.length)
        error_message_set(error_message,
                          "%s; to protect only that path, add [route %s%s] with 'access = inherit'",
                          error_message->text, route->host.data, strchr(source->name.data, '/'));
    return false;
}

static bool apply_rules(struct resolution *resolution, const struct route_config *source)
{
    resolution->has_enclosing_route = true;
    for (enum rule_kind kind = 0; kind < RULE_KIND_COUNT; kind++)
        if (has_rule(source, kind) && !apply_rule(resolution, source, kind))
            return false;
    return true;
}

/* The enclosing routes are the one that would serve the route's prefix in its absence, and any
 * with a longer matching prefix that is either on a wider host, or on another listener and has the
 * same backend. */
static bool apply_enclosing_routes(struct resolution *resolution,
                                   const struct listener_config *listener)
{
    const struct route_config *route = resolution->route, *outer;
    const struct route_matches start = {
        .index = &resolution->builder->routes, .host = route->host, .path = route->prefix};
    size_t min_length = 0;
    for (struct route_matches matches = start; (outer = route_matches_next(&matches));) {
        if (outer == route || outer->prefix.length < min_length ||
            !config_route_has_listener(outer, listener))
            continue;
        min_length = outer->prefix.length + 1;
        if (!apply_rules(resolution, outer))
            return false;
    }
    for (struct route_matches matches = start; (outer = route_matches_next(&matches));)
        if (outer->prefix.length >= min_length && outer->prefix.length < route->prefix.length &&
            config_routes_share_backend(route, outer) && !apply_rules(resolution, outer))
            return false;
    return true;
}

static struct str make_protected_key(struct arena *arena, enum rule_kind kind,
                                     const struct config_backend *backend, struct str host,
                                     struct str prefix)
{
    struct str parts[] = {
        str_from(rule_keys[kind]), STR("\0"), backend->key, STR("\0"), host, prefix};
    return arena_join(arena, parts, COUNT_OF(parts));
}

static void index_protected_route(struct resolver *resolver, struct route_config *route,
                                  enum rule_kind kind)
{
    struct route_index *routes = &resolver->protected_routes;
    struct str host = route_index_get_host_key(route->host);
    for (size_t index = 0; index < route->upstream.backends.count; index++)
        for (struct str prefix = route->prefix; path_remove_last_segment(&prefix);)
            route_index_add(routes,
                            make_protected_key(routes->arena, kind,
                                               &route->upstream.backends.items[index], host,
                                               prefix),
                            route);
}

/* Returns the first listener on which `route` receives the requests for its host and `path`. */
static const struct listener_config *find_serving_listener(const struct builder *builder,
                                                           const struct route_config *route,
                                                           struct str path)
{
    for (size_t index = 0; index < builder->config->listener_count; index++) {
        const struct listener_config *listener = &builder->config->listeners[index];
        if (route_index_find(&builder->routes, listener, route->host, path) == route)
            return listener;
    }
    return nullptr;
}

/* A host takes precedence over a longer prefix, so example.com/ gets the requests for /admin. */
static bool apply_shadowed_routes(struct resolver *resolver, struct resolution *resolution,
                                  const struct config_backend *backend, enum rule_kind kind)
{
    const struct route_config *route = resolution->route;
    struct route_index *routes = &resolver->protected_routes;
    if (resolution->has_own_rule[kind] && route->access != ROUTE_ACCESS_INHERIT)
        return true;
    for (struct str host = route_index_get_host_key(route->host); route_index_widen_host(&host);) {
        struct str key = make_protected_key(routes->arena, kind, backend, host, route->prefix);
        for (auto entry = route_index_get(routes, key); entry; entry = entry->next) {
            if (!find_serving_listener(resolver->builder, route, entry->route->prefix))
                continue;
            resolution->has_enclosing_route = true;
            if (!apply_rule(resolution, entry->route, kind))
                return false;
        }
    }
    return true;
}

static bool resolve_route(struct resolver *resolver, struct route_config *route)
{
    const struct config *config = resolver->builder->config;
    struct resolution resolution = {.builder = resolver->builder, .route = route};
    for (enum rule_kind kind = 0; kind < RULE_KIND_COUNT; kind++)
        resolution.has_own_rule[kind] = has_rule(route, kind);
    for (size_t index = 0; index < config->listener_count; index++)
        if (config_route_has_listener(route, &config->listeners[index]) &&
            !apply_enclosing_routes(&resolution, &config->listeners[index]))
            return false;
    for (size_t index = 0; index < route->upstream.backends.count; index++)
        for (enum rule_kind kind = 0; kind < RULE_KIND_COUNT; kind++)
            if (!apply_shadowed_routes(resolver, &resolution,
                                       &route->upstream.backends.items[index], kind))
                return false;
    return route->access != ROUTE_ACCESS_INHERIT || resolution.has_enclosing_route ||
           BUILDER_FAIL(resolver->builder, route->line,
                        "'access = inherit' does nothing here: no route encloses [route %s]",
                        route->name.data);
}

/* Records that `route` protects its prefix on each of `backends` with a rule of that kind. */
static void index_protected_path(struct resolver *resolver, struct route_config *route,
                                 const struct config_backends *backends, enum rule_kind kind)
{
    struct route_index *paths = &resolver->protected_paths;
    for (size_t index = 0; index < backends->count; index++) {
        const struct config_backend *backend = &backends->items[index];
        /* No host is "=", so this key only detects duplicates. */
        struct str key = make_protected_key(paths->arena, kind, backend, STR("="), route->prefix);
        if (route_index_get(paths, key))
            continue;
        route_index_add(paths, key, route);
        for (struct str prefix = route->prefix; path_remove_last_segment(&prefix);)
            route_index_add(paths, make_protected_key(paths->arena, kind, backend, STR(""), prefix),
                            route);
    }
}

/* A blocking route protects the backends of the route that would receive its requests without it.
 */
static void index_blocked_path(struct resolver *resolver, struct route_config *route)
{
    const struct builder *builder = resolver->builder;
    for (size_t index = 0; index < builder->config->listener_count; index++) {
        const struct listener_config *listener = &builder->config->listeners[index];
        if (!config_route_has_listener(route, listener))
            continue;
        struct route_matches matches = {
            .index = &builder->routes, .host = route->host, .path = route->prefix};
        const struct route_config *outer;
        do
            outer = route_matches_next(&matches);
        while (outer &&
               (config_route_is_blocking(outer) || !config_route_has_listener(outer, listener)));
        if (outer)
            index_protected_path(resolver, route, &outer->upstream.backends, RULE_BLOCK);
    }
}

/* `route` has no rule of that kind, so it must not forward a path that another route protects on
 * the same backend. The other route may be for any host or listener: the backend cannot tell. */
static bool check_protected_paths(struct resolver *resolver, const struct route_config *route,
                                  enum rule_kind kind)
{
    struct route_index *paths = &resolver->protected_paths;
    for (size_t index = 0; index < route->upstream.backends.count; index++) {
        struct str key = make_protected_key(
            paths->arena, kind, &route->upstream.backends.items[index], STR(""), route->prefix);
        for (auto entry = route_index_get(paths, key); entry; entry = entry->next) {
            const struct route_config *owner = entry->route;
            auto listener = find_serving_listener(resolver->builder, route, owner->prefix);
            if (listener)
                return BUILDER_FAIL(
                    resolver->builder, route->line,
                    "[route %s] exposes requests that [route %s] on line %u protects with '%s', on "
                    "listener '%s' and the same backend: add a protected [route %s%s] for that "
                    "listener, or give [route %s] its own '%s' or 'access = public'",
                    route->name.data, owner->name.data, owner->line, rule_keys[kind],
                    listener->name.data, route->host.data, strchr(owner->name.data, '/'),
                    route->name.data, rule_keys[kind == RULE_BLOCK ? RULE_ALLOW : kind]);
        }
    }
    return true;
}

static bool check_backend_exposure(struct resolver *resolver, const struct route_config *route)
{
    if (route->access == ROUTE_ACCESS_PUBLIC)
        return true;
    for (enum rule_kind kind = 0; kind < RULE_KIND_COUNT; kind++)
        if (!has_rule(route, kind) && !check_protected_paths(resolver, route, kind))
            return false;
    /* A host for known clients only is the usual way to reach a path that is blocked in public. */
    return has_rule(route, RULE_ALLOW) || has_rule(route, RULE_BASIC_AUTH) ||
           check_protected_paths(resolver, route, RULE_BLOCK);
}

/* Sorts each route after all that it can inherit from: wider hosts first, then shorter prefixes. */
static int compare_specificity(const void *left_pointer, const void *right_pointer)
{
    const struct route_config *left = *(struct route_config *const *)left_pointer;
    const struct route_config *right = *(struct route_config *const *)right_pointer;
    size_t left_length = route_index_get_host_key(left->host).length;
    size_t right_length = route_index_get_host_key(right->host).length;
    if (left_length != right_length)
        return left_length < right_length ? -1 : 1;
    if (left->prefix.length != right->prefix.length)
        return left->prefix.length < right->prefix.length ? -1 : 1;
    return (left->line > right->line) - (left->line < right->line);
}

static bool resolve_routes(struct resolver *resolver, struct route_config **routes, size_t count)
{
    for (size_t index = 0; index < count; index++) {
        struct route_config *route = routes[index];
        if (route->access != ROUTE_ACCESS_PUBLIC && !resolve_route(resolver, route))
            return false;
        if (config_route_is_blocking(route))
            index_blocked_path(resolver, route);
        for (enum rule_kind kind = 0; kind < RULE_KIND_COUNT; kind++) {
            if (!has_rule(route, kind))
                continue;
            index_protected_route(resolver, route, kind);
            index_protected_path(resolver, route, &route->upstream.backends, kind);
        }
    }
    for (size_t index = 0; index < count; index++)
        if (!check_backend_exposure(resolver, routes[index]))
            return false;
    return true;
}

bool access_rules_resolve(struct builder *builder)
{
    size_t count = builder->config->route_count;
    struct route_config **routes =
        arena_allocate(&builder->temporary_arena, count * sizeof(struct route_config *));
    if (!routes)
        return false;
    for (size_t index = 0; index < count; index++)
        routes[index] = &builder->config->routes[index];
    qsort(routes, count, sizeof(struct route_config *), compare_specificity);
    struct resolver resolver = {
        builder, {.arena = &builder->temporary_arena}, {.arena = &builder->temporary_arena}};
    bool is_resolved = resolve_routes(&resolver, routes, count);
    hash_table_free(&resolver.protected_routes.table);
    hash_table_free(&resolver.protected_paths.table);
    return is_resolved;
}
