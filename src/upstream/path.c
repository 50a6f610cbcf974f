#include "upstream/path.h"

#include "base/escape.h"
#include "base/percent.h"
#include "http/route_rules.h"
#include "http/router.h"
#include "message/path_variants.h"
#include "message/request_target.h"

#include <ctype.h>

#define ESCAPES_PREFIX "a backend could resolve this path to one outside the route's prefix"
#define BYPASSES_RULE "a backend could resolve this path to one that another route protects"

static bool strips_prefix(const struct route_config *config)
{
    return config->proxy.strip_prefix && config->prefix.length;
}

/* Every path below a prefix such as /c%23 has a variant outside it, so that prefix is taken
 * literally. The backend never sees a stripped one. */
static struct str get_literal_prefix(const struct route_config *config)
{
    return strips_prefix(config) || strpbrk(config->prefix.data, "?#;%\\") ? config->prefix
                                                                           : STR("");
}

/* An escape counts as its byte here, but %2F separates no segments. */
static bool is_inside_prefix(struct str path, struct str prefix)
{
    for (size_t index = 0; index < prefix.length; index++) {
        int byte = percent_parse_escape(path);
        bool decodes = byte >= 0 && byte != '/';
        if (path.length == 0 || prefix.data[index] != (char)(decodes ? byte : path.data[0]))
            return false;
        path = str_skip(path, decodes ? 3 : 1);
    }
    return path.length == 0 || path.data[0] == '/';
}

/* RFC 3986, section 3.3. */
static bool is_path_character(char byte)
{
    return isalnum((unsigned char)byte) || str_contains(STR("/-._~!$&'()*+,;=:@"), byte);
}

static struct str build_canonical_path(struct exchange *exchange, struct str prefix)
{
    struct buffer output = {};
    for (struct str rest = prefix; rest.length; rest = str_skip(rest, 1)) {
        if (is_path_character(rest.data[0]))
            buffer_append(&output, str_prefix(rest, 1));
        else
            escape_path(&output, str_prefix(rest, 1));
    }
    buffer_append(&output,
                  request_target_get_remainder(&exchange->request, prefix, &exchange->arena));
    struct str path = arena_copy(&exchange->arena, buffer_get_view(&output));
    exchange->arena.failed |= output.failed;
    buffer_free(&output);
    return exchange->arena.failed ? STR("/") : path;
}

/* The raw path without `removed_prefix`. If that is empty and the raw path reaches the route's
 * prefix only after normalization, as "//api/users" does, that part is replaced by the prefix
 * itself. */
static struct str get_backend_path(struct exchange *exchange, struct str removed_prefix)
{
    struct str prefix = exchange->route->config->prefix, raw_path = exchange->request.raw_path;
    if (removed_prefix.length == 0)
        return is_inside_prefix(raw_path, prefix) ? raw_path
                                                  : build_canonical_path(exchange, prefix);
    struct str path =
        request_target_get_remainder(&exchange->request, removed_prefix, &exchange->arena);
    return path.length ? path : STR("/");
}

/* The router stores decoded prefixes. A backend that does not decode still matches the bytes that a
 * URL can only contain as escapes, so those are decoded. */
static struct str build_lookup_key(char *output, struct str prefix, struct str path)
{
    struct percent_options options = {.should_keep_escape = is_path_character};
    struct str decoded = percent_decode(str_copy_to(output, prefix), path, options).text;
    return (struct str){output, prefix.length + decoded.length};
}

typedef bool route_predicate_fn(const struct route_config *reached,
                                const struct route_config *chosen);

static bool has_unenforced_rule(const struct route_config *reached,
                                const struct route_config *chosen)
{
    return reached != chosen && !route_rules_are_enforced(reached, chosen);
}

/* Without its prefix, /app/admin is the backend's /admin, which another route may protect. A rule
 * on "/" does not count: it would leave the stripping route nothing to serve. */
static bool protects_backend_path(const struct route_config *reached,
                                  const struct route_config *chosen)
{
    return reached->prefix.length && !reached->proxy.strip_prefix &&
           has_unenforced_rule(reached, chosen) && config_routes_share_backend(reached, chosen);
}

/* Whether `prefix` and `path` together reach a route that `is_forbidden`, with or without regard to
 * letter case. Where the chosen route and another differ only in case, the config shows that the
 * backend distinguishes them. */
static bool reaches_route(struct exchange *exchange, struct str prefix, struct str path,
                          route_predicate_fn *is_forbidden)
{
    static struct buffer path_buffer;
    char *output = buffer_reserve(&path_buffer, prefix.length + path.length);
    exchange->arena.failed |= !output;
    if (!output)
        return true;
    const struct route *chosen = exchange->route;
    struct str host = exchange->request.host, key = build_lookup_key(output, prefix, path);
    const struct route *exact = router_find(exchange->router, host, key);
    if (exact && is_forbidden(exact->config, chosen->config))
        return true;
    for (size_t index = 0; index < key.length; index++)
        output[index] = str_lower(output[index]);
    bool is_reached = false;
    for (auto link = router_find_folded(exchange->router, host, key); link; link = link->next) {
        if (link->route == chosen)
            return false;
        is_reached |= is_forbidden(link->route->config, chosen->config);
    }
    return is_reached;
}

static const char *check_variant(struct exchange *exchange, struct str literal_prefix,
                                 struct str path)
{
    const struct route_config *config = exchange->route->config;
    if (literal_prefix.length == 0 && !is_inside_prefix(path, config->prefix))
        return ESCAPES_PREFIX;
    if (router_has_access_rules(exchange->router) &&
        (reaches_route(exchange, literal_prefix, path, has_unenforced_rule) ||
         (strips_prefix(config) && reaches_route(exchange, STR(""), path, protects_backend_path))))
        return BYPASSES_RULE;
    return nullptr;
}

const char *path_check_variants(struct exchange *exchange)
{
    static struct path_variants variants;
    const struct route_config *config = exchange->route->config;
    if (config->prefix.length == 0 && !router_has_access_rules(exchange->router))
        return nullptr;
    struct str literal_prefix = get_literal_prefix(config);
    struct str path = get_backend_path(exchange, literal_prefix);
    if (!path_variants_may_differ(path))
        return check_variant(exchange, literal_prefix, path);
    const char *reason = nullptr;
    if (!path_variants_generate(&variants, path))
        reason = "the path has too many possible interpretations to check";
    else if (variants.traverses_root && literal_prefix.length)
        reason = ESCAPES_PREFIX;
    for (size_t index = 0; !reason && index < variants.count; index++)
        reason = check_variant(exchange, literal_prefix, variants.items[index].path);
    exchange->arena.failed |= variants.arena.failed;
    arena_free(&variants.arena);
    return reason;
}

void path_append_target(struct buffer *output, struct exchange *exchange)
{
    const struct route_config *config = exchange->route->config;
    buffer_append(
        output, get_backend_path(exchange, config->proxy.strip_prefix ? config->prefix : STR("")));
    if (exchange->request.query.data) {
        buffer_append(output, STR("?"));
        buffer_append(output, exchange->request.query);
    }
}
