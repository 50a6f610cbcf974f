#include "upstream/proxy_headers.h"

#include "base/escape.h"
#include "upstream/path.h"

enum policy {
    POLICY_FORWARD,
    POLICY_HOP_BY_HOP,
    POLICY_REPLACE,      /* in a request, the proxy sets or removes it */
    POLICY_TRUSTED_ONLY, /* applications assume that a proxy set it */
    POLICY_DECREMENT,
};

static const struct {
    struct str name;
    enum policy policy;
} policies[] = {
#define HOP_BY_HOP(name, kind) {STR_INITIALIZER(name), POLICY_HOP_BY_HOP},
#include "base/hop_by_hop.def"
#undef HOP_BY_HOP
    {STR_INITIALIZER("expect"), POLICY_REPLACE},
    {STR_INITIALIZER("host"), POLICY_REPLACE},
    {STR_INITIALIZER("proxy"), POLICY_REPLACE}, /* CGI would make it HTTP_PROXY */
    {STR_INITIALIZER("x-forwarded-for"), POLICY_REPLACE},
    {STR_INITIALIZER("x-forwarded-host"), POLICY_REPLACE},
    {STR_INITIALIZER("x-forwarded-prefix"), POLICY_REPLACE},
    {STR_INITIALIZER("x-forwarded-proto"), POLICY_REPLACE},
    {STR_INITIALIZER("x-real-ip"), POLICY_REPLACE},
    {STR_INITIALIZER("x-request-id"), POLICY_REPLACE},
    {STR_INITIALIZER("x-original-url"), POLICY_REPLACE}, /* these two override the routed path */
    {STR_INITIALIZER("x-rewrite-url"), POLICY_REPLACE},
    {STR_INITIALIZER("forwarded"), POLICY_TRUSTED_ONLY},
    {STR_INITIALIZER("max-forwards"), POLICY_DECREMENT},
};

/* CGI, WSGI and Rack do not distinguish X_Real_IP from X-Real-IP. */
static inline bool is_same_name(struct str left, struct str right)
{
    if (left.length != right.length)
        return false;
    for (size_t index = 0; index < left.length; index++) {
        char left_byte = str_lower(left.data[index]), right_byte = str_lower(right.data[index]);
        if ((left_byte == '_' ? '-' : left_byte) != (right_byte == '_' ? '-' : right_byte))
            return false;
    }
    return true;
}

/* `options` is the message's Connection header, which lists further hop-by-hop headers. */
static enum policy find_policy(struct str name, struct str options)
{
    if (options.length >= name.length && str_list_has(options, name))
        return POLICY_HOP_BY_HOP;
#pragma GCC unroll 32
    for (size_t index = 0; index < COUNT_OF(policies); index++)
        if (name.length == policies[index].name.length && is_same_name(name, policies[index].name))
            return policies[index].policy;
    struct str family = STR("x-forwarded-");
    return is_same_name(str_prefix(name, family.length), family) ? POLICY_TRUSTED_ONLY
                                                                 : POLICY_FORWARD;
}

/* NTLM and Kerberos authenticate the connection, so it must not be pooled for other clients. */
static bool has_connection_authentication(const struct request *request)
{
    struct str credentials = request_get_header(request, HEADER_AUTHORIZATION);
    struct str scheme = str_cut(&credentials, ' ');
    return str_equal_nocase(scheme, STR("NTLM")) || str_equal_nocase(scheme, STR("Negotiate"));
}

/* No other upgrade is forwarded: an h2c tunnel would let requests bypass the routes. */
static bool is_websocket_request(const struct request *request)
{
    return str_list_has(request_get_header(request, HEADER_UPGRADE), STR("websocket")) &&
           str_list_has(request_get_header(request, HEADER_CONNECTION), STR("upgrade")) &&
           request->method == METHOD_GET && request->version == 11 && request->body_length == 0;
}

/* RFC 9110, section 7.6.2. False if this Max-Forwards sets no limit on this request. */
static bool parse_max_forwards(const struct request *request, struct str value, uint64_t *hop_count)
{
    return (request->method == METHOD_OPTIONS || str_equal(request->method_name, STR("TRACE"))) &&
           str_parse_number(value, hop_count);
}

bool proxy_headers_is_last_hop(const struct request *request)
{
    uint64_t hop_count;
    return request->method & (METHOD_OPTIONS | METHOD_OTHER) &&
           parse_max_forwards(request, headers_find(&request->headers.all, STR("Max-Forwards")),
                              &hop_count) &&
           hop_count == 0;
}

