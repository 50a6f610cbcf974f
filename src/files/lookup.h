/* Finds the cache entry for a path, reflecting every change that preceded the request. Loop thread
 * only. */
#pragma once

#include "codec/digest.h"
#include "files/cache.h"
#include "files/exchange_wait.h"

struct listing;
struct lookup;
typedef void lookup_found_fn(struct lookup *, struct cache_entry *);
typedef void lookup_digest_fn(struct lookup *, const struct digest_value *);
typedef void lookup_listing_fn(struct lookup *, struct listing *);

struct lookup {
    struct exchange *exchange;
    struct cache_entry *file; /* referenced until the next result or lookup_end */

    /* Private to files/. */
    struct document_root *root;
    struct str path;
    lookup_found_fn *on_found;
    union {
        lookup_digest_fn *on_digest;
        lookup_listing_fn *on_listing;
    };
    unsigned retry_count;
    uint64_t input_epoch; /* the result reflects every change before it */
    struct exchange_wait wait;
};

/* Calls `on_found`, synchronously on a cache hit, or fails the exchange. The entry's kind is
 * between FILE_REGULAR and FILE_FORBIDDEN. `path` is empty or starts with a slash, and must outlive
 * the exchange. */
void lookup_start(struct lookup *lookup, struct exchange *exchange, struct document_root *root,
                  struct str path, lookup_found_fn *on_found);

/* After ESTALE: reloads the path and calls the same `on_found`. Fails the exchange after several
 * attempts. */
void lookup_retry(struct lookup *lookup);

/* Call it before responding to a write. Later lookups then reflect that write, even for a pipelined
 * request that was received before it. */
void lookup_record_write(void);

/* For the handler's `dispose`. */
void lookup_end(struct lookup *lookup);

/* The status for a file that cannot be sent. */
static inline int lookup_get_error_status(const struct cache_entry *file)
{
    return file->kind == FILE_FORBIDDEN ? 403 : 404;
}
