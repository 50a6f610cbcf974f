/* The changes that a proxy may make to a request. */
#include "client_session.h"

#define PROXY_HEADERS                                                                              \
    "Connection, Content-Length, Host, Transfer-Encoding, Upgrade, X-Forwarded-For, X-Real-IP, "   \
    "X-Forwarded-Host, X-Forwarded-Prefix, X-Forwarded-Proto, X-Request-Id, Trailer"
#define DROPPED_HEADERS                                                                            \
    "Expect, HTTP2-Settings, Keep-Alive, Proxy, Proxy-Authenticate, Proxy-Authorization, TE, "     \
    "Proxy-Connection, X-Original-URL, X-Rewrite-URL"

/* Such a header is forwarded only from a trusted proxy, or if it aliases none of PROXY_HEADERS. */
static bool is_conditionally_forwarded(struct str name)
{
    return str_equal_nocase(str_prefix(name, 12), STR("X-Forwarded-")) ||
           str_equal_nocase(name, STR("Forwarded")) || str_contains(name, '_');
}

/* RFC 9110, section 7.6.2. */
static struct str get_value_after_hops(const struct message *message, struct header header,
                                       uint64_t hop_count)
{
    uint64_t remaining;
    bool uses_max_forwards =
        str_equal(message->method, STR("OPTIONS")) || str_equal(message->method, STR("TRACE"));
    if (!uses_max_forwards || !str_equal_nocase(header.name, STR("Max-Forwards")) ||
        !str_parse_number(header.value, &remaining))
        return header.value;
    return arena_printf(&fuzz_arena, "%ju", (uintmax_t)(remaining - MIN(remaining, hop_count)));
}

static struct str format_end_to_end_headers(const struct message *message, struct str dropped,
                                            uint64_t hop_count)
{
    struct buffer text = {};
    for (size_t index = 0; index < message->headers.count; index++) {
        struct header header = message->headers.items[index];
        header.value = get_value_after_hops(message, header, hop_count);
        if (!str_list_has(STR(PROXY_HEADERS ", Cookie"), header.name) &&
            !is_conditionally_forwarded(header.name) && !str_list_has(dropped, header.name))
            buffer_printf(&text, "%.*s: %.*s\n", STR_PRINTED(header.name),
                          STR_PRINTED(header.value));
    }
    struct str cookie = headers_join(&message->headers, &fuzz_arena, STR("Cookie"), STR("; "));
    if (!str_list_has(dropped, STR("Cookie")))
        buffer_append(&text, str_trim(cookie));
    return fuzz_move_to_arena(&text);
}

/* Whether `forwarded` is "/app" and the raw remainder of `sent`, which spells that prefix
 * differently. */
static bool has_canonical_prefix(struct str sent, struct str forwarded)
{
    return str_starts_with(forwarded, STR("/app")) &&
           str_ends_with(sent, str_skip(forwarded, strlen("/app"))) &&
           str_equal(message_resolve_path(sent), message_resolve_path(forwarded));
}

/* Only the scheme and authority of the absolute form, and a stripped prefix, may be missing. */
static bool has_same_target(const struct message *sent, const struct message *forwarded)
{
    struct str path = message_resolve_path(sent->target);
    if (!path.data || !str_starts_with(forwarded->target, STR("/")))
        return false;
    if (has_canonical_prefix(sent->target, forwarded->target))
        return true;
    bool is_stripped = str_starts_with(path, STR("/strip"));
    if (!is_stripped && str_starts_with(sent->target, STR("/")))
        return str_equal(sent->target, forwarded->target);
    if (is_stripped)
        path = str_equal(path, STR("/strip")) ? STR("/") : str_skip(path, strlen("/strip"));
    struct str query = sent->target, forwarded_query = forwarded->target;
    str_cut(&query, '?');
    str_cut(&forwarded_query, '?');
    return str_ends_with(sent->target, str_skip(forwarded->target, 1)) &&
           str_equal(path, message_resolve_path(forwarded->target)) &&
           str_equal(query, forwarded_query);
}

bool forwarding_is_equivalent(const struct message *sent, const struct message *forwarded)
{
    if (sent->state != MESSAGE_COMPLETE || !str_equal(sent->method, forwarded->method) ||
        !str_equal(sent->body, forwarded->body) || !has_same_target(sent, forwarded))
        return false;
    struct str options = headers_join(&sent->headers, &fuzz_arena, STR("Connection"), STR(","));
    struct str dropped = arena_printf(&fuzz_arena, DROPPED_HEADERS ", %.*s", STR_PRINTED(options));
    return str_equal(format_end_to_end_headers(sent, dropped, 1),
                     format_end_to_end_headers(forwarded, STR(""), 0));
}
