#include "files/cache.h"

#include "base/log.h"
#include "event/input_epoch.h"
#include "files/writeback.h"
#include "stats/stats.h"

#include <malloc.h>
#include <stdlib.h>

/* The watcher, its watch node, the hash bucket, the ghost queue and the malloc headers. */
static constexpr size_t ENTRY_OVERHEAD_BYTES = 320;
/* Clients can request any number of missing paths, so negative entries have a separate limit. */
static constexpr int NEGATIVE_ENTRY_DIVISOR = 16;
/* Reservations and pinned bodies leave this fraction of the limit to small files. */
static constexpr int SMALL_FILE_DIVISOR = 16;
static constexpr uint64_t EVICTING_DURATION_MS = 1000;

struct partition {
    struct s3fifo policy;
    _Atomic uint64_t used; /* the size of `policy`, for pool threads */
    uint64_t limit, evicting_until_ms;
};

static struct partition positive_entries, negative_entries;
/* Bytes that count against the limit of `positive_entries` but cannot be evicted: reservations for
 * jobs in progress, and uncached entries that a load or a response still references. */
static _Atomic uint64_t pinned_bytes;
static _Atomic bool is_draining;

void cache_start(uint64_t size)
{
    s3fifo_init(&positive_entries.policy);
    s3fifo_init(&negative_entries.policy);
    negative_entries.limit = size / NEGATIVE_ENTRY_DIVISOR;
    positive_entries.limit = size - negative_entries.limit;
}

static struct partition *get_partition(const struct cache_entry *file)
{
    return file->kind <= FILE_DIRECTORY ? &positive_entries : &negative_entries;
}

static void update_size_metric(void)
{
    counter_set(stats_get(METRIC_CACHE_BYTES),
                positive_entries.used + negative_entries.used + pinned_bytes);
}

void cache_entry_release(struct cache_entry *file)
{
    if (!file || --file->reference_count > 0)
        return;
    cache_unreserve(file->cost);
    cache_entry_free(file);
}

void cache_remove(struct cache_entry *file)
{
    if (!file->is_cached)
        return;
    file->is_cached = false;
    hash_table_remove(&file->root->files, &file->link);
    s3fifo_remove(&get_partition(file)->policy, &file->eviction_node);
    list_remove(&file->active_link);
    watcher_free(file->watcher);
    pinned_bytes += file->cost;
    get_partition(file)->used -= file->cost;
    cache_entry_release(file);
}

/* Returns false if `partition` is empty. */
static bool evict_entry(struct partition *partition)
{
    struct s3fifo_node *victim = s3fifo_evict(&partition->policy);
    if (!victim)
        return false;
    partition->evicting_until_ms = uv_now(uv_default_loop()) + EVICTING_DURATION_MS;
    cache_remove(CONTAINER_OF(victim, struct cache_entry, eviction_node));
    return true;
}

static void clear_partition(struct partition *partition)
{
    while (evict_entry(partition))
        continue;
    s3fifo_clear_history(&partition->policy);
}

void cache_stop(void)
{
    clear_partition(&positive_entries);
    clear_partition(&negative_entries);
}

void cache_drain(void)
{
    is_draining = true;
    cache_stop();
    malloc_trim(0); /* free() returns only the top of the heap to the system */
}

static uint64_t get_reservation_limit(void)
{
    return positive_entries.limit - positive_entries.limit / SMALL_FILE_DIVISOR;
}

/* The number of bytes that are available to the entries of `partition`. */
static uint64_t get_capacity(const struct partition *partition)
{
    uint64_t pinned = partition == &positive_entries ? pinned_bytes : 0;
    return partition->limit - MIN(pinned, get_reservation_limit());
}

static void enforce_limit(struct partition *partition)
{
    while (partition->used > get_capacity(partition))
        evict_entry(partition);
    update_size_metric();
}

void cache_charge(struct cache_entry *file, size_t size)
{
    struct partition *partition = get_partition(file);
    file->cost += size;
    if (file->is_cached) {
        s3fifo_grow(&partition->policy, &file->eviction_node, size);
        partition->used += size;
    } else {
        pinned_bytes += size;
    }
    enforce_limit(partition);
}

bool cache_allows_body_size(uint64_t size)
{
    return size <= (positive_entries.limit + negative_entries.limit) / 4;
}

static bool is_reservation_allowed(void)
{
    return !is_draining && pinned_bytes <= positive_entries.limit / 2;
}

/* Any thread. Unlike cache_reserve, it evicts nothing. */
static bool reserve_free_bytes(uint64_t size)
{
    if (!is_reservation_allowed())
        return false;
    if ((pinned_bytes += size) + positive_entries.used <= get_reservation_limit())
        return true;
    pinned_bytes -= size;
    return false;
}

/* Evicting an entry that a response references pins its bytes, which also terminates the loop. */
bool cache_reserve(uint64_t size)
{
    while (!reserve_free_bytes(size)) {
        if (!is_reservation_allowed() || pinned_bytes + size > get_reservation_limit() ||
            !evict_entry(&positive_entries))
            return false;
    }
    update_size_metric();
    return true;
}

