#include "files/cache_revalidation.h"

#include "event/input_epoch.h"
#include "files/protected_files.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

static constexpr size_t BATCH_SIZE = 512;
/* The timed wait of a sweep expires before its entries do, so a slow disk delays no request. */
static constexpr uint64_t SWEEP_INTERVAL_MS = REVALIDATION_INTERVAL_MS - TIMED_WAIT_MS;

static struct deadline_queue sweep_deadlines;

/* A chmod of a directory becomes indistinguishable from a rename once its parent changes, which
 * invalidates no entry. A write computes the date anew, and would reject the cached one forever. */
static bool is_date_outdated(const struct cache_entry *file)
{
    if (!file->root->options.is_writable || file->kind != FILE_REGULAR)
        return false;
    struct str directory = {file->real_path, strrchr(file->real_path, '/') - file->real_path};
    return file_stat_get_path_change_time(directory, 0, file->date) > file->date;
}

/* Equal metadata proves nothing if the file was not settled when it was loaded. */
static bool is_unchanged(const struct cache_entry *file, int directory)
{
    struct file_stat metadata;
    struct str path = cache_entry_get_path(file);
    int error = file_stat_from_path(directory, path.length > 1 ? path.data + 1 : ".", &metadata);
    if (file->kind == FILE_MISSING)
        return error == ENOENT || error == ENOTDIR;
    return !error && file->is_settled && file_stat_equal(&metadata, &file->metadata) &&
           protected_files_check(&metadata, file->real_path) == 0 && !is_date_outdated(file);
}

static bool run_revalidation(struct job *job)
{
    struct revalidation *revalidation = CONTAINER_OF(job, struct revalidation, job);
    int directory = open(revalidation->root->options.path.data, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (directory < 0)
        return false;
    for (size_t index = 0; index < revalidation->count; index++)
        revalidation->items[index].is_valid =
            is_unchanged(revalidation->items[index].file, directory);
    close(directory);
    return false;
}

static void finish_revalidation(struct job *job)
{
    struct revalidation *revalidation = CONTAINER_OF(job, struct revalidation, job);
    for (size_t index = 0; index < revalidation->count; index++) {
        struct cache_entry *file = revalidation->items[index].file;
        file->revalidation = nullptr;
        file->validation_epoch = revalidation->validation_epoch;
        file->validated_at_ms = revalidation->submitted_at_ms;
        if (!revalidation->items[index].is_valid)
            cache_remove(file);
        cache_entry_release(file);
    }
    timed_wait_finish(&revalidation->timed_wait);
}

static void free_revalidation(struct job *job)
{
    free(CONTAINER_OF(job, struct revalidation, job));
}

static struct revalidation *create_revalidation(struct document_root *root, size_t capacity)
{
    struct revalidation *revalidation =
        malloc(sizeof *revalidation + capacity * sizeof revalidation->items[0]);
    if (revalidation)
        *revalidation = (struct revalidation){.job.background = true,
                                              .root = root,
                                              .validation_epoch = input_epoch_get_current(),
                                              .submitted_at_ms = uv_now(uv_default_loop())};
    return revalidation;
}

static void add_entry(struct revalidation *revalidation, struct cache_entry *file)
{
    revalidation->items[revalidation->count].file = cache_entry_retain(file);
    revalidation->items[revalidation->count++].is_valid = false;
    file->revalidation = revalidation;
}

static void submit_revalidation(struct revalidation *revalidation)
{
    static const struct job_kind kind = {run_revalidation, finish_revalidation, free_revalidation};
    timed_wait_start(&revalidation->timed_wait);
    work_queue_submit(revalidation->root->work_queue, &revalidation->job, &kind);
}

struct revalidation *revalidation_start(struct cache_entry *file)
{
    struct revalidation *revalidation =
        file->revalidation ? nullptr : create_revalidation(file->root, 1);
    if (revalidation) {
        add_entry(revalidation, file);
        submit_revalidation(revalidation);
    }
    return file->revalidation;
}

static void on_sweep(struct deadline *deadline)
{
    struct document_root *root = CONTAINER_OF(deadline, struct document_root, sweep);
    struct revalidation *batch = nullptr;
    list_for_each_safe (struct cache_entry, file, &root->active_entries, active_link) {
        file->is_active = file->is_used_since_sweep;
        file->is_used_since_sweep = false;
        if (!file->is_active)
            list_remove(&file->active_link);
        else if (!file->revalidation && (batch || (batch = create_revalidation(root, BATCH_SIZE))))
            add_entry(batch, file);
        if (batch && batch->count == BATCH_SIZE) {
            submit_revalidation(batch);
            batch = nullptr;
        }
    }
    if (batch)
        submit_revalidation(batch);
    if (!list_is_empty(&root->active_entries))
        deadline_arm(&sweep_deadlines, &root->sweep);
}

void revalidation_init(void)
{
    deadline_queue_init(&sweep_deadlines, SWEEP_INTERVAL_MS, on_sweep);
}

void revalidation_mark_active(struct cache_entry *file)
{
    file->is_used_since_sweep = true;
    if (file->is_active)
        return;
    file->is_active = true;
    list_append(&file->root->active_entries, &file->active_link);
    if (!deadline_is_armed(&file->root->sweep))
        deadline_arm(&sweep_deadlines, &file->root->sweep);
}
