/* Named values, either bytes or a descriptor, that the supervisor distributes to workers. A
 * resource that is set in the supervisor is in every worker before it opens its routes, reaches
 * running workers when it changes, and survives reloads and upgrades. Main thread only. */
#pragma once

#include "base/hash_table.h"
#include "base/list.h"
#include "base/str.h"

struct shared_resource {
    struct str name;
    struct str bytes; /* may be absent; NUL-terminated, and valid until the next change */
    int descriptor;   /* or -1. A change closes it, unless a user took it and left -1. */
    uint64_t version; /* never 0, and greater after each change */
    void (*on_change)(struct shared_resource *); /* for a user who cannot simply compare versions */

    struct list link;
    struct hash_table_link table_link;
};

/* Every resource, in order of version. */
extern struct list shared_resources;

/* nullptr if there is none. In a worker, a resource stays at its address until the process ends. */
struct shared_resource *shared_resource_find(struct str name);

/* Copies `bytes`; the same bytes again are no change. Returns false if allocation fails. */
[[nodiscard]] bool shared_resource_set_bytes(struct str name, struct str bytes);

/* Owns `descriptor`, even on failure. */
[[nodiscard]] bool shared_resource_set_descriptor(struct str name, int descriptor);

/* Maps memory that all processes share; nullptr, with errno set, on failure. The first call for a
 * name creates it, zeroed, so the supervisor calls first. Put the layout's version in the name. */
[[nodiscard]] void *shared_resource_map(struct str name, size_t size);

/* Workers that have the resource keep it. */
void shared_resource_remove(struct shared_resource *resource);

/* The version of the latest change. */
uint64_t shared_resources_get_version(void);
