/* The file cache: bounds the loaded entries by `cache_size`, and removes those that a file system
 * change invalidates. Each worker has one, for all document roots. Loop thread only. */
#pragma once

#include "files/cache_entry.h"

/* The job that loads one path. Concurrent requests for that path share it. */
struct cache_load {
    struct shared_job shared;
    struct cache_entry *file; /* the result; nullptr if allocation failed */

    /* Private. */
    struct document_root *root;
    uint64_t validation_epoch, submitted_at_ms;
    enum load_mode load_mode;
    struct str path;
    char path_storage[];
};

void cache_start(uint64_t size);
void cache_stop(void);

/* For a worker that accepts no more connections: evicts every file, returns the memory to the
 * system, and caches nothing from then on. It needs no cache_start. */
void cache_drain(void);

static inline struct cache_entry *cache_find(const struct document_root *root, struct str path)
{
    struct hash_table_link *link = hash_table_find(&root->files, path);
    return link ? CONTAINER_OF(link, struct cache_entry, link) : nullptr;
}

/* Returns the load in progress for an uncached `path`, or starts one. Returns nullptr if the work
 * queue is full or allocation fails. */
[[nodiscard]] struct cache_load *cache_share_load(struct document_root *root, struct str path);

/* Starts a load for a single request. The entry has an open descriptor, so it stays readable if the
 * file is replaced, and it is never cached. */
[[nodiscard]] struct cache_load *cache_start_private_load(struct document_root *root,
                                                          struct str path);

/* Makes later lookups reload the file. Has no effect on an uncached entry. */
void cache_remove(struct cache_entry *file);

/* Adds `size` bytes to the cost of `file`, and evicts entries if the limit is exceeded. */
void cache_charge(struct cache_entry *file, size_t size);

/* Reserves `size` bytes for a job, evicting entries as needed. Returns false if responses and other
 * jobs pin too much of the cache. */
[[nodiscard]] bool cache_reserve(uint64_t size);
void cache_unreserve(uint64_t size);

/* Whether `cache_size` allows a body of `size` bytes in memory. The same in every worker. */
bool cache_allows_body_size(uint64_t size);

/* Whether an entry was evicted in the last second, so that optimising a new one is likely wasted.
 */
bool cache_is_evicting(void);

static inline struct cache_entry *cache_entry_retain(struct cache_entry *file)
{
    file->reference_count++;
    return file;
}

/* `file` may be nullptr. */
void cache_entry_release(struct cache_entry *file);