void cache_unreserve(uint64_t size)
{
    pinned_bytes -= size;
    update_size_metric();
}

bool cache_is_evicting(void)
{
    return uv_now(uv_default_loop()) < positive_entries.evicting_until_ms;
}

static void on_file_change(void *file)
{
    cache_remove(file);
}

static void log_watch_error(const struct cache_entry *file, int error)
{
    static bool has_logged;
    if (has_logged)
        return;
    has_logged = true;
    log_warning("cannot watch the parent directories of %s with inotify (%s): such files are "
                "revalidated on every request. Workers need read permission on each parent "
                "directory; also check fs.inotify.max_user_watches and max_user_instances",
                file->real_path, strerror(error));
}

/* Revalidating an unwatched negative entry would cost as much as loading it again. */
static bool is_cacheable(const struct cache_entry *file)
{
    return file->kind <= FILE_DIRECTORY || (file->is_watched && file->kind <= FILE_FORBIDDEN);
}

static void insert_entry(struct cache_load *load)
{
    struct cache_entry *file = load->file;
    if (!hash_table_insert(&file->root->files, &file->link, cache_entry_get_path(file)))
        return;
    file->watcher = load->shared.watcher;
    file->watcher->on_change = on_file_change;
    file->watcher->owner = cache_entry_retain(file);
    load->shared.watcher = nullptr;
    file->is_cached = true;
    struct partition *partition = get_partition(file);
    pinned_bytes -= file->cost;
    file->cost += ENTRY_OVERHEAD_BYTES;
    partition->used += file->cost;
    /* Different roots can have the same path. */
    uint64_t hash = file->link.hash + (uintptr_t)file->root;
    s3fifo_insert(&partition->policy, &file->eviction_node, hash, file->cost,
                  get_capacity(partition));
    enforce_limit(partition);
}

/* The size of the file is not known yet, so the reservation is for the largest body. */
static bool run_load(struct job *job)
{
    struct cache_load *load = CONTAINER_OF(job, struct cache_load, shared.job);
    if (load->load_mode == LOAD_CONTENT &&
        !(cache_allows_body_size(ETAG_CONTENT_LIMIT) && reserve_free_bytes(ETAG_CONTENT_LIMIT)))
        load->load_mode = LOAD_METADATA;
    load->file = cache_entry_load(load->root, load->path, load->shared.watcher, load->load_mode);
    uint64_t reserved = load->load_mode == LOAD_CONTENT ? ETAG_CONTENT_LIMIT : 0;
    pinned_bytes += (load->file ? load->file->cost : 0) - reserved;
    return false;
}

/* The result is cached as an entry, not as a job. */
static bool finish_load(struct shared_job *shared)
{
    struct cache_load *load = CONTAINER_OF(shared, struct cache_load, shared);
    struct cache_entry *file = load->file;
    if (!file)
        return false;
    file->validation_epoch = load->validation_epoch;
    file->validated_at_ms = load->submitted_at_ms;
    if (file->needs_writeback)
        writeback_start(file->root->work_queue, file->real_path);
    file->is_watched = !load->shared.watcher->watch_error;
    if (!file->is_watched && file->kind == FILE_REGULAR)
        log_watch_error(file, load->shared.watcher->watch_error);
    if (shared_job_is_in_table(shared) && !is_draining && is_cacheable(file))
        insert_entry(load);
    return false;
}

static void destroy_load(struct shared_job *shared)
{
    struct cache_load *load = CONTAINER_OF(shared, struct cache_load, shared);
    cache_entry_release(load->file);
    free(load);
}

static struct cache_load *start_load(struct document_root *root, struct str path,
                                     enum load_mode load_mode)
{
    static const struct shared_job_kind kind = {run_load, finish_load, destroy_load};
    struct cache_load *load = malloc(sizeof *load + path.length);
    if (!load)
        return nullptr;
    *load = (struct cache_load){
        .root = root,

        .validation_epoch = input_epoch_get_current(),
        .submitted_at_ms = uv_now(uv_default_loop()),
        .load_mode = load_mode,
        .path = {load->path_storage, path.length},
    };
    str_copy_to(load->path_storage, path);
    if (!shared_job_init(&load->shared, &kind)) {
        shared_job_release(&load->shared);
        return nullptr;
    }
    struct shared_job_table *table = load_mode == LOAD_DESCRIPTOR ? nullptr : &root->loads;
    return shared_job_submit(&load->shared, root->work_queue, table, load->path) ? load : nullptr;
}

struct cache_load *cache_share_load(struct document_root *root, struct str path)
{
    struct shared_job *shared = shared_job_find(&root->loads, path);
    if (shared)
        return CONTAINER_OF(shared, struct cache_load, shared);
    return start_load(root, path, cache_is_evicting() ? LOAD_METADATA : LOAD_CONTENT);
}

struct cache_load *cache_start_private_load(struct document_root *root, struct str path)
{
    return start_load(root, path, LOAD_DESCRIPTOR);
}
