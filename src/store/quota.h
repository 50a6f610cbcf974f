/* `max_size` and `evict`. The usage is a counter that all workers share, and each commit updates
 * it. A maintenance job corrects it with a scan when a worker starts, when a rescan is requested,
 * and before eviction. `quota` may be nullptr, for a store with no limit. */
#pragma once

#include "event/timed_wait.h"
#include "store/store.h"

/* Creates the shared counters. Call it in the supervisor before workers start. */
[[nodiscard]] bool quotas_prepare(const struct config *config, struct error_message *error_message);

/* Loop thread. */
[[nodiscard]] struct quota *quota_open(struct store *store, struct error_message *error_message);
void quota_close(struct quota *quota);

/* Returns the job that an upload must wait for, or nullptr: the first scan, or an eviction while
 * the usage exceeds max_size by more than a tenth. */
struct job *quota_get_blocking_job(struct quota *quota);

bool quota_is_usage_known(const struct quota *quota);

/* Call it after a 507: another program may have removed files. Rescans are rate-limited. */
void quota_request_rescan(struct quota *quota);

/* Call it after a commit: starts eviction if the usage exceeds max_size. Returns the wait for that
 * eviction, or nullptr. */
struct timed_wait *quota_start_eviction(struct quota *quota);

/* Adds the evictions that pool threads have made to the route's metric. */
void quota_report_evictions(struct quota *quota);

/* Any thread. The results are exact under the commit lock. */
bool quota_allows_size(const struct quota *quota, uint64_t added_bytes, uint64_t removed_bytes);
void quota_record_change(struct quota *quota, uint64_t added_bytes, uint64_t removed_bytes);

/* Pool thread, under the commit lock: exempts the file that was just committed from eviction for
 * `max_size`, until the next commit, and resets the limit of quota_reclaim_space. */
void quota_record_commit(struct quota *quota, int descriptor);

/* Any thread: an upload has written `length` bytes to its staged file. */
void quota_record_write(struct quota *quota, uint64_t length);

/* Any thread: the number of files that all workers have evicted. */
uint64_t quota_get_eviction_count(const struct quota *quota);

/* An upload that failed with ENOSPC or EDQUOT. */
struct space_request {
    const char *path;        /* its target, which is not evicted */
    uint64_t eviction_count; /* from before the failed operation */
    uint64_t missing_bytes;  /* nothing is evicted unless the store occupies this much */
    uint64_t *evicted_bytes; /* its running total, if its length is unknown; otherwise nullptr */
    bool needs_inodes;       /* eviction then helps, although nothing can be written yet */
};

/* Pool thread, without the commit lock: evicts the oldest files. Requires `evict`. True if the
 * failed operation should be retried.
 *
 * Eviction may gain nothing: the blocks can go to root's reserve, a snapshot or another program. It
 * therefore stops once a tenth of the store has been evicted and not reused by any upload's writes.
 * It also stops once `evicted_bytes` reaches a tenth, since such an upload may never fit. */
bool quota_reclaim_space(struct quota *quota, struct space_request request);
