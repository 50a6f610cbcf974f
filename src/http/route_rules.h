/* Compares the access rules of two routes: passwords, tokens, networks, a rate limit, and `respond`
 * with an error status, which denies every request. */
#pragma once

#include "config/config.h"

bool route_rules_are_present(const struct route_config *route);

bool route_rules_require_credentials(const struct route_config *route);

/* Returns the burst size of `rate_limit`. The default lets a request follow its own 401 challenge
 * or CORS preflight. */
uint64_t route_rules_get_burst(const struct route_config *route);

/* Whether `route` admits no request that a rule of `owner` would deny. */
bool route_rules_are_enforced(const struct route_config *owner, const struct route_config *route);
