/* Finds the route for a host and path among those of one listener. */
#pragma once

#include "http/handler.h"

struct router;

/* Indexes those of `routes` that apply to `listener`; they must outlive the router. Returns nullptr
 * if out of memory. */
[[nodiscard]] struct router *router_create(const struct route *routes, size_t count,
                                           const struct listener_config *listener);

/* `host` and `path` are normalised, as in struct request. nullptr if nothing matches. */
const struct route *router_find(const struct router *router, struct str host, struct str path);

struct route_link {
    const struct route *route;
    const struct route_link *next;
};

/* The routes that `path`, which is in lower case, would match if every prefix were too. There are
 * several if their prefixes differ only in case. */
const struct route_link *router_find_folded(const struct router *router, struct str host,
                                            struct str path);

bool router_has_access_rules(const struct router *router);

const struct listener_config *router_get_listener(const struct router *router);

void router_free(struct router *router);