static enum upstream_mode choose_mode(const struct exchange *exchange)
{
    const struct request *request = &exchange->request;
    if (is_websocket_request(request))
        return UPSTREAM_MODE_WEBSOCKET;
    /* A backend that expects no body may read one as the next request. */
    bool has_unexpected_body = request->body_length && request->method & (METHOD_GET | METHOD_HEAD);
    bool is_private = exchange->route->config->upstream.send_proxy_protocol ||
                      has_connection_authentication(request);
    return has_unexpected_body || is_private ? UPSTREAM_MODE_CLOSE : UPSTREAM_MODE_KEEP_ALIVE;
}

static bool has_name(const struct config_headers *headers, struct str name)
{
    for (size_t index = 0; index < headers->count; index++)
        if (is_same_name(headers->items[index].name, name))
            return true;
    return false;
}

static bool has_proxy_header(const struct exchange *exchange, struct str name)
{
    return has_name(&exchange->route->config->proxy.headers, name);
}

static void append_header(struct buffer *output, struct str name, struct str value)
{
    struct header *header = (struct header *)buffer_reserve(output, sizeof *header);
    if (!header)
        return;
    *header = (struct header){name, value};
    output->length += sizeof *header;
}

/* Skips a header that is absent, or that a `proxy_header` overrides. */
static void add_header(struct buffer *output, const struct exchange *exchange, struct str name,
                       struct str value)
{
    if (value.data && !has_proxy_header(exchange, name))
        append_header(output, name, value);
}

static bool is_listed(struct str names, struct str name)
{
    for (struct str item; str_list_next(&names, &item);)
        if (is_same_name(name, item))
            return true;
    return false;
}

/* Only HTTP/2 can have both a length and trailers. */
static bool should_send_chunked(const struct request *request)
{
    return request->body_length == LENGTH_UNKNOWN ||
           (request->version == 20 && request->body_length > 0 &&
            headers_find(&request->headers.all, STR("Trailer")).data);
}

/* RFC 9110, section 6.5.1. Some recipients merge trailers into the headers, so a trailer must not
 * bypass the rules for a header, or change how the message is authorized or interpreted. */
#define HEADER_ONLY_NAMES "Cache-Control, Content-Encoding, Content-Range, Content-Type, Pragma, "

static bool is_allowed_request_trailer(const struct exchange *exchange, struct str name,
                                       struct str options)
{
    struct str header_only =
        STR(HEADER_ONLY_NAMES "Authorization, Cookie, If-Match, If-Modified-Since, "
                              "If-None-Match, If-Range, If-Unmodified-Since, Range");
    return !is_listed(header_only, name) && find_policy(name, options) == POLICY_FORWARD &&
           !has_proxy_header(exchange, name);
}

/* A route's `header` lines are applied only to the final headers, so the backend's values for those
 * names must not reach the client in an interim response or a trailer. */
static bool is_allowed_interim_header(const struct exchange *exchange, struct str name,
                                      struct str options)
{
    return find_policy(name, options) != POLICY_HOP_BY_HOP &&
           !has_name(&exchange->route->config->header, name);
}

static bool is_allowed_response_trailer(const struct exchange *exchange, struct str name,
                                        struct str options)
{
    struct str header_only =
        STR(HEADER_ONLY_NAMES "Age, Content-Disposition, Content-Security-Policy, Date, "
                              "Expires, Location, Retry-After, Set-Cookie, Vary, WWW-Authenticate");
    return !is_listed(header_only, name) && is_allowed_interim_header(exchange, name, options);
}

/* Only the backend knows which digests it verifies, so this matches vendors' names too. */
static bool is_digest_name(struct str name)
{
    struct str keywords = STR("digest, checksum, hash, md5, sha, crc, adler");
    for (struct str keyword; str_list_next(&keywords, &keyword);)
        for (struct str rest = name; rest.length; rest = str_skip(rest, 1))
            if (str_equal_nocase(str_prefix(rest, keyword.length), keyword))
                return true;
    return false;
}

bool proxy_headers_filter_request_trailers(struct exchange *exchange)
{
    struct headers *trailers = &exchange->request.trailers;
    bool is_chunked = trailers->count && should_send_chunked(&exchange->request);
    struct str options = request_get_header(&exchange->request, HEADER_CONNECTION);
    uint32_t count = 0;
    for (size_t index = 0; index < trailers->count; index++) {
        struct header trailer = trailers->items[index];
        if (is_chunked && is_allowed_request_trailer(exchange, trailer.name, options))
            trailers->items[count++] = trailer;
        else if (is_digest_name(trailer.name))
            return false;
    }
    trailers->count = count;
    return true;
}

