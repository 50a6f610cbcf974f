#include "files/background_hash.h"

#include "files/cache.h"

#include <unistd.h>

static constexpr uint64_t START_DELAY_MS = 100;
static constexpr time_t MAX_FILE_AGE_SECONDS = 24 * 60 * 60;
static constexpr uint64_t SLICE_SIZE = 4 * APPEND_BLOCK_SIZE;

/* Round robin, one slice at a time. */
static struct list queued_tasks = LIST_INITIALIZER(queued_tasks);

static struct slice_job {
    struct job job;
    struct background_hash *task; /* nullptr once it is stopped */
    struct cache_entry *file;     /* nullptr while no job is running */
    struct append_baseline baseline;
    struct range range;
    int error;
} slice;

static bool hash_slice(struct job *)
{
    int descriptor;
    if ((slice.error = cache_entry_open(slice.file, &descriptor)))
        return false;
    struct append_guard guard;
    append_guard_init(&guard, &slice.file->metadata, slice.file->real_path, slice.baseline,
                      &slice.range, slice.range.length);
    guard.is_strict = true;
    append_guard_plan_required(&guard, slice.range.length);
    while (!slice.error && append_guard_has_work(&guard))
        slice.error = append_guard_hash_slice(&guard, descriptor);
    append_guard_free(&guard);
    close(descriptor);
    return false;
}

static void submit_next_slice(void);

static void on_slice_done(struct job *)
{
    if (slice.task && !slice.error)
        list_append(&queued_tasks, &slice.task->link);
    cache_entry_release(slice.file);
    slice.file = nullptr;
    slice.task = nullptr;
    submit_next_slice();
}

static void submit_next_slice(void)
{
    static const struct job_kind kind = {.work = hash_slice, .release = on_slice_done};
    for (struct list *link; !slice.file && (link = list_shift(&queued_tasks));) {
        struct background_hash *task = CONTAINER_OF(link, struct background_hash, link);
        struct cache_entry *file = task->file;
        while (task->offset < task->end &&
               file->baseline.block_hashes[task->offset / APPEND_BLOCK_SIZE])
            task->offset += APPEND_BLOCK_SIZE;
        if (task->offset >= task->end)
            continue;
        slice = (struct slice_job){
            .job.background = true,
            .task = task,
            .file = cache_entry_retain(file),
            .baseline = file->baseline,
            .range = {task->offset, MIN(SLICE_SIZE, file->metadata.size - task->offset)}};
        task->offset += SLICE_SIZE;
        work_queue_submit(file->root->work_queue, &slice.job, &kind);
    }
}

static void on_start(struct deadline *deadline)
{
    list_append(&queued_tasks,
                &CONTAINER_OF(deadline, struct background_hash, start_deadline)->link);
    submit_next_slice();
}

bool background_hash_schedule(struct background_hash *task, struct cache_entry *file,
                              struct range range)
{
    static struct deadline_queue start_deadlines;
    if (time(nullptr) - file->metadata.changed.tv_sec > MAX_FILE_AGE_SECONDS)
        return false;
    if (!start_deadlines.duration_ms)
        deadline_queue_init(&start_deadlines, START_DELAY_MS, on_start);
    *task = (struct background_hash){.file = file,
                                     .offset = range.start - range.start % APPEND_BLOCK_SIZE,
                                     .end = range.start + range.length};
    if (file->baseline.block_hashes)
        deadline_arm(&start_deadlines, &task->start_deadline);
    return true;
}

void background_hash_stop(struct background_hash *task)
{
    deadline_cancel(&task->start_deadline);
    list_remove(&task->link);
    if (slice.task == task)
        slice.task = nullptr;
}
