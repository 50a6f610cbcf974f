/* HAProxy's PROXY protocol, versions 1 and 2: a header at the start of a connection, in which a
 * load balancer sends the client's address. */
#pragma once

#include "base/address.h"
#include "config/config.h"

static constexpr size_t PROXY_PROTOCOL_SIZE = 108; /* the longest line of version 1, and a NUL */

enum proxy_protocol_result {
    PROXY_PROTOCOL_MORE,
    PROXY_PROTOCOL_DONE,
    PROXY_PROTOCOL_INVALID,
};

/* Consumes a complete header from `input`, or nothing. `client` is unchanged if the header has no
 * TCP source address, as in a load balancer's health check. */
[[nodiscard]] enum proxy_protocol_result proxy_protocol_parse(struct str *input,
                                                              struct address *client);

/* `client` is nullptr for a connection that the daemon originates. */
struct str proxy_protocol_format(char buffer[PROXY_PROTOCOL_SIZE],
                                 enum proxy_protocol_version version, const struct address *client,
                                 const struct address *server);
