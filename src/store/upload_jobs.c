#include "store/upload_jobs.h"

#include "store/quota.h"

#include <assert.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <unistd.h>

static constexpr useconds_t DATE_POLL_INTERVAL_US = 4000;

static struct upload_transaction *get_transaction(struct job *job)
{
    return CONTAINER_OF(job, struct upload_transaction, operation.job);
}

static const struct route_config *get_config(const struct upload_transaction *transaction)
{
    return transaction->operation.target.store->config;
}

static void set_state(struct upload_transaction *transaction, enum transaction_state state)
{
    [[maybe_unused]] static constexpr unsigned successors[] = {
        [TRANSACTION_WRITING] = 1 << TRANSACTION_VERIFIED | 1 << TRANSACTION_DATA_LOST,
        [TRANSACTION_VERIFIED] = 1 << TRANSACTION_FLUSHED | 1 << TRANSACTION_DATA_LOST,
        [TRANSACTION_FLUSHED] = 1 << TRANSACTION_PUBLISHED,
        [TRANSACTION_PUBLISHED] = 0,
        [TRANSACTION_DATA_LOST] = 0,
    };
    assert(successors[transaction->state] & 1 << state);
    transaction->state = state;
}

static bool is_retry_safe(const struct upload_transaction *transaction)
{
    return transaction->state != TRANSACTION_PUBLISHED &&
           transaction->state != TRANSACTION_DATA_LOST;
}

static bool check_quota(struct upload_transaction *transaction, uint64_t size)
{
    return quota_allows_size(transaction->operation.target.store->quota, size,
                             transaction->replaced_size) ||
           write_operation_reject(&transaction->operation, 507,
                                  "the store would be larger than max_size");
}

static bool check_target(struct upload_transaction *transaction, uint64_t size)
{
    struct write_operation *operation = &transaction->operation;
    struct store_path *target = &operation->target;
    int error = store_path_resolve(target);
    if (!write_operation_check_error(operation, S_ISDIR(target->metadata.mode) ? EISDIR : error))
        return false;
    transaction->is_replacement = target->entry_descriptor >= 0;
    transaction->replaced_size = target->metadata.size;
    return write_operation_check_preconditions(operation) && check_quota(transaction, size);
}

/* Eviction waits until a write fails, so that a declared length alone deletes nothing. */
static int check_disk(const struct store_path *target, uint64_t size)
{
    struct statfs disk;
    if (faccessat(target->directory, ".", W_OK, AT_EACCESS) < 0)
        return errno;
    if (fstatfs(target->root_descriptor, &disk) < 0 || disk.f_blocks == 0)
        return 0;
    uint64_t block_count = target->store->config->store.evict ? disk.f_blocks : disk.f_bavail;
    return size > block_count * disk.f_frsize ? ENOSPC : 0;
}

/* Without the commit lock, the file can change while its ETag is read; the commit then decides. */
bool upload_jobs_precheck(struct job *job)
{
    struct upload_transaction *transaction = get_transaction(job);
    struct write_operation *operation = &transaction->operation;
    uint64_t size = MAX(operation->request->body_length, 0);
    if (write_operation_check_error(operation, store_path_open_root(&operation->target)) &&
        check_target(transaction, size))
        write_operation_check_error(operation, check_disk(&operation->target, size));
    if (operation->error == ESTALE)
        write_operation_clear_error(operation);
    store_path_close(&operation->target);
    return false;
}

/* Writes the unwritten remainder of the working slice. */
static bool append_slice(struct upload_transaction *transaction)
{
    struct write_operation *operation = &transaction->operation;
    struct str slice = str_skip(buffer_get_view(&transaction->body.working),
                                transaction->staged.size - transaction->slice_offset);
    uint64_t initial_size = transaction->staged.size;
    int error = store_path_open_root(&operation->target);
    if (!error)
        error = staging_append(&transaction->staged, &operation->target, slice);
    quota_record_write(operation->target.store->quota, transaction->staged.size - initial_size);
    return write_operation_check_error(operation, error);
}

/* write_operation_check_error for an operation that cannot be retried. */
static bool check_writeback(struct upload_transaction *transaction, int error)
{
    if (error)
        set_state(transaction, TRANSACTION_DATA_LOST);
    return write_operation_check_error(&transaction->operation, error);
}

