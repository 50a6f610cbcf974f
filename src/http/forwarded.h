/* Parses X-Forwarded-For and Forwarded (RFC 7239). Each proxy appends its own peer, so the elements
 * to the left of the last untrusted hop are unverified. */
#pragma once

#include "http/exchange.h"

/* For a request whose `peer` is trusted: sets its client address and adopts its X-Request-Id. The
 * client is unknown if a hop is not an IP address. If the two headers name different clients,
 * Forwarded is removed and `has_client_conflict` is set. */
void forwarded_apply(struct exchange *exchange, const struct cidr_list *trusted);
