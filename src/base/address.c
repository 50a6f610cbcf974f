#include "base/address.h"

#include <arpa/inet.h>

struct address address_from_bytes(sa_family_t family, const void *bytes, uint16_t port)
{
    static const uint8_t mapping[12] = {[10] = 0xff, 0xff};
    bool mapped = family == AF_INET6 && memcmp(bytes, mapping, sizeof mapping) == 0;
    struct address address = {.family = mapped ? AF_INET : family, .port = port};
    memcpy(address.bytes, (const char *)bytes + (mapped ? sizeof mapping : 0),
           address_get_size(&address));
    return address;
}

struct address address_from_socket(const struct sockaddr_storage *socket)
{
    const struct sockaddr_in *ipv4 = (const void *)socket;
    const struct sockaddr_in6 *ipv6 = (const void *)socket;
    if (socket->ss_family == AF_INET)
        return address_from_bytes(AF_INET, &ipv4->sin_addr, ntohs(ipv4->sin_port));
    if (socket->ss_family == AF_INET6)
        return address_from_bytes(AF_INET6, &ipv6->sin6_addr, ntohs(ipv6->sin6_port));
    return (struct address){.family = socket->ss_family};
}

bool address_parse(struct str text, struct address *address)
{
    sa_family_t family = str_contains(text, ':') ? AF_INET6 : AF_INET;
    if (family == AF_INET6 && str_starts_with(text, STR("[")) && str_ends_with(text, STR("]")))
        text = (struct str){text.data + 1, text.length - 2};
    char terminated[ADDRESS_TEXT_SIZE];
    struct in6_addr bytes;
    if (text.length >= sizeof terminated || str_contains(text, '\0'))
        return false;
    *str_copy_to(terminated, text) = '\0';
    if (inet_pton(family, terminated, &bytes) != 1)
        return false;
    *address = address_from_bytes(family, &bytes, 0);
    return true;
}

bool address_is_loopback(const struct address *address)
{
    if (address->family == AF_INET6)
        return memcmp(address->bytes, &in6addr_loopback, sizeof in6addr_loopback) == 0;
    return address->family == AF_INET && address->bytes[0] == IN_LOOPBACKNET;
}

/* inet_ntop uses sprintf, which would be half the cost of an access log line. */
static struct str format_ipv4(const uint8_t *bytes, char *storage)
{
    char *end = storage;
    for (const uint8_t *byte = bytes; byte < bytes + 4; byte++) {
        if (*byte >= 100)
            *end++ = (char)('0' + *byte / 100);
        if (*byte >= 10)
            *end++ = (char)('0' + *byte / 10 % 10);
        *end++ = (char)('0' + *byte % 10);
        *end++ = '.';
    }
    *--end = '\0';
    return (struct str){storage, end - storage};
}

struct str address_format(const struct address *address, char storage[ADDRESS_TEXT_SIZE])
{
    if (address->family == AF_UNIX)
        return STR("unix");
    if (address_is_unknown(address))
        return STR("unknown");
    if (address->family == AF_INET)
        return format_ipv4(address->bytes, storage);
    return str_from(inet_ntop(address->family, address->bytes, storage, ADDRESS_TEXT_SIZE));
}
