#include "store/quota.h"

#include "base/buffer.h"
#include "base/log.h"
#include "base/shared_resource.h"
#include "net/connection.h"
#include "store/store_path.h"
#include "store/usage_scan.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

/* Eviction frees this fraction of max_size in addition, so that scans are infrequent. */
static constexpr int HEADROOM_DIVISOR = 10;
/* The minimum interval before a requested rescan, as a multiple of the last scan's duration. */
static constexpr int RESCAN_INTERVAL_FACTOR = 20;
static constexpr uint64_t MIN_RESCAN_INTERVAL_NS = 100 * 1000 * 1000;
static constexpr useconds_t LOCK_RETRY_DELAY_US = 2000;
static constexpr int MAX_LOCK_ATTEMPTS = 100;

/* In shared memory, so a layout change needs a new resource name. Times are from uv_hrtime. */
struct usage {
    _Atomic int64_t bytes;
    _Atomic uint64_t scanned_at_ns, scan_duration_ns; /* of the last complete scan, or 0 */
    _Atomic uint64_t protected_inode;                 /* of the file that was committed last */
    _Atomic uint64_t eviction_count;
    /* Evicted for a full disk since the last commit or reload, less what uploads then wrote. */
    _Atomic uint64_t unreused_bytes;
    _Atomic uint64_t reclaim_limit; /* for `unreused_bytes`, as of the last scan */
};

struct quota {
    struct hash_table_link link; /* in `lock_owners` if it owns `thread_lock` */
    struct store *store;
    struct usage *usage;
    int descriptor; /* of `usage`; its fcntl lock serialises maintenance across workers */
    /* Threads share an fcntl lock, so a worker's routes to one store also share this flag. */
    atomic_bool owned_thread_lock, *thread_lock;
    int64_t limit;
    struct counter *evictions;

    struct job maintenance_job;
    struct timed_wait timed_wait;
    bool is_maintenance_running;
    uint64_t rescan_requested_at_ns;       /* a scan that started earlier is outdated */
    _Atomic uint64_t unreported_evictions; /* not yet in `evictions` */
    uint64_t skipped_bytes; /* of the last round's candidates; guarded by `thread_lock` */
    bool is_blocked;        /* another round would make no progress */
    int eviction_error;     /* an errno value, if that is because no file can be removed */
};

/* One pass over the candidates of a usage scan. */
struct eviction_round {
    const char *target_path; /* of the upload that found the disk full; nullptr for max_size */
    struct usage_scan scan;
    uint64_t freed_bytes, skipped_bytes;
    uint64_t budget_bytes; /* with `target_path`: only the first file may exceed it */
    bool has_progress;     /* a candidate was evicted, or a request removed or replaced it */
    bool has_lock_timeout;
    int error; /* of the last removal that failed */
};

static struct hash_table lock_owners; /* by the path of the store */

static struct usage *map_usage(const struct route_config *route, int *descriptor,
                               struct error_message *error_message)
{
    struct buffer name = {};
    buffer_printf(&name, "store usage 3 %s", route->store.directory.data);
    struct usage *usage =
        name.failed ? nullptr : shared_resource_map(buffer_get_view(&name), sizeof *usage);
    if (usage)
        *descriptor = shared_resource_find(buffer_get_view(&name))->descriptor;
    else
        error_message_set(error_message, "cannot map the shared usage counter of store = %s: %s",
                          route->store.directory.data, strerror(errno));
    buffer_free(&name);
    return usage;
}

bool quotas_prepare(const struct config *config, struct error_message *error_message)
{
    for (size_t index = 0; index < config->route_count; index++) {
        if (!config->routes[index].store.max_size)
            continue;
        struct usage *usage = map_usage(&config->routes[index], &(int){}, error_message);
        if (!usage)
            return false;
        usage->unreused_bytes = 0;
        munmap(usage, sizeof *usage);
    }
    return true;
}

bool quota_allows_size(const struct quota *quota, uint64_t added_bytes, uint64_t removed_bytes)
{
    if (!quota || (added_bytes <= removed_bytes && !quota->store->config->store.evict))
        return true;
    int64_t other_bytes =
        quota->store->config->store.evict ? 0 : quota->usage->bytes - (int64_t)removed_bytes;
    return MAX(other_bytes, 0) + added_bytes <= (uint64_t)quota->limit;
}

void quota_record_change(struct quota *quota, uint64_t added_bytes, uint64_t removed_bytes)
{
    if (quota)
        quota->usage->bytes += (int64_t)added_bytes - (int64_t)removed_bytes;
}

