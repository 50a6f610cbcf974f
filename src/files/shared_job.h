/* A job that concurrent requests find by key and wait for together, and whose result can stay
 * cached. A file system change removes it from its table: the requests that have joined it preceded
 * the change, and later requests start a new job. Loop thread only, except for `work`. */
#pragma once

#include "base/hash_table.h"
#include "event/work_queue.h"
#include "files/inotify_watch.h"

struct shared_job;

struct shared_job_kind {
    /* As in struct job_kind. */
    bool (*work)(struct job *);
    /* Called whatever the outcome, before the waiters. Returns whether to cache the result. */
    bool (*finish)(struct shared_job *);
    /* Called when the last reference is released, even if the job was never submitted. */
    void (*destroy)(struct shared_job *);
};

enum shared_job_state {
    SHARED_JOB_CREATED,
    SHARED_JOB_SUBMITTED,
    SHARED_JOB_FINISHED,
};

/* Embed it, zeroed, in a struct with the job's key, input and result. */
struct shared_job {
    struct job job;
    struct watcher *watcher; /* for `work` to add paths to; `finish` may take it and set nullptr */

    /* Private. */
    const struct shared_job_kind *kind;
    struct shared_job_table *table; /* nullptr unless it can be found */
    struct hash_table_link link;
    struct list lru_link;
    unsigned reference_count;
    enum shared_job_state state;
};

struct shared_job_table {
    struct hash_table jobs;
    struct list lru_list; /* least recently found first */
    size_t max_count;
};

void shared_job_table_init(struct shared_job_table *table, size_t max_count);

/* Removes every job from `table`, and frees its buckets. */
void shared_job_table_free(struct shared_job_table *table);

/* Returns a job in progress or a cached result, without adding a reference, or nullptr. */
struct shared_job *shared_job_find(struct shared_job_table *table, struct str key);

/* Creates `watcher`, and one reference that shared_job_submit consumes. Returns false if allocation
 * fails: then call shared_job_release instead. */
[[nodiscard]] bool shared_job_init(struct shared_job *shared, const struct shared_job_kind *kind);

/* Submits the job, and adds it to `table` unless that is nullptr. `key` must stay valid until
 * `destroy`, and must not be in the table. Returns false, having destroyed the job, if `work_queue`
 * is full. */
[[nodiscard]] bool shared_job_submit(struct shared_job *shared, struct work_queue *work_queue,
                                     struct shared_job_table *table, struct str key);

/* Removes the job from its table, if it is in one. That destroys an unreferenced result. */
void shared_job_invalidate(struct shared_job *shared);

void shared_job_retain(struct shared_job *shared);
void shared_job_release(struct shared_job *shared);

static inline bool shared_job_is_in_table(const struct shared_job *shared)
{
    return shared->table != nullptr;
}

static inline bool shared_job_is_finished(const struct shared_job *shared)
{
    return shared->state == SHARED_JOB_FINISHED;
}