/* An upload needs an inode for each component of `path`, and one for the staging directory. */
static bool is_out_of_inodes(const struct statfs *disk, const char *path)
{
    size_t inode_count = 2;
    for (; *path; path++)
        inode_count += *path == '/';
    return disk->f_files && disk->f_bavail && disk->f_ffree < inode_count;
}

/* A body of unknown length is assumed to be half complete, so that the retries of one that can
 * never fit do not evict the whole store, a tenth at a time. */
static struct space_request create_space_request(struct upload_transaction *transaction,
                                                 const struct statfs *disk, uint64_t eviction_count)
{
    const char *path = transaction->operation.target.path;
    int64_t length = transaction->operation.request->body_length;
    int64_t staged_size = (int64_t)transaction->staged.size;
    int64_t missing_bytes = (length == LENGTH_UNKNOWN ? 2 * staged_size : length) - staged_size -
                            (int64_t)(disk->f_bavail * disk->f_frsize);
    return (struct space_request){
        .path = path,
        .eviction_count = eviction_count,
        .missing_bytes = missing_bytes > 0 ? missing_bytes + transaction->replaced_size : 0,
        .evicted_bytes = length == LENGTH_UNKNOWN ? &transaction->evicted_bytes : nullptr,
        .needs_inodes = is_out_of_inodes(disk, path)};
}

/* After a failed step: evicts if the disk is full. True if the step should be retried. On NFS, the
 * error of a write can be that of an earlier one, whose data is lost. */
static bool recover_from_full_disk(struct upload_transaction *transaction, uint64_t eviction_count)
{
    struct write_operation *operation = &transaction->operation;
    struct statfs disk;
    if ((operation->error != ENOSPC && operation->error != EDQUOT) ||
        !get_config(transaction)->store.evict ||
        fstatfs(operation->target.root_descriptor, &disk) < 0)
        return false;
    /* An upload that will be rejected evicts nothing. */
    if (is_retry_safe(transaction) &&
        !check_target(transaction, transaction->slice_offset + transaction->body.working.length))
        return false;
    struct space_request request = create_space_request(transaction, &disk, eviction_count);
    if (!quota_reclaim_space(operation->target.store->quota, request) ||
        !is_retry_safe(transaction) ||
        (disk.f_type == NFS_SUPER_MAGIC && transaction->staged.size &&
         transaction->state != TRANSACTION_FLUSHED))
        return false;
    write_operation_clear_error(operation);
    return true;
}

bool upload_jobs_clean_up(struct job *job)
{
    struct upload_transaction *transaction = get_transaction(job);
    staging_close(&transaction->staged, &transaction->operation.target);
    store_path_close(&transaction->operation.target);
    return false;
}

bool upload_jobs_write(struct job *job)
{
    struct upload_transaction *transaction = get_transaction(job);
    uint64_t eviction_count = quota_get_eviction_count(transaction->operation.target.store->quota);
    bool is_written =
        check_quota(transaction, transaction->slice_offset + transaction->body.working.length) &&
        append_slice(transaction) &&
        (!get_config(transaction)->store.sync ||
         check_writeback(transaction, staging_write_behind(&transaction->staged)));
    if (!is_written)
        return recover_from_full_disk(transaction, eviction_count) || upload_jobs_clean_up(job);
    transaction->slice_offset = transaction->staged.size;
    return false;
}

static bool is_replay_pending(const struct upload_transaction *transaction)
{
    return transaction->verification.late_algorithms &&
           transaction->replayed_size < transaction->slice_offset;
}

/* A trailer can name an algorithm that was not computed while the body arrived. */
static int replay_slice(struct upload_transaction *transaction)
{
    size_t length = MIN(transaction->slice_offset - transaction->replayed_size, MIB);
    char *bytes = malloc(length);
    int error = bytes ? file_stat_read_range(transaction->staged.descriptor, bytes, length,
                                             (off_t)transaction->replayed_size)
                      : ENOMEM;
    if (!error)
        digest_verification_replay(&transaction->verification, (struct str){bytes, length});
    transaction->replayed_size += length;
    free(bytes);
    return error;
}

static bool verify_digests(struct upload_transaction *transaction)
{
    struct write_operation *operation = &transaction->operation;
    digest_verification_update(&transaction->verification,
                               buffer_get_view(&transaction->body.working));
    if (!digest_verification_finish(&transaction->verification, &transaction->sha256))
        return write_operation_reject(operation, 400,
                                      "the body does not match its declared digest");
    char buffer[2 * DIGEST_MAXIMUM_SIZE];
    return !get_config(transaction)->store.content_addressed ||
           str_equal(str_from(basename(operation->target.path)),
                     str_format_hex(buffer, transaction->sha256.bytes, transaction->sha256.size)) ||
           write_operation_reject(operation, 400, "the name is not the SHA-256 of the body");
}