static bool needs_eviction(const struct quota *quota)
{
    return quota->store->config->store.evict && quota->usage->bytes > quota->limit;
}

static int64_t get_low_watermark(const struct quota *quota)
{
    return quota->limit - quota->limit / HEADROOM_DIVISOR;
}

void quota_record_commit(struct quota *quota, int descriptor)
{
    if (!quota || !quota->store->config->store.evict)
        return;
    quota->usage->unreused_bytes = 0;
    struct file_stat metadata;
    if (file_stat_from_descriptor(descriptor, &metadata) == 0)
        quota->usage->protected_inode = metadata.identity.inode;
}

void quota_record_write(struct quota *quota, uint64_t length)
{
    uint64_t bytes = quota ? quota->usage->unreused_bytes : 0;
    while (bytes && !atomic_compare_exchange_weak(&quota->usage->unreused_bytes, &bytes,
                                                  bytes - MIN(bytes, length)))
        ;
}

static bool is_protected(const struct quota *quota, const struct eviction_round *round,
                         const struct store_path *target)
{
    if (round->target_path)
        return strcmp(target->path, round->target_path) == 0;
    return target->metadata.identity.inode == quota->usage->protected_inode &&
           target->metadata.size <= (uint64_t)quota->limit;
}

/* Requires the commit lock. A file that was replaced since the scan is no longer a candidate. */
static bool remove_candidate(struct quota *quota, struct eviction_round *round,
                             struct store_path *target, const struct eviction_candidate *candidate)
{
    int error = store_path_resolve(target);
    bool is_unchanged =
        S_ISREG(target->metadata.mode) &&
        memcmp(&target->metadata.modified, &candidate->modified, sizeof candidate->modified) == 0;
    if (error == ENOTDIR || (!error && !is_unchanged)) {
        round->has_progress = true;
        return false;
    }
    if (!error && is_protected(quota, round, target)) {
        round->skipped_bytes += candidate->size;
        return false;
    }
    if (error || (error = store_path_remove_entry(target))) {
        round->skipped_bytes += candidate->size;
        round->error = error == ENOENT ? EPERM : error; /* ENOENT means a protected file */
        return false;
    }
    quota_record_change(quota, 0, target->metadata.size);
    store_path_remove_empty_parents(target);
    return true;
}

/* False if the commit lock is unavailable. */
static bool evict_candidate(struct quota *quota, struct eviction_round *round,
                            const struct eviction_candidate *candidate)
{
    struct store_path target = store_path_create(quota->store, candidate->path);
    int error = store_path_open_root(&target) ? EIO : EWOULDBLOCK;
    for (int attempt = 0; attempt < MAX_LOCK_ATTEMPTS && error == EWOULDBLOCK; attempt++)
        error = store_path_lock(&target);
    bool is_removed = !error && remove_candidate(quota, round, &target, candidate);
    if (!error)
        store_path_unlock(&target);
    if (is_removed && round->target_path)
        quota->usage->unreused_bytes += candidate->allocated_bytes;
    store_path_close(&target); /* frees the blocks, which eviction_count must not precede */
    if (is_removed) {
        quota->unreported_evictions++;
        quota->usage->eviction_count++;
        round->freed_bytes += candidate->allocated_bytes;
        round->has_progress = true;
    }
    return !error;
}

/* Below the limit, a file is not evicted if that would free more than the headroom. */
static bool should_evict(const struct quota *quota, const struct eviction_round *round,
                         const struct eviction_candidate *candidate)
{
    if (round->target_path)
        return !round->freed_bytes ||
               round->freed_bytes + candidate->allocated_bytes <= round->budget_bytes;
    int64_t bytes = quota->usage->bytes;
    return !connections_are_draining() &&
           (bytes > quota->limit || bytes - (int64_t)candidate->size >= get_low_watermark(quota));
}

static void evict_candidates(struct quota *quota, struct eviction_round *round)
{
    for (size_t index = 0; index < round->scan.count && !round->has_lock_timeout; index++) {
        if (!should_evict(quota, round, &round->scan.candidates[index]))
            break;
        round->has_lock_timeout = !evict_candidate(quota, round, &round->scan.candidates[index]);
    }
    quota->skipped_bytes = round->skipped_bytes;
}

/* Whether another round could evict what this one did not. */
static bool has_more_candidates(const struct eviction_round *round)
{
    return round->has_progress || round->scan.count < round->scan.file_count;
}

/* Corrects the usage counter, and lists candidates for `excess` bytes. A file that is committed
 * during the scan may be counted twice until the next one. More than `excess` is listed, since a
 * candidate may be a protected file or in a directory that is not writable. */
