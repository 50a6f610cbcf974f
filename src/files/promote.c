#include "files/promote.h"

#include <stdlib.h>

/* Copying a file to the memfd costs about two downloads from disk, and in a full cache it also
 * evicts other entries. */
static constexpr int MIN_DOWNLOADS = 2;
static constexpr int MIN_DOWNLOADS_WHILE_EVICTING = 8;

struct promotion {
    struct job job;
    struct timed_wait timed_wait;
    struct cache_entry *file;
    struct cached_body body;
};

static bool run_promotion(struct job *job)
{
    struct promotion *promotion = CONTAINER_OF(job, struct promotion, job);
    if (memfd_body_create(&promotion->body, promotion->file->metadata.size) &&
        cache_entry_read(promotion->file, promotion->body.data) != 0)
        memfd_body_free(&promotion->body);
    return false;
}

static void finish_promotion(struct job *job)
{
    struct promotion *promotion = CONTAINER_OF(job, struct promotion, job);
    struct cache_entry *file = promotion->file;
    cache_unreserve(file->metadata.size);
    if (promotion->body.data) {
        file->plain.body = promotion->body;
        cache_charge(file, file->metadata.size);
    } else {
        cache_remove(file);
    }
    file->promotion = nullptr;
    timed_wait_finish(&promotion->timed_wait);
    cache_entry_release(file);
    free(promotion);
}

static void start_promotion_if_due(struct cache_entry *file)
{
    static const struct job_kind kind = {.work = run_promotion, .release = finish_promotion};
    uint64_t file_size = file->metadata.size;
    uint64_t min_downloads = cache_is_evicting() ? MIN_DOWNLOADS_WHILE_EVICTING : MIN_DOWNLOADS;
    if (file->promotion || !file->is_cached || !cache_allows_body_size(file_size) ||
        file->streamed_bytes < min_downloads * file_size)
        return;
    s3fifo_record_hit(&file->eviction_node); /* so that cache_reserve evicts other entries first */
    struct promotion *promotion = malloc(sizeof *promotion);
    if (!promotion || !cache_reserve(file_size)) {
        free(promotion);
        return;
    }
    *promotion = (struct promotion){.job.background = true, .file = cache_entry_retain(file)};
    file->promotion = promotion;
    timed_wait_start(&promotion->timed_wait);
    work_queue_submit(file->root->work_queue, &promotion->job, &kind);
}

struct timed_wait *promote_record_download(struct cache_entry *file, uint64_t size)
{
    file->streamed_bytes += size;
    start_promotion_if_due(file);
    return file->promotion && size > file->metadata.size / 2 ? &file->promotion->timed_wait
                                                             : nullptr;
}
