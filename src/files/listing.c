#include "files/listing.h"

#include "base/log.h"

#include <assert.h>
#include <errno.h>
#include <stdlib.h>

/* Bounds the staleness after a change that inotify does not report, as for files. */
static constexpr uint64_t TTL_MS = 1000;
static constexpr int ENTRIES_PER_SLICE = 2048;
/* Slow clients can reference listings long after their TTL. */
static constexpr size_t MAX_TOTAL_BYTES = 512 * MIB;

/* A key is this prefix and the request path, which is also the title. */
struct key_prefix {
    const struct route *route;
    uintptr_t format;
};

static struct shared_job_table listings;
static struct deadline_queue expiry_deadlines;
static size_t total_bytes;

static struct listing *get_listing(struct job *job)
{
    return CONTAINER_OF(job, struct listing, shared.job);
}

static bool close_directory(struct job *job)
{
    directory_reader_free(&get_listing(job)->directory);
    return false;
}

static void free_listing(struct job *job)
{
    free(get_listing(job));
}

static void destroy_listing(struct shared_job *shared)
{
    static const struct job_kind close_kind = {.work = close_directory, .release = free_listing};
    struct listing *listing = get_listing(&shared->job);
    deadline_cancel(&listing->expiry);
    total_bytes -= listing->state == LISTING_READY ? listing->text.length : 0;
    buffer_free(&listing->text);
    shared->job.background = true;
    if (listing->directory.root) /* the job failed or was cancelled */
        work_queue_submit(listing->directory.root->work_queue, &shared->job, &close_kind);
    else
        free(listing);
}

void listing_release(struct listing *listing)
{
    if (listing)
        shared_job_release(&listing->shared);
}

static void on_expiry(struct deadline *deadline)
{
    shared_job_invalidate(&CONTAINER_OF(deadline, struct listing, expiry)->shared);
}

void listing_init(void)
{
    shared_job_table_init(&listings, SIZE_MAX);
    deadline_queue_init(&expiry_deadlines, TTL_MS, on_expiry);
}

void listing_free_all(void)
{
    shared_job_table_free(&listings);
}

static void advance_state(struct listing *listing, enum listing_state state)
{
    assert(state == listing->state + 1 && !listing->error);
    listing->state = state;
}

static bool format_slice(struct listing *listing)
{
    struct directory_reader *directory = &listing->directory;
    size_t end = MIN(listing->written_count + ENTRIES_PER_SLICE, directory->count);
    for (; listing->written_count < end; listing->written_count++)
        listing_append_entry(
            &listing->text, &listing->style,
            directory_reader_get_entry(directory->items, directory->count, listing->written_count),
            listing->written_count == 0);
    if (end < directory->count)
        return true;
    listing_append_footer(&listing->text, &listing->style, directory->count);
    etag_from_bytes(listing->etag, buffer_get_view(&listing->text));
    directory_reader_free(directory);
    advance_state(listing, LISTING_FORMATTED);
    listing->error = listing->text.failed ? ENOMEM : 0;
    return false;
}

static bool run_listing_job(struct job *job)
{
    struct listing *listing = get_listing(job);
    if (listing->state == LISTING_READING) {
        int error = directory_reader_read(&listing->directory);
        if (error == EAGAIN)
            return true;
        if ((listing->error = error))
            return false;
        advance_state(listing, LISTING_SORTING);
        if (listing->directory.count > ENTRIES_PER_SLICE) {
            job->next_work_queue = work_queue_get_compute();
            return true;
        }
    }
    if (listing->state == LISTING_SORTING) {
        directory_reader_sort(&listing->directory);
        listing_append_header(&listing->text, &listing->style);
        advance_state(listing, LISTING_FORMATTING);
    }
    return format_slice(listing);
}

/* A listing is cached only if inotify covers everything that it shows. */
static bool finish_listing_job(struct shared_job *shared)
{
    struct listing *listing = get_listing(&shared->job);
    if (!job_is_completed(&shared->job) || listing->error)
        return false;
    advance_state(listing, LISTING_READY);
    total_bytes += listing->text.length;
    return !shared->watcher->watch_error &&
           listing->directory.extra_watch_count <= DIRECTORY_WATCH_LIMIT;
}

static struct shared_job *start_listing_job(const struct lookup *lookup, struct str key,
                                            enum listing_format format)
{
    static const struct shared_job_kind kind = {run_listing_job, finish_listing_job,
                                                destroy_listing};
    struct listing *listing =
        total_bytes < MAX_TOTAL_BYTES ? calloc(1, sizeof *listing + key.length) : nullptr;
    if (!listing)
        return nullptr;
    key = (struct str){memcpy(listing->key, key.data, key.length), key.length};
    struct str title = str_skip(key, sizeof(struct key_prefix)),
               suffix = lookup->exchange->path_suffix;
    struct str path = str_prefix(str_skip(title, title.length - suffix.length), suffix.length - 1);
    listing->style = (struct listing_style){format, title, path.length > 0,
                                            lookup->exchange->route->config->directory.checksums};
    struct shared_job *shared = &listing->shared;
    if (!shared_job_init(shared, &kind)) {
        shared_job_release(shared);
        return nullptr;
    }
    listing->directory =
        (struct directory_reader){.root = lookup->root, .path = path, .watcher = shared->watcher};
    deadline_arm(&expiry_deadlines, &listing->expiry);
    struct shared_job_table *table = lookup->file->is_watched ? &listings : nullptr;
    return shared_job_submit(shared, lookup->root->work_queue, table, key) ? shared : nullptr;
}

static void on_listed(struct exchange *exchange, void *context, struct job *job)
{
    struct lookup *lookup = context;
    struct listing *listing = get_listing(job);
    if (listing->state == LISTING_READY) {
        shared_job_retain(&listing->shared);
        lookup->on_listing(lookup, listing);
    } else if (listing->error == EACCES) {
        exchange_fail(exchange, 403, nullptr);
    } else if (listing->error == ENOENT || listing->error == ENOTDIR || listing->error == EXDEV ||
               listing->error == ESTALE) {
        lookup_retry(lookup);
    } else if (listing->error == E2BIG) {
        exchange_fail(exchange, 500, "the directory has more than two million entries");
    } else {
        log_error("cannot list %.*s: %s", STR_PRINTED(listing->style.title),
                  strerror(listing->error));
        exchange_fail(exchange, listing->error == EIO ? 500 : 503, "the directory cannot be read");
    }
}

void listing_start(struct lookup *lookup, enum listing_format format, lookup_listing_fn *on_listing)
{
    struct exchange *exchange = lookup->exchange;
    struct key_prefix prefix = {exchange->route, format};
    struct str parts[] = {{(const char *)&prefix, sizeof prefix}, exchange->request.path};
    struct str key = arena_join(&exchange->arena, parts, COUNT_OF(parts));
    inotify_watch_synchronize(lookup->input_epoch);
    struct shared_job *shared = key.data ? shared_job_find(&listings, key) : nullptr;
    if (!shared && key.data)
        shared = start_listing_job(lookup, key, format);
    lookup->on_listing = on_listing;
    if (!shared)
        exchange_fail(exchange, 503,
                      "the directory cannot be listed: out of memory, or the work queue is full");
    else if (shared_job_is_finished(shared))
        on_listed(exchange, lookup, &shared->job);
    else
        exchange_wait_for_job(exchange, &shared->job, on_listed, lookup);
}