static bool scan_store(struct quota *quota, struct eviction_round *round, uint64_t excess)
{
    struct usage *usage = quota->usage;
    uint64_t start_ns = uv_hrtime(),
             candidate_bytes = excess ? 2 * (excess + quota->skipped_bytes) : 0;
    int64_t initial_bytes = usage->bytes;
    int error = usage_scan_run(&round->scan, quota->store, candidate_bytes,
                               round->target_path ? SCAN_FOR_FULL_DISK : SCAN_FOR_MAX_SIZE);
    if (!error) {
        usage->bytes += (int64_t)round->scan.total_bytes - initial_bytes;
        usage->scan_duration_ns = uv_hrtime() - start_ns;
        usage->scanned_at_ns = start_ns;
    } else if (error != ECANCELED) {
        log_error("cannot scan the disk usage of store = %s: %s",
                  quota->store->config->store.directory.data, strerror(error));
    }
    return !error;
}

static void scan_and_evict(struct quota *quota)
{
    struct eviction_round round = {};
    int64_t excess =
        needs_eviction(quota) ? MAX(quota->usage->bytes - get_low_watermark(quota), 1) : 0;
    bool is_scanned = scan_store(quota, &round, excess);
    if (is_scanned && excess && needs_eviction(quota))
        evict_candidates(quota, &round);
    if (!has_more_candidates(&round) && round.scan.total_bytes > (uint64_t)quota->limit)
        quota->eviction_error = round.error;
    quota->is_blocked = !is_scanned || round.has_lock_timeout || quota->eviction_error;
    usage_scan_free(&round.scan);
}

static bool set_lock(const struct quota *quota, short type)
{
    return fcntl(quota->descriptor, F_SETLK, &(struct flock){.l_type = type}) == 0;
}

static bool try_lock_maintenance(struct quota *quota)
{
    if (atomic_exchange(quota->thread_lock, true))
        return false;
    if (set_lock(quota, F_WRLCK))
        return true;
    *quota->thread_lock = false;
    return false;
}

static void unlock_maintenance(struct quota *quota)
{
    set_lock(quota, F_UNLCK);
    *quota->thread_lock = false;
}

uint64_t quota_get_eviction_count(const struct quota *quota)
{
    return quota ? quota->usage->eviction_count : 0;
}

/* The bytes that count against `reclaim_limit`. */
static uint64_t get_spent_bytes(const struct quota *quota, struct space_request request)
{
    uint64_t unreused_bytes = request.needs_inodes ? 0 : quota->usage->unreused_bytes;
    return MAX(unreused_bytes, request.evicted_bytes ? *request.evicted_bytes : 0);
}

static bool evict_for_upload(struct quota *quota, struct space_request request)
{
    struct usage *usage = quota->usage;
    uint64_t spent_bytes = get_spent_bytes(quota, request);
    if (spent_bytes && spent_bytes >= usage->reclaim_limit)
        return false;
    struct eviction_round round = {.target_path = request.path};
    bool can_fit = scan_store(quota, &round, MAX(usage->bytes / HEADROOM_DIVISOR, 1)) &&
                   round.scan.allocated_bytes >= request.missing_bytes;
    if (can_fit) {
        usage->reclaim_limit = (round.scan.allocated_bytes + spent_bytes) / HEADROOM_DIVISOR;
        round.budget_bytes = usage->reclaim_limit - MIN(spent_bytes, usage->reclaim_limit);
        evict_candidates(quota, &round);
    }
    if (request.evicted_bytes)
        *request.evicted_bytes += round.freed_bytes;
    bool should_retry = can_fit && !round.has_lock_timeout && has_more_candidates(&round);
    usage_scan_free(&round.scan);
    return should_retry;
}

/* Of concurrent uploads that find the disk full, one evicts and the others only retry. */
bool quota_reclaim_space(struct quota *quota, struct space_request request)
{
    if (!try_lock_maintenance(quota)) {
        usleep(LOCK_RETRY_DELAY_US);
        return true;
    }
    bool should_retry =
        quota->usage->eviction_count != request.eviction_count || evict_for_upload(quota, request);
    unlock_maintenance(quota);
    return should_retry;
}

void quota_report_evictions(struct quota *quota)
{
    if (quota && quota->unreported_evictions)
        counter_add(quota->evictions, (int64_t)atomic_exchange(&quota->unreported_evictions, 0));
}