/* The value of the Trailer header in `headers`, with only the allowed names; absent if none is. */
static struct str filter_trailer_names(struct exchange *exchange,
                                       const struct indexed_headers *headers,
                                       bool (*is_allowed)(const struct exchange *, struct str name,
                                                          struct str options))
{
    struct str names = headers_join(&headers->all, &exchange->arena, STR("Trailer"), STR(","));
    char *start = names.length ? arena_allocate(&exchange->arena, 2 * names.length) : nullptr;
    char *end = start;
    for (struct str name; start && str_list_next(&names, &name);)
        if (is_allowed(exchange, name, headers_get(headers, HEADER_CONNECTION)))
            end = str_copy_to(str_copy_to(end, end == start ? STR("") : STR(", ")), name);
    return end == start ? (struct str){} : (struct str){start, end - start};
}

static struct str decrement_max_forwards(struct exchange *exchange, struct str value)
{
    char digits[STR_NUMBER_SIZE];
    uint64_t hop_count;
    if (!parse_max_forwards(&exchange->request, value, &hop_count) || hop_count == 0)
        return value;
    return arena_copy(&exchange->arena, str_format_number(digits, hop_count - 1));
}

static void add_client_headers(struct buffer *output, struct exchange *exchange)
{
    struct request *request = &exchange->request;
    struct headers *headers = &request->headers.all;
    struct str options = request_get_header(request, HEADER_CONNECTION);
    headers_merge_cookies(headers, &exchange->arena);
    for (size_t index = 0; index < headers->count; index++) {
        const struct header *header = &headers->items[index];
        enum policy policy = find_policy(header->name, options);
        if (policy == POLICY_FORWARD || (policy == POLICY_TRUSTED_ONLY && request->from_proxy &&
                                         !str_contains(header->name, '_')))
            add_header(output, exchange, header->name, header->value);
        else if (policy == POLICY_DECREMENT)
            add_header(output, exchange, header->name,
                       decrement_max_forwards(exchange, header->value));
    }
}

/* The value of header `name` if the peer is a trusted proxy, or absent. */
static struct str find_trusted_header(struct exchange *exchange, struct str name)
{
    const struct request *request = &exchange->request;
    if (!request->from_proxy)
        return (struct str){};
    return headers_join(&request->headers.all, &exchange->arena, name, STR(", "));
}

static void add_trusted_header(struct buffer *output, struct exchange *exchange, struct str name,
                               struct str default_value)
{
    struct str value = find_trusted_header(exchange, name);
    add_header(output, exchange, name, value.length ? value : default_value);
}

static struct str format_forwarded_for(struct exchange *exchange, struct str client)
{
    char text_buffer[ADDRESS_TEXT_SIZE];
    struct str peer = address_format(&exchange->request.peer, text_buffer);
    struct str previous_hops = find_trusted_header(exchange, STR("X-Forwarded-For"));
    if (previous_hops.length == 0 && str_equal(peer, client))
        return client;
    struct str parts[] = {previous_hops.length ? previous_hops : client, STR(", "), peer};
    bool peer_has_address = exchange->request.peer.family != AF_UNIX;
    return arena_join(&exchange->arena, parts, peer_has_address ? COUNT_OF(parts) : 1);
}

static void add_forwarding_headers(struct buffer *output, struct exchange *exchange)
{
    const struct request *request = &exchange->request;
    const struct route_config *config = exchange->route->config;
    static char client_text[ADDRESS_TEXT_SIZE]; /* `output` refers to it */
    struct str client = address_format(&request->client, client_text);
    struct str proto = request->secure ? STR("https") : STR("http");
    add_header(output, exchange, STR("X-Forwarded-For"),
               request->from_proxy ? format_forwarded_for(exchange, client) : client);
    add_header(output, exchange, STR("X-Real-IP"), client);
    add_trusted_header(output, exchange, STR("X-Forwarded-Proto"),
                       request->forwarded_proto.length ? request->forwarded_proto : proto);
    add_trusted_header(output, exchange, STR("X-Forwarded-Host"),
                       request->forwarded_host.length ? request->forwarded_host
                                                      : request->authority);
    struct str prefix = find_trusted_header(exchange, STR("X-Forwarded-Prefix"));
    if (config->proxy.strip_prefix && config->prefix.length) {
        struct buffer joined = {};
        buffer_append(&joined, prefix);
        escape_path(&joined, config->prefix);
        prefix = arena_copy(&exchange->arena, buffer_get_view(&joined));
        output->failed |= joined.failed;
        buffer_free(&joined);
    }
    add_header(output, exchange, STR("X-Forwarded-Prefix"), prefix);
    add_header(output, exchange, STR("X-Request-Id"), exchange_get_id(exchange));
}

