#include "files/shared_job.h"

#include <assert.h>

void shared_job_table_init(struct shared_job_table *table, size_t max_count)
{
    *table = (struct shared_job_table){.max_count = max_count};
    list_init(&table->lru_list);
}

static void invalidate_oldest(struct shared_job_table *table)
{
    shared_job_invalidate(CONTAINER_OF(table->lru_list.next, struct shared_job, lru_link));
}

void shared_job_table_free(struct shared_job_table *table)
{
    while (table->jobs.count > 0)
        invalidate_oldest(table);
    hash_table_free(&table->jobs);
}

struct shared_job *shared_job_find(struct shared_job_table *table, struct str key)
{
    struct hash_table_link *link = hash_table_find(&table->jobs, key);
    if (!link)
        return nullptr;
    struct shared_job *shared = CONTAINER_OF(link, struct shared_job, link);
    list_remove(&shared->lru_link);
    list_append(&table->lru_list, &shared->lru_link);
    return shared;
}

void shared_job_retain(struct shared_job *shared)
{
    shared->reference_count++;
}

void shared_job_release(struct shared_job *shared)
{
    assert(shared->reference_count > 0);
    if (--shared->reference_count > 0)
        return;
    watcher_free(shared->watcher);
    shared->kind->destroy(shared);
}

void shared_job_invalidate(struct shared_job *shared)
{
    if (!shared->table)
        return;
    hash_table_remove(&shared->table->jobs, &shared->link);
    list_remove(&shared->lru_link);
    shared->table = nullptr;
    shared_job_release(shared);
}

static void on_change(void *shared)
{
    shared_job_invalidate(shared);
}

bool shared_job_init(struct shared_job *shared, const struct shared_job_kind *kind)
{
    shared->kind = kind;
    shared->reference_count = 1;
    shared->watcher = watcher_create(on_change, shared);
    return shared->watcher != nullptr;
}

static void advance_state(struct shared_job *shared, enum shared_job_state state)
{
    assert(state == shared->state + 1);
    shared->state = state;
}

static bool run_job(struct job *job)
{
    return CONTAINER_OF(job, struct shared_job, job)->kind->work(job);
}

static void finish_job(struct job *job)
{
    struct shared_job *shared = CONTAINER_OF(job, struct shared_job, job);
    advance_state(shared, SHARED_JOB_FINISHED);
    if (!shared->kind->finish(shared))
        shared_job_invalidate(shared);
}

static void release_job(struct job *job)
{
    shared_job_release(CONTAINER_OF(job, struct shared_job, job));
}

/* If allocation fails, the job still runs for its first waiter. */
static void add_to_table(struct shared_job *shared, struct shared_job_table *table, struct str key)
{
    if (!hash_table_insert(&table->jobs, &shared->link, key))
        return;
    shared->table = table;
    list_append(&table->lru_list, &shared->lru_link);
    shared_job_retain(shared);
    if (table->jobs.count > table->max_count)
        invalidate_oldest(table);
}

bool shared_job_submit(struct shared_job *shared, struct work_queue *work_queue,
                       struct shared_job_table *table, struct str key)
{
    static const struct job_kind kind = {run_job, finish_job, release_job};
    if (!work_queue_submit(work_queue, &shared->job, &kind)) {
        shared_job_release(shared);
        return false;
    }
    advance_state(shared, SHARED_JOB_SUBMITTED);
    if (table)
        add_to_table(shared, table, key);
    return true;
}