static int read_etag(struct upload_transaction *transaction)
{
    struct file_stat metadata;
    int error = file_stat_from_descriptor(transaction->staged.descriptor, &metadata);
    return error
               ? error
               : etag_from_descriptor(transaction->etag, &metadata, transaction->staged.descriptor);
}

static bool has_multiple_slices(const struct upload_transaction *transaction)
{
    return transaction->staged.size > transaction->body.working.length;
}

/* NFS and FUSE may report a write error only to close(2), and the descriptor is still needed. */
static int close_duplicate(int descriptor)
{
    int copy = fcntl(descriptor, F_DUPFD_CLOEXEC, 0);
    return copy < 0 || close(copy) < 0 ? errno : 0;
}

/* ext4 starts writeback when a file is renamed over another. Start it here, outside the lock. */
static int flush_file(struct upload_transaction *transaction)
{
    int descriptor = transaction->staged.descriptor;
    if (transaction->body.working.length == 0) /* the mtime may be old */
        futimens(descriptor, nullptr);
    if (get_config(transaction)->store.sync)
        return fsync(descriptor) < 0 ? errno : 0;
    if (transaction->is_replacement && has_multiple_slices(transaction))
        sync_file_range(descriptor, 0, 0, SYNC_FILE_RANGE_WRITE);
    return close_duplicate(descriptor);
}

static bool finalize_file(struct upload_transaction *transaction)
{
    struct write_operation *operation = &transaction->operation;
    if (transaction->state == TRANSACTION_WRITING) {
        if (!verify_digests(transaction))
            return false;
        set_state(transaction, TRANSACTION_VERIFIED);
    }
    if (!append_slice(transaction) || !check_writeback(transaction, flush_file(transaction)))
        return false;
    if (transaction->staged.size > ETAG_CONTENT_LIMIT)
        return true;
    if (has_multiple_slices(transaction))
        return write_operation_check_error(operation, read_etag(transaction));
    etag_from_bytes(transaction->etag, buffer_get_view(&transaction->body.working));
    return true;
}

/* A large file's ETag depends on its ctime, which the rename updates. Returns false with no
 * `status` if the commit must wait for the next second. */
static bool commit_file(struct upload_transaction *transaction)
{
    struct write_operation *operation = &transaction->operation;
    uint64_t size = transaction->staged.size;
    if (!check_target(transaction, size) || write_operation_is_date_current(operation) ||
        !write_operation_check_error(operation,
                                     staging_publish(&transaction->staged, &operation->target)))
        return false;
    quota_record_change(operation->target.store->quota, size, transaction->replaced_size);
    quota_record_commit(operation->target.store->quota, transaction->staged.descriptor);
    set_state(transaction, TRANSACTION_PUBLISHED);
    return size <= ETAG_CONTENT_LIMIT ||
           write_operation_check_error(operation, read_etag(transaction));
}

/* The slice ends after a blocking flush, so that nothing is committed for a request that has timed
 * out with 503 in the meantime. */
bool upload_jobs_commit(struct job *job)
{
    struct upload_transaction *transaction = get_transaction(job);
    struct write_operation *operation = &transaction->operation;
    if (is_replay_pending(transaction))
        return write_operation_check_error(operation, replay_slice(transaction)) ||
               upload_jobs_clean_up(job);
    uint64_t eviction_count = quota_get_eviction_count(operation->target.store->quota);
    if (transaction->state != TRANSACTION_FLUSHED && finalize_file(transaction)) {
        set_state(transaction, TRANSACTION_FLUSHED);
        if (get_config(transaction)->store.sync || has_multiple_slices(transaction))
            return true;
    }
    if (transaction->state == TRANSACTION_FLUSHED && write_operation_lock(operation)) {
        bool is_committed = commit_file(transaction);
        store_path_unlock(&operation->target);
        if (is_committed) {
            write_operation_sync(operation);
        } else if (!operation->status) {
            operation->lock_wait_start_ns = 0;
            usleep(DATE_POLL_INTERVAL_US);
            return true;
        }
    } else if (!operation->status) {
        return true;
    }
    return recover_from_full_disk(transaction, eviction_count) || upload_jobs_clean_up(job);
}
