#include "filters/route_headers.h"

#include "filters/cache_policy.h"

#define SECURITY_POLICY STR("Content-Security-Policy")

/* A long lifetime that is configured for a page must not apply to its 404. */
static bool should_apply(const struct config_header *header, const struct response *response,
                         int status)
{
    if (status >= 400)
        return !cache_policy_is_omitted_from_errors(header);
    return !response->overrides_cache_control ||
           !str_equal_nocase(header->name, STR("Cache-Control"));
}

/* Each Set-Cookie header is a separate cookie, and a backend's may be a session cookie. */
static bool should_replace(const struct config_header *header)
{
    return header->value.length == 0 || !str_equal_nocase(header->name, STR("Set-Cookie"));
}

static void apply_route_headers(struct exchange *exchange, int status)
{
    const struct config_headers *headers = &exchange->route->config->header;
    struct response *response = &exchange->response;
    for (size_t index = 0; index < headers->count; index++)
        if (should_apply(&headers->items[index], response, status) &&
            should_replace(&headers->items[index]))
            headers_remove(&response->headers, headers->items[index].name);
    for (size_t index = 0; index < headers->count; index++) {
        const struct config_header *header = &headers->items[index];
        if (!should_apply(header, response, status))
            continue;
        uint32_t count = response->headers.count;
        exchange_add_header(exchange, header->name, header->value);
        if (header->value.length == 0) /* it only suppresses Date or Server */
            response->headers.count = count;
    }
}

/* `policies` is a comma-separated list, in which each policy is enforced. */
static bool has_sandbox_directive(struct str policies)
{
    for (struct str policy; str_list_next(&policies, &policy);) {
        while (policy.length) {
            struct str directive = str_trim(str_cut(&policy, ';'));
            struct str name = str_cut(&directive, ' ');
            if (str_equal_nocase(str_cut(&name, '\t'), STR("sandbox")))
                return true;
        }
    }
    return false;
}

/* A `header` line replaces a store's sandbox only with a sandbox directive of its own. */
static void restore_sandbox(struct exchange *exchange, struct str store_policy)
{
    struct headers *headers = &exchange->response.headers;
    struct str policy = headers_join(headers, &exchange->arena, SECURITY_POLICY, STR(", "));
    if (has_sandbox_directive(policy))
        return;
    struct str parts[] = {policy, policy.length ? STR("; ") : STR(""), store_policy};
    headers_remove(headers, SECURITY_POLICY);
    exchange_add_header(exchange, SECURITY_POLICY,
                        arena_join(&exchange->arena, parts, COUNT_OF(parts)));
}

static enum stage_result on_headers(struct output_stage *stage)
{
    struct exchange *exchange = stage->exchange;
    struct str store_policy = exchange->route->config->store.directory.data
                                  ? headers_find(&exchange->response.headers, SECURITY_POLICY)
                                  : (struct str){};
    apply_route_headers(exchange, exchange->response.status);
    if (store_policy.data)
        restore_sandbox(exchange, store_policy);
    return STAGE_DONE;
}

static bool is_enabled(const struct route *route)
{
    return route->config->header.count != 0;
}

const struct output_stage_kind route_headers_stage = {.is_enabled = is_enabled,
                                                      .on_headers = on_headers};