/* RFC 9112, section 3.2: there is exactly one, whatever `proxy_header` repeats or removes. */
static struct str choose_host(const struct exchange *exchange, const struct config_backend *backend)
{
    const struct config_headers *headers = &exchange->route->config->proxy.headers;
    struct str host = exchange->request.authority;
    for (size_t index = 0; index < headers->count; index++)
        if (is_same_name(headers->items[index].name, STR("Host")))
            host = headers->items[index].value;
    return host.length ? host : backend->authority;
}

bool proxy_headers_build_request(struct exchange *exchange, const struct config_backend *backend,
                                 struct upstream_message *message)
{
    static struct buffer target, output; /* `output` is an array of struct header */
    const struct request *request = &exchange->request;
    const struct config_headers *configured = &exchange->route->config->proxy.headers;
    target.length = output.length = 0;
    target.failed = output.failed = false;
    path_append_target(&target, exchange);
    add_client_headers(&output, exchange);
    add_forwarding_headers(&output, exchange);
    for (size_t index = 0; index < configured->count; index++) {
        const struct config_header *header = &configured->items[index];
        if (header->value.length && !is_same_name(header->name, STR("Host")))
            append_header(&output, header->name, header->value);
    }
    bool is_chunked = should_send_chunked(request);
    if (is_chunked)
        add_header(&output, exchange, STR("Trailer"),
                   filter_trailer_names(exchange, &request->headers, is_allowed_request_trailer));
    *message = (struct upstream_message){
        .method = request->method_name,
        .target = buffer_get_view(&target),
        .authority = choose_host(exchange, backend),
        .headers = (const struct header *)output.data,
        .header_count = output.length / sizeof(struct header),
        .body_length = is_chunked ? LENGTH_UNKNOWN : request->body_length,
        .declares_zero_length = request->method & (METHOD_POST | METHOD_PUT) ||
                                request_get_header(request, HEADER_CONTENT_LENGTH).data,
        .mode = choose_mode(exchange),
    };
    return !target.failed && !output.failed && !exchange->arena.failed;
}

bool proxy_headers_changes_route(const struct exchange *exchange,
                                 const struct config_backend *backend)
{
    const struct route_config *config = exchange->route->config;
    return (config->proxy.strip_prefix && config->prefix.length) ||
           !str_equal(choose_host(exchange, backend), exchange->request.authority);
}

/* A 426 must have an Upgrade header (RFC 9110, section 15.5.22), which only HTTP/1.1 allows. */
static void add_upgrade_offer(struct exchange *exchange, const struct upstream_response *response)
{
    if (exchange->request.version != 11 ||
        !str_list_has(headers_get(response->headers, HEADER_UPGRADE), STR("websocket")))
        return;
    exchange_add_header(exchange, STR("Upgrade"), STR("websocket"));
    exchange_add_header(exchange, STR("Connection"), STR("Upgrade"));
}

void proxy_headers_add_response(struct exchange *exchange, const struct upstream_response *response)
{
    const struct headers *headers = &response->headers->all;
    struct str options = headers_get(response->headers, HEADER_CONNECTION);
    for (size_t index = 0; index < headers->count; index++)
        if (find_policy(headers->items[index].name, options) != POLICY_HOP_BY_HOP)
            exchange_add_header(exchange, headers->items[index].name, headers->items[index].value);
    if (response->status == 426)
        add_upgrade_offer(exchange, response);
    if (response->body_length != LENGTH_UNKNOWN || response->status == 205 ||
        exchange->request.version == 10)
        return;
    struct str names =
        filter_trailer_names(exchange, response->headers, is_allowed_response_trailer);
    if (names.data)
        exchange_add_header(exchange, STR("Trailer"), names);
}

void proxy_headers_send_interim(struct exchange *exchange, const struct upstream_response *response)
{
    const struct headers *headers = &response->headers->all;
    struct str options = headers_get(response->headers, HEADER_CONNECTION);
    if (options.length > PROXY_CONNECTION_HEADER_LIMIT)
        return;
    struct headers allowed = {};
    for (size_t index = 0; index < headers->count; index++)
        if (is_allowed_interim_header(exchange, headers->items[index].name, options))
            headers_add(&allowed, &exchange->arena, headers->items[index].name,
                        headers->items[index].value);
    exchange_send_interim(exchange, response->status, allowed);
}

void proxy_headers_add_trailers(struct exchange *exchange, const struct headers *trailers,
                                struct str options)
{
    for (size_t index = 0; index < trailers->count; index++)
        if (is_allowed_response_trailer(exchange, trailers->items[index].name, options))
            exchange_add_trailer(exchange, trailers->items[index].name,
                                 trailers->items[index].value);
}
