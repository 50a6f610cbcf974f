/* Hashes a file ahead of a slow download, so that its append_guard detects an overwrite of bytes
 * that the client has not received yet. A worker runs one such job at a time, and a version is
 * hashed at most once. Loop thread only. */
#pragma once

#include "files/cache_entry.h"

/* A zeroed one is stopped. */
struct background_hash {
    struct deadline start_deadline;
    struct list link;
    struct cache_entry *file;
    uint64_t offset, end; /* of the bytes that are not hashed yet */
};

/* Starts hashing `range` after a delay, within which most downloads finish. `file` must stay valid
 * until background_hash_stop. Returns false, and does nothing, if `file` is too old to be likely to
 * grow, so that the additional disk reads are not worthwhile. */
bool background_hash_schedule(struct background_hash *task, struct cache_entry *file,
                              struct range range);

void background_hash_stop(struct background_hash *task);
