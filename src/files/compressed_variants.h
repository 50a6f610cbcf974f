/* Creates each compressed representation of a file once, on the thread pool: from a sidecar that is
 * verified to decompress to the file, or else by compressing it. Loop thread only. */
#pragma once

#include "event/timed_wait.h"
#include "files/cache.h"

/* Returns the best existing representation of a compressible file for an Accept-Encoding value. If
 * a better one is being created, sets `*pending` to the wait for it. */
const struct representation *compressed_variants_select(struct cache_entry *file,
                                                        struct str accept_header,
                                                        struct timed_wait **pending);

/* Whether any worker might have sent the file compressed for that Accept-Encoding value. */
bool compressed_variants_may_apply(const struct cache_entry *file, struct str accept_header);
