/* The paths that backends derive from one raw path. Servers and frameworks each apply some of the
 * same few transformations, in differing order, so the variants are the closure of the raw path
 * under all of them. Letter case is left to the caller. */
#pragma once

#include "base/arena.h"

constexpr size_t PATH_VARIANTS_COUNT_LIMIT = 512;

struct path_variant {
    struct str path; /* starts with a slash */
    uint64_t hash;
    unsigned decode_count;
};

struct path_variants {
    struct arena arena;
    size_t count, bytes_left;
    bool traverses_root; /* some ".." had no segment to remove */
    struct path_variant items[PATH_VARIANTS_COUNT_LIMIT];
};

/* False if no transformation changes `path`, which is then its own only variant. */
bool path_variants_may_differ(struct str path);

/* `path` starts with a slash, and is the first variant. False if a limit was exceeded or
 * `variants->arena` failed. The caller frees that arena in either case. */
[[nodiscard]] bool path_variants_generate(struct path_variants *variants, struct str path);
