/* The addresses that listeners bind. Parsing does no I/O, so no name is resolved. */
#include "config/values.h"

#include <arpa/inet.h>
#include <stdio.h>
#include <sys/un.h>

static bool parse_unix(const struct value *value, struct config_address *address,
                       struct error_message *error_message)
{
    struct value rest = *value;
    rest.text = str_trim(str_skip(value->text, strlen("unix:")));
    if (!rest.text.length)
        return error_message_set(error_message, "a path must follow 'unix:'");
    struct str path;
    if (!socket_type.parse(&rest, &path, error_message))
        return false;
    struct sockaddr_un *local = (void *)&address->socket;
    local->sun_family = AF_UNIX;
    str_copy_to(local->sun_path, path);
    address->length = offsetof(struct sockaddr_un, sun_path) + path.length + 1;
    address->text = arena_printf(value->arena, "unix:%s", path.data);
    return true;
}

static bool parse_systemd(const struct value *value, struct config_address *address,
                          struct error_message *error_message)
{
    struct str name = str_trim(str_skip(value->text, strlen("systemd:")));
    if (!name.length)
        return error_message_set(error_message,
                                 "a socket's FileDescriptorName must follow 'systemd:'");
    address->systemd = arena_copy(value->arena, name);
    address->text = arena_printf(value->arena, "systemd:%.*s", STR_PRINTED(name));
    return true;
}

static bool parse_ip(int family, struct str host, void *bytes)
{
    char text[INET6_ADDRSTRLEN];
    return snprintf(text, sizeof text, "%.*s", STR_PRINTED(host)) < (int)sizeof text &&
           inet_pton(family, text, bytes) == 1;
}

static bool parse_host(struct str host, uint16_t port, struct config_address *address)
{
    address->every_family = !host.length || str_equal(host, STR("*"));
    if (address->every_family)
        host = STR("[::]");
    else if (str_equal_nocase(host, STR("localhost")))
        host = STR("127.0.0.1");
    if (str_starts_with(host, STR("[")) && str_ends_with(host, STR("]"))) {
        struct sockaddr_in6 *ipv6 = (void *)&address->socket;
        *ipv6 = (struct sockaddr_in6){.sin6_family = AF_INET6, .sin6_port = htons(port)};
        address->length = sizeof *ipv6;
        return parse_ip(AF_INET6, (struct str){host.data + 1, host.length - 2}, &ipv6->sin6_addr);
    }
    struct sockaddr_in *ipv4 = (void *)&address->socket;
    *ipv4 = (struct sockaddr_in){.sin_family = AF_INET, .sin_port = htons(port)};
    address->length = sizeof *ipv4;
    return parse_ip(AF_INET, host, &ipv4->sin_addr);
}

static bool parse_address(const struct value *value, void *member,
                          struct error_message *error_message)
{
    struct config_address *address = member;
    struct str text = value->text;
    uint64_t port;
    if (str_equal_nocase(str_prefix(text, strlen("unix:")), STR("unix:")))
        return parse_unix(value, address, error_message);
    if (str_equal_nocase(str_prefix(text, strlen("systemd:")), STR("systemd:")))
        return parse_systemd(value, address, error_message);
    if (str_parse_number(text, &port))
        return error_message_set(error_message,
                                 "write 127.0.0.1:%.*s for this machine only, or :%.*s for all",
                                 STR_PRINTED(text), STR_PRINTED(text));
    const char *colon = memrchr(text.data, ':', text.length);
    struct str host = str_prefix(text, colon ? colon - text.data : 0);
    if (!colon || !str_parse_number(str_skip(text, host.length + 1), &port) ||
        !parse_host(host, port, address))
        return error_message_set(
            error_message,
            "'%.*s' is not an IP address and port such as 127.0.0.1:80, [::1]:80 "
            "or :80, nor unix:PATH",
            STR_PRINTED(text));
    if (port < 1 || port > UINT16_MAX)
        return error_message_set(
            error_message, "the port in '%.*s' is outside the range 1 to 65535", STR_PRINTED(text));
    address->text = arena_copy(value->arena, text);
    return true;
}

const struct value_type address_type = {
    .name = "address",
    .help = "`127.0.0.1:80`, `[::1]:80`, `:80` for every IPv4 and IPv6 address, `unix:PATH`, "
            "or `systemd:NAME` for the sockets that systemd passes under that name. "
            "`localhost` means `127.0.0.1`; no other name is resolved.",
    .parse = parse_address,
};
