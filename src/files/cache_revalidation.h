/* Detects the changes that inotify does not report: from another host, through mmap, or through
 * another hard link. An entry is valid for REVALIDATION_INTERVAL_MS after its last statx. Active
 * entries are revalidated in batches before they expire, so their requests never wait. Loop thread
 * only. */
#pragma once

#include "event/timed_wait.h"
#include "files/cache.h"

static constexpr uint64_t REVALIDATION_INTERVAL_MS = 1000;

/* A job that revalidates cache entries, and removes the stale ones. */
struct revalidation {
    struct job job;
    struct timed_wait timed_wait;

    /* Private. */
    struct document_root *root;
    uint64_t validation_epoch, submitted_at_ms;
    size_t count;
    struct {
        struct cache_entry *file;
        bool is_valid;
    } items[];
};

void revalidation_init(void);

/* Returns the revalidation in progress for `file`, or starts one. Returns nullptr if allocation
 * fails. */
[[nodiscard]] struct revalidation *revalidation_start(struct cache_entry *file);

/* Has a cached entry revalidated in the background, until a sweep interval passes without a hit. */
void revalidation_mark_active(struct cache_entry *file);
