#include "files/lookup.h"

#include "event/input_epoch.h"
#include "files/cache_revalidation.h"
#include "files/resolve.h"
#include "stats/stats.h"

#include <assert.h>

static constexpr int MAX_ATTEMPTS = 4;

/* The result for paths that are rejected without I/O. Its initial reference is never released. */
static struct cache_entry hidden_entry = {.kind = FILE_HIDDEN, .reference_count = 1};

static uint64_t last_write_epoch;

static void search_cache(struct lookup *lookup);

static void deliver_entry(struct lookup *lookup, struct cache_entry *file)
{
    cache_entry_retain(file);
    cache_entry_release(lookup->file);
    lookup->file = file;
    lookup->on_found(lookup, file);
}

/* An unwatched entry is fresh only if its validation started after the request arrived. */
static bool is_fresh_for_request(const struct lookup *lookup, const struct cache_entry *file)
{
    return file->is_watched || input_epoch_is_observed(lookup->input_epoch, file->validation_epoch);
}

static void fail_unavailable(struct exchange *exchange)
{
    exchange_fail(exchange, 503, "the file is temporarily unavailable");
}

static void on_loaded(struct exchange *exchange, void *lookup, struct job *job)
{
    struct cache_entry *file = CONTAINER_OF(job, struct cache_load, shared.job)->file;
    if (!file || file->kind == FILE_UNAVAILABLE)
        fail_unavailable(exchange);
    else if (file->kind == FILE_IO_ERROR)
        exchange_fail(exchange, 500, "the file cannot be read");
    else if (is_fresh_for_request(lookup, file))
        deliver_entry(lookup, file);
    else
        search_cache(lookup);
}

static void wait_for_load(struct lookup *lookup, struct cache_load *load)
{
    counter_add(&stats_get(METRIC_CACHE_REQUESTS)[METRIC_CACHE_REQUESTS_miss], 1);
    if (load)
        exchange_wait_for_job(lookup->exchange, &load->shared.job, on_loaded, lookup);
    else
        fail_unavailable(lookup->exchange);
}

static void on_revalidated(struct exchange *, void *lookup, struct job *)
{
    search_cache(lookup);
}

static void on_timed_wait_end(struct exchange *, void *lookup)
{
    search_cache(lookup);
}

/* A watched entry is rarely stale, so it is served if its revalidation is slow. Returns false in
 * that case. */
static bool wait_for_revalidation(struct lookup *lookup, struct cache_entry *file)
{
    struct revalidation *revalidation = revalidation_start(file);
    if (!revalidation)
        fail_unavailable(lookup->exchange);
    else if (!file->is_watched)
        exchange_wait_for_job(lookup->exchange, &revalidation->job, on_revalidated, lookup);
    else
        return exchange_wait_join(&lookup->wait, lookup->exchange, &revalidation->timed_wait,
                                  on_timed_wait_end, lookup);
    return true;
}

static bool is_fresh(const struct lookup *lookup, const struct cache_entry *file)
{
    if (!file->is_watched)
        return is_fresh_for_request(lookup, file);
    return uv_now(uv_default_loop()) - file->validated_at_ms < REVALIDATION_INTERVAL_MS;
}

static void record_hit(struct cache_entry *file)
{
    file->hit_count += file->hit_count < UINT8_MAX;
    s3fifo_record_hit(&file->eviction_node);
    if (file->is_watched && file->hit_count > 1)
        revalidation_mark_active(file);
}

static void search_cache(struct lookup *lookup)
{
    inotify_watch_synchronize(lookup->input_epoch);
    struct cache_entry *file = cache_find(lookup->root, lookup->path);
    if (!file) {
        wait_for_load(lookup, cache_share_load(lookup->root, lookup->path));
    } else if (is_fresh(lookup, file) || !wait_for_revalidation(lookup, file)) {
        counter_add(&stats_get(METRIC_CACHE_REQUESTS)[METRIC_CACHE_REQUESTS_hit], 1);
        record_hit(file);
        deliver_entry(lookup, file);
    }
}

void lookup_start(struct lookup *lookup, struct exchange *exchange, struct document_root *root,
                  struct str path, lookup_found_fn *on_found)
{
    lookup->exchange = exchange;
    lookup->root = root;
    lookup->path = path;
    lookup->on_found = on_found;
    lookup->retry_count = 0;
    assert(exchange->input_epoch != 0);
    lookup->input_epoch = MAX(exchange->input_epoch, last_write_epoch);
    if (exchange->arena.failed)
        fail_unavailable(exchange);
    else if (exchange->request.encoded_slash)
        exchange_fail(exchange, 400, "a file name cannot contain an encoded slash");
    else if (path.length >= PATH_MAX || resolve_is_hidden(root, path))
        deliver_entry(lookup, &hidden_entry);
    else
        search_cache(lookup);
}

/* A frequently replaced file could change before each reopening, so a retry retains the descriptor.
 */
void lookup_retry(struct lookup *lookup)
{
    cache_remove(lookup->file);
    if (++lookup->retry_count < MAX_ATTEMPTS)
        wait_for_load(lookup, cache_start_private_load(lookup->root, lookup->path));
    else
        exchange_fail(lookup->exchange, 503, "the file changed during every attempt to read it");
}

void lookup_record_write(void)
{
    input_epoch_advance();
    last_write_epoch = input_epoch_get_current();
}

void lookup_end(struct lookup *lookup)
{
    cache_entry_release(lookup->file);
}
