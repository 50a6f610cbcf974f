/* `allow`, `deny` and `basic_auth` across routes. A route that takes requests from a protected
 * route needs its own rule of each kind that the protected route has, or else an `access` key. */
#pragma once

#include "config/section.h"

/* Copies inherited rules into each route with `access = inherit`, so that a route's members are all
 * its rules. Fails, naming both routes, if one route would bypass a rule of another. */
[[nodiscard]] bool access_rules_resolve(struct builder *builder);
