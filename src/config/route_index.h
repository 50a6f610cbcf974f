/* Finds routes by host and prefix while the config is built. The cost of a lookup depends on the
 * number of host labels and path segments, not on the number of routes. */
#pragma once

#include "base/hash_table.h"
#include "config/config.h"

/* A multimap from a key to routes. Zero it and set `arena`, which records a failed allocation. */
struct route_index {
    struct hash_table table;
    struct arena *arena;
};

struct route_entry {
    struct route_config *route;
    struct route_entry *next; /* with the same key, in insertion order */
};

void route_index_add(struct route_index *index, struct str key, struct route_config *route);
const struct route_entry *route_index_get(const struct route_index *index, struct str key);

/* Adds every route of `config`, keyed by its host followed by its prefix. */
void route_index_build(struct route_index *index, const struct config *config);

/* Iterates, in routing order, over the routes of all listeners that match `host` and `path`. Both
 * have the form of the members of struct route_config. Set the first three members. */
struct route_matches {
    const struct route_index *index;
    struct str host, path;

    struct str prefix;
    const struct route_entry *entry;
    bool is_started;
};

/* Returns nullptr after the last match, and must not be called again. */
struct route_config *route_matches_next(struct route_matches *matches);

/* The route that serves `host` and `path` on `listener`, or nullptr. */
struct route_config *route_index_find(const struct route_index *index,
                                      const struct listener_config *listener, struct str host,
                                      struct str path);

/* The form of `host` in keys: a wildcard loses its `*`. */
static inline struct str route_index_get_host_key(struct str host)
{
    return str_skip(host, str_starts_with(host, STR("*")));
}

/* Replaces a host key with the next wider one: a.b.test, .b.test, .test, then the empty key of the
 * routes without a host. Returns false if `host` is already empty. */
bool route_index_widen_host(struct str *host);