static bool run_maintenance(struct job *job)
{
    struct quota *quota = CONTAINER_OF(job, struct quota, maintenance_job);
    if (connections_are_draining())
        return false;
    if (!try_lock_maintenance(quota)) {
        usleep(LOCK_RETRY_DELAY_US);
        return true;
    }
    if (needs_eviction(quota) || quota->usage->scanned_at_ns < quota->rescan_requested_at_ns)
        scan_and_evict(quota);
    unlock_maintenance(quota);
    return false;
}

static void start_maintenance(struct quota *quota);

static void on_maintenance_done(struct job *job)
{
    struct quota *quota = CONTAINER_OF(job, struct quota, maintenance_job);
    quota->is_maintenance_running = false;
    quota_report_evictions(quota);
    if (needs_eviction(quota) && quota->eviction_error)
        log_error("%s is larger than max_size, and its oldest files cannot be removed: %s",
                  quota->store->config->store.directory.data, strerror(quota->eviction_error));
    if (needs_eviction(quota) && !quota->is_blocked && !connections_are_draining())
        start_maintenance(quota);
    else
        timed_wait_finish(&quota->timed_wait);
}

static void start_maintenance(struct quota *quota)
{
    static const struct job_kind kind = {.work = run_maintenance, .release = on_maintenance_done};
    if (quota->is_maintenance_running)
        return;
    quota->is_maintenance_running = true;
    quota->is_blocked = false;
    quota->eviction_error = 0;
    work_queue_submit(&quota->store->work_queue, &quota->maintenance_job, &kind);
}

/* All routes are closed together, when no maintenance job is running. */
static atomic_bool *find_thread_lock(struct quota *quota)
{
    struct str path = quota->store->config->store.directory;
    struct hash_table_link *link = hash_table_find(&lock_owners, path);
    if (link)
        return CONTAINER_OF(link, struct quota, link)->thread_lock;
    return hash_table_insert(&lock_owners, &quota->link, path) ? &quota->owned_thread_lock
                                                               : nullptr;
}

struct quota *quota_open(struct store *store, struct error_message *error_message)
{
    struct quota *quota = malloc(sizeof *quota);
    if (!quota) {
        error_message_set(error_message, "out of memory");
        return nullptr;
    }
    *quota = (struct quota){.store = store,
                            .limit = (int64_t)store->config->store.max_size,
                            .evictions = stats_open(METRIC_STORE_EVICTIONS, store->config->name),
                            .maintenance_job.background = true,
                            .rescan_requested_at_ns = uv_hrtime()};
    list_init(&quota->timed_wait.waiters);
    if (!(quota->usage = map_usage(store->config, &quota->descriptor, error_message))) {
        free(quota);
        return nullptr;
    }
    if (!(quota->thread_lock = find_thread_lock(quota))) {
        quota_close(quota);
        error_message_set(error_message, "out of memory");
        return nullptr;
    }
    start_maintenance(quota);
    return quota;
}

void quota_close(struct quota *quota)
{
    if (!quota)
        return;
    if (quota->thread_lock == &quota->owned_thread_lock)
        hash_table_remove(&lock_owners, &quota->link);
    if (lock_owners.count == 0)
        hash_table_free(&lock_owners);
    munmap(quota->usage, sizeof *quota->usage);
    free(quota);
}

bool quota_is_usage_known(const struct quota *quota)
{
    return !quota || quota->usage->scanned_at_ns != 0;
}

struct job *quota_get_blocking_job(struct quota *quota)
{
    if (!quota || (quota_is_usage_known(quota) &&
                   !(needs_eviction(quota) &&
                     quota->usage->bytes > quota->limit + quota->limit / HEADROOM_DIVISOR)))
        return nullptr;
    start_maintenance(quota);
    return &quota->maintenance_job;
}

void quota_request_rescan(struct quota *quota)
{
    if (!quota || quota->is_maintenance_running)
        return;
    uint64_t now = uv_hrtime(),
             interval_ns = MAX(RESCAN_INTERVAL_FACTOR * quota->usage->scan_duration_ns,
                               MIN_RESCAN_INTERVAL_NS);
    if (now < quota->usage->scanned_at_ns + interval_ns)
        return;
    quota->rescan_requested_at_ns = now;
    start_maintenance(quota);
}

struct timed_wait *quota_start_eviction(struct quota *quota)
{
    if (!quota || !needs_eviction(quota))
        return nullptr;
    start_maintenance(quota);
    if (!deadline_is_armed(&quota->timed_wait.deadline))
        timed_wait_start(&quota->timed_wait);
    return &quota->timed_wait;
}
