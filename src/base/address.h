/* A peer's address, small enough to store for every idle connection. */
#pragma once

#include "base/str.h"

#include <netinet/in.h>
#include <sys/socket.h>

struct address {
    uint8_t bytes[16]; /* in network order; IPv4 uses the first four */
    uint16_t port;
    sa_family_t family; /* AF_INET, AF_INET6, AF_UNIX, or AF_UNSPEC for an unknown client */
};

static constexpr size_t ADDRESS_TEXT_SIZE = INET6_ADDRSTRLEN;

/* An IPv4 peer of a dual-stack socket is converted to IPv4. */
struct address address_from_socket(const struct sockaddr_storage *socket);

/* Parses an IP address with no port; IPv6 may be in brackets. A mapped address is converted to
 * IPv4. */
[[nodiscard]] bool address_parse(struct str text, struct address *address);

/* `bytes` holds the 4 or 16 bytes of an address of that family. */
struct address address_from_bytes(sa_family_t family, const void *bytes, uint16_t port);

/* The number of `bytes` in use. */
static inline size_t address_get_size(const struct address *address)
{
    return address->family == AF_INET ? 4 : address->family == AF_INET6 ? 16 : 0;
}

bool address_is_loopback(const struct address *address);

/* A proxy relayed the client without a usable address. A zeroed address is unknown. */
static inline bool address_is_unknown(const struct address *address)
{
    return address->family == AF_UNSPEC;
}

/* Ignores the ports. */
static inline bool address_is_same_host(const struct address *left, const struct address *right)
{
    return left->family == right->family &&
           memcmp(left->bytes, right->bytes, address_get_size(left)) == 0;
}

/* The text has no port, and is NUL-terminated. A Unix peer is "unix", and AF_UNSPEC is "unknown".
 */
struct str address_format(const struct address *address, char storage[ADDRESS_TEXT_SIZE]);
