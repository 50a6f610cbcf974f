/* The backend lists of `proxy` and `relay`. Workers resolve the host names. */
#include "config/values.h"

#include <sys/un.h>

#define EXAMPLES "127.0.0.1:3000, app.internal:3000, [::1]:3000 or unix:PATH"

static bool consume_prefix(struct str *text, struct str prefix)
{
    bool found = str_equal_nocase(str_prefix(*text, prefix.length), prefix);
    *text = str_skip(*text, found ? prefix.length : 0);
    return found;
}

/* A server that is bound to a wildcard address accepts on every loopback address. */
static struct str make_key(struct arena *arena, const struct config_backend *backend)
{
    if (backend->address.socket.ss_family == AF_UNIX)
        return arena_printf(arena, "unix:%s",
                            ((const struct sockaddr_un *)&backend->address.socket)->sun_path);
    char text[ADDRESS_TEXT_SIZE];
    struct str host = backend->host;
    if (backend->address.length) {
        struct address address = address_from_socket(&backend->address.socket);
        host = address_format(&address, text);
        if (address_is_loopback(&address) || str_list_has(STR("0.0.0.0, ::"), host))
            host = STR("localhost");
    }
    host.length -= str_ends_with(host, STR("."));
    struct str key = arena_printf(arena, "%.*s %u", STR_PRINTED(host), backend->port);
    for (size_t index = 0; index < key.length; index++)
        ((char *)key.data)[index] = str_lower(key.data[index]);
    return key;
}

static bool append_backend(const struct value *value, struct config_backends *backends,
                           struct config_backend backend, struct str address,
                           struct error_message *error_message)
{
    struct value literal = *value;
    literal.text = address;
    if (address.data && !address_type.parse(&literal, &backend.address, error_message))
        return false;
    backend.key = make_key(value->arena, &backend);
    backends->items =
        value_grow_array(value->arena, backends->items, backends->count, sizeof backend);
    if (backends->items)
        backends->items[backends->count++] = backend;
    return !value->arena->failed;
}

/* An application that listens on `localhost` may bind either address, regardless of /etc/hosts. */
static bool append_host(const struct value *value, struct config_backends *backends,
                        struct config_backend backend, struct error_message *error_message)
{
    struct arena *arena = value->arena;
    struct str host = backend.host;
    if (str_equal_nocase(host, STR("localhost")))
        return append_backend(value, backends, backend,
                              arena_printf(arena, "127.0.0.1:%u", backend.port), error_message) &&
               append_backend(value, backends, backend,
                              arena_printf(arena, "[::1]:%u", backend.port), error_message);
    bool is_bracketed = str_starts_with(host, STR("[")) && str_ends_with(host, STR("]"));
    if (is_bracketed)
        backend.host = arena_copy(arena, (struct str){host.data + 1, host.length - 2});
    if (is_bracketed || strspn(host.data, "0123456789.") == host.length)
        return append_backend(value, backends, backend,
                              arena_printf(arena, "%s:%u", host.data, backend.port), error_message);
    if (!value_has_only(host, "-._"))
        return error_message_set(error_message, "'%s' is not a backend such as " EXAMPLES,
                                 backend.text.data);
    return append_backend(value, backends, backend, (struct str){}, error_message);
}

static bool parse_backend(const struct value *value, struct config_backends *backends,
                          struct str text, struct error_message *error_message)
{
    struct config_backend backend = {.text = arena_copy(value->arena, text)};
    struct str rest = text;
    if (consume_prefix(&rest, STR("unix:"))) {
        backend.host = backend.authority = STR("localhost");
        return append_backend(value, backends, backend, text, error_message);
    }
    backend.uses_tls = consume_prefix(&rest, STR("https://"));
    backend.is_url = backend.uses_tls || consume_prefix(&rest, STR("http://"));
    struct str authority = str_cut(&rest, '/'), host = authority;
    uint64_t port = backend.uses_tls ? 443 : backend.is_url ? 80 : 0;
    const char *colon = memrchr(authority.data, ':', authority.length);
    if (colon && !str_ends_with(authority, STR("]"))) {
        host = str_prefix(authority, colon - authority.data);
        if (!str_parse_number(str_skip(authority, host.length + 1), &port))
            port = 0;
    }
    if (host.length == 0 || port == 0 || port > UINT16_MAX)
        return error_message_set(error_message,
                                 "'%.*s' is not a host and a port from 1 to 65535, as in " EXAMPLES,
                                 STR_PRINTED(text));
    if (rest.length)
        return error_message_set(error_message,
                                 "'%.*s' has a path, but a backend gets the request's own; "
                                 "'strip_prefix = on' removes the route's prefix from that",
                                 STR_PRINTED(text));
    backend.authority = arena_copy(value->arena, authority);
    backend.host = arena_copy(value->arena, host);
    backend.port = port;
    return !value->arena->failed && append_host(value, backends, backend, error_message);
}

static bool parse_backends(const struct value *value, void *member,
                           struct error_message *error_message)
{
    struct config_backends backends = {};
    for (struct str rest = value->text, item; str_list_next(&rest, &item);) {
        if (!value->is_quoted && (str_contains(item, ' ') || str_contains(item, '\t')))
            return error_message_set(error_message, "put commas between the backends in '%.*s'",
                                     STR_PRINTED(item));
        if (!parse_backend(value, &backends, item, error_message))
            return false;
    }
    *(struct config_backends *)member = backends;
    return backends.count > 0 || error_message_set(error_message, "the list has no backends in it");
}

const struct value_type backends_type = {
    .name = "backends",
    .help = "One or more of `127.0.0.1:3000`, `[::1]:3000`, `app.internal:3000` and `unix:PATH`, "
            "with commas between them. For `proxy`, also `http://HOST[:PORT]` and "
            "`https://HOST[:PORT]`. `localhost` means both `127.0.0.1` and `[::1]`.",
    .parse = parse_backends,
};
