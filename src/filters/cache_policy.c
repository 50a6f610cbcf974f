#include "filters/cache_policy.h"

#define CACHE_CONTROL STR("Cache-Control")

/* A CDN or reverse proxy obeys such a header in preference to Cache-Control. Vendors add prefixes,
 * as in Cloudflare-CDN-Cache-Control and X-LiteSpeed-Cache-Control. */
static bool is_targeted_header(struct str name)
{
    static const struct str suffixes[] = {
        STR_INITIALIZER("-Cache-Control"), STR_INITIALIZER("Surrogate-Control"),
        STR_INITIALIZER("Edge-Control"),   STR_INITIALIZER("-Accel-Expires"),
        STR_INITIALIZER("Cache-Expires"),  STR_INITIALIZER("Cache-Maxage"),
        STR_INITIALIZER("Cache-Max-Age"),  STR_INITIALIZER("Cache-TTL"),
        STR_INITIALIZER("-Proxy-TTL"),     STR_INITIALIZER("-Varnish-TTL"),
        STR_INITIALIZER("X-TTL"),
    };
    for (size_t index = 0; index < COUNT_OF(suffixes); index++)
        if (name.length >= suffixes[index].length &&
            str_equal_nocase(str_skip(name, name.length - suffixes[index].length), suffixes[index]))
            return true;
    return false;
}

/* Only these values are safe in every syntax: given any Surrogate-Control without no-store, Varnish
 * ignores `Cache-Control: private`. */
static bool is_storable_by_cdn(struct str name, struct str value)
{
    return is_targeted_header(name) && !str_equal(value, STR("no-store")) &&
           !str_equal(value, STR("0"));
}

/* Like str_list_next, except that a comma in a quoted argument ends no directive. */
static bool read_directive(struct str *list, struct str *directive)
{
    if (!str_list_next(list, directive))
        return false;
    bool is_quoted = false;
    struct str item = *directive;
    do {
        for (size_t index = 0; index < item.length; index++)
            is_quoted ^= item.data[index] == '"';
        directive->length = item.data + item.length - directive->data;
    } while (is_quoted && str_list_next(list, &item));
    return true;
}

static struct str get_directive_name(struct str directive)
{
    return str_trim(str_cut(&directive, '='));
}

static struct str append_directive(struct arena *arena, struct str policy, struct str directive)
{
    if (!policy.length)
        return directive;
    return arena_join(arena, (struct str[]){policy, STR(", "), directive}, 3);
}

/* Appends to `policy` the directives of `source` that are in `selection` and not yet in it. */
static struct str merge_directives(struct arena *arena, struct str policy, struct str source,
                                   struct str selection)
{
    for (struct str directive; read_directive(&source, &directive);)
        if (str_list_has(selection, directive) && !str_list_has(policy, directive))
            policy = append_directive(arena, policy, directive);
    return policy;
}

static struct str get_policy(struct exchange *exchange)
{
    return headers_join(&exchange->response.headers, &exchange->arena, CACHE_CONTROL, STR(", "));
}

static void set_policy(struct exchange *exchange, struct str policy)
{
    headers_remove(&exchange->response.headers, CACHE_CONTROL);
    exchange_add_header(exchange, CACHE_CONTROL, policy);
}

bool cache_policy_is_omitted_from_errors(const struct config_header *header)
{
    if (str_equal_nocase(header->name, CACHE_CONTROL))
        return true;
    return header->value.length && (str_equal_nocase(header->name, STR("Expires")) ||
                                    is_storable_by_cdn(header->name, header->value));
}

static struct str collect_route_restrictions(struct exchange *exchange)
{
    struct str policy = {};
    const struct config_headers *headers = &exchange->route->config->header;
    for (size_t index = 0; index < headers->count; index++)
        if (str_equal_nocase(headers->items[index].name, CACHE_CONTROL))
            policy = merge_directives(&exchange->arena, policy, headers->items[index].value,
                                      STR("no-store, no-cache, private, max-age=0, s-maxage=0, "
                                          "must-revalidate, proxy-revalidate, no-transform"));
    return policy;
}

/* RFC 9111, section 4.2.2. */
static bool is_heuristically_cacheable(struct str policy)
{
    for (struct str directive; read_directive(&policy, &directive);)
        if (str_list_has(STR("no-store, no-cache"), directive) ||
            str_list_has(STR("max-age, s-maxage"), get_directive_name(directive)))
            return false;
    return true;
}

static enum stage_result restrict_error(struct output_stage *stage)
{
    struct exchange *exchange = stage->exchange;
    struct str policy = get_policy(exchange);
    struct str restrictions = exchange->route ? collect_route_restrictions(exchange) : STR("");
    if (exchange->response.is_forwarded && !restrictions.length)
        return STAGE_DONE;
    if (restrictions.length)
        policy = merge_directives(&exchange->arena, restrictions, policy, STR("no-store, private"));
    if (!exchange->response.is_forwarded && is_heuristically_cacheable(policy) &&
        !headers_find(&exchange->response.headers, STR("Expires")).data)
        policy = append_directive(&exchange->arena, policy, STR("no-cache"));
    if (policy.length)
        set_policy(exchange, policy);
    return STAGE_DONE;
}

const struct output_stage_kind error_cache_policy_stage = {.applies_to_errors = true,
                                                           .on_headers = restrict_error};

/* RFC 9111, section 5.2.2. A `private` that names headers leaves the rest to be shared. */
static enum stage_result mark_private(struct output_stage *stage)
{
    struct exchange *exchange = stage->exchange;
    struct str policy = STR("private");
    for (struct str original = get_policy(exchange), directive;
         read_directive(&original, &directive);)
        if (!str_list_has(STR("public, private, s-maxage"), get_directive_name(directive)))
            policy = append_directive(&exchange->arena, policy, directive);
    set_policy(exchange, policy);
    struct headers *headers = &exchange->response.headers;
    uint32_t retained_count = 0;
    for (uint32_t index = 0; index < headers->count; index++)
        if (!is_storable_by_cdn(headers->items[index].name, headers->items[index].value))
            headers->items[retained_count++] = headers->items[index];
    headers->count = retained_count;
    return STAGE_DONE;
}

static bool is_private(const struct route *route)
{
    return config_route_is_private(route->config);
}

const struct output_stage_kind private_cache_policy_stage = {.is_enabled = is_private,
                                                             .on_headers = mark_private};
