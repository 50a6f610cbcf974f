#include "files/checksum.h"

#include "base/log.h"
#include "event/input_epoch.h"
#include "files/resolve.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

static constexpr size_t INLINE_HASH_MAX_SIZE = 4 * KIB;
static constexpr size_t SLICE_SIZE = 512 * KIB;
static constexpr size_t MAX_CACHED_CHECKSUMS = 65536;

/* A small file's ETag is a content hash, so the key is valid even if the file is not settled. */
struct checksum_key {
    struct file_stat metadata;
    char etag[ETAG_LENGTH];
    uint8_t algorithm;
};

/* Its watcher detects writes that do not change the metadata. */
struct checksum {
    struct shared_job shared;
    struct checksum_key key;
    struct hash_job *hash_job; /* nullptr once the job has finished */
    int error;
    struct digest_value value;
};

/* Alternates between the root's work queue, to read a slice, and the compute queue, so that a
 * stalled disk blocks no hashing thread and hashing uses at most one thread for each core. */
struct hash_job {
    struct watcher *watcher;
    struct cache_entry *file;
    const char *content; /* if the content is cached */
    int descriptor;
    struct file_stat metadata;
    struct range range;
    struct append_guard guard; /* replaces `metadata` if is_guarded */
    uint64_t offset;
    struct digest digest;
    char *buffer;
};

static struct shared_job_table checksums;

void checksum_init(void)
{
    shared_job_table_init(&checksums, MAX_CACHED_CHECKSUMS);
}

void checksum_free_all(void)
{
    shared_job_table_free(&checksums);
}

static int open_file(struct hash_job *hash_job)
{
    const struct cache_entry *file = hash_job->file;
    struct resolution resolved;
    if (resolve_path(file->root, cache_entry_get_path(file), hash_job->watcher, false, &resolved) ==
        0)
        close(resolved.descriptor);
    int error = cache_entry_open(file, &hash_job->descriptor);
    if (!error)
        file_stat_wait_for_writer(hash_job->descriptor, &file->metadata);
    return error;
}

/* The guard costs a second read, so it is used only after a lookup was retried. */
static bool is_guarded(const struct hash_job *hash_job)
{
    return hash_job->file->descriptor >= 0;
}

static int check_slice(struct hash_job *hash_job, size_t length)
{
    if (!is_guarded(hash_job))
        return file_stat_refresh(hash_job->descriptor, &hash_job->metadata,
                                 hash_job->file->real_path);
    int error = append_guard_check(&hash_job->guard, hash_job->descriptor, hash_job->offset,
                                   (struct str){hash_job->buffer, length});
    append_guard_plan_ahead(&hash_job->guard, hash_job->offset);
    append_guard_plan_required(&hash_job->guard, hash_job->offset + length);
    return error;
}

static int read_slice(struct hash_job *hash_job, size_t length)
{
    int error = hash_job->descriptor < 0 ? open_file(hash_job) : 0;
    if (!error && !hash_job->buffer && !(hash_job->buffer = malloc(MAX(length, 1))))
        error = ENOMEM;
    if (!error)
        error = file_stat_read_range(hash_job->descriptor, hash_job->buffer, length,
                                     (off_t)hash_job->offset);
    return error ? error : check_slice(hash_job, length);
}

static bool run_hash_job(struct job *job)
{
    struct checksum *checksum = CONTAINER_OF(job, struct checksum, shared.job);
    struct hash_job *hash_job = checksum->hash_job;
    uint64_t size = hash_job->file->metadata.size;
    size_t length = MIN(size - hash_job->offset, SLICE_SIZE);
    if (!hash_job->content && job->work_queue != work_queue_get_compute()) {
        checksum->error = append_guard_has_work(&hash_job->guard)
                              ? append_guard_hash_slice(&hash_job->guard, hash_job->descriptor)
                              : read_slice(hash_job, length);
        if (!append_guard_has_work(&hash_job->guard))
            job->next_work_queue = work_queue_get_compute();
        return !checksum->error;
    }
    const char *bytes = hash_job->content ? hash_job->content + hash_job->offset : hash_job->buffer;
    digest_update(&hash_job->digest, (struct str){bytes, length});
    hash_job->offset += length;
    job->next_work_queue = hash_job->content ? nullptr : hash_job->file->root->work_queue;
    return hash_job->offset < size;
}

static void free_hash_job(struct hash_job *hash_job)
{
    if (hash_job->descriptor >= 0)
        work_queue_close_descriptor(hash_job->file->root->work_queue, hash_job->descriptor);
    cache_entry_release(hash_job->file);
    append_guard_free(&hash_job->guard);
    digest_free(&hash_job->digest);
    free(hash_job->buffer);
    free(hash_job);
}

static bool finish_hash_job(struct shared_job *shared)
{
    struct checksum *checksum = CONTAINER_OF(shared, struct checksum, shared);
    struct hash_job *hash_job = checksum->hash_job;
    if (!hash_job->content)
        inotify_watch_synchronize(input_epoch_get_stamp());
    if (shared->watcher->changed && !is_guarded(hash_job))
        checksum->error = ESTALE;
    bool is_complete = job_is_completed(&shared->job) && !checksum->error;
    bool is_verifiable =
        hash_job->content || !shared->watcher->watch_error || hash_job->file->is_settled;
    if (is_complete)
        checksum->value = digest_finish(&hash_job->digest);
    else if (checksum->error && checksum->error != ESTALE)
        log_error("cannot hash %s: %s", hash_job->file->real_path, strerror(checksum->error));
    free_hash_job(hash_job);
    checksum->hash_job = nullptr;
    return is_complete && is_verifiable;
}

static void destroy_checksum(struct shared_job *shared)
{
    struct checksum *checksum = CONTAINER_OF(shared, struct checksum, shared);
    if (checksum->hash_job)
        free_hash_job(checksum->hash_job);
    free(checksum);
}

static struct hash_job *create_hash_job(struct cache_entry *file, struct watcher *watcher)
{
    struct hash_job *hash_job = malloc(sizeof *hash_job);
    if (!hash_job)
        return nullptr;
    *hash_job = (struct hash_job){
        .watcher = watcher,
        .file = cache_entry_retain(file),
        .content = file->metadata.size <= ETAG_CONTENT_LIMIT ? file->plain.body.data : nullptr,
        .descriptor = -1,
        .metadata = file->metadata,
        .range = {0, file->metadata.size},
    };
    append_guard_init(&hash_job->guard, &file->metadata, file->real_path, file->baseline,
                      &hash_job->range, hash_job->range.length);
    hash_job->guard.has_grown = true;
    return hash_job;
}

static struct str get_key_bytes(const struct checksum_key *key)
{
    return (struct str){(const char *)key, sizeof *key};
}

static struct shared_job *start_hash_job(struct cache_entry *file, const struct checksum_key *key)
{
    static const struct shared_job_kind kind = {run_hash_job, finish_hash_job, destroy_checksum};
    struct checksum *checksum = calloc(1, sizeof *checksum);
    if (!checksum)
        return nullptr;
    struct shared_job *shared = &checksum->shared;
    memcpy(&checksum->key, key, sizeof *key);
    if (!shared_job_init(shared, &kind) ||
        !(checksum->hash_job = create_hash_job(file, shared->watcher)) ||
        !digest_start(&checksum->hash_job->digest, key->algorithm)) {
        shared_job_release(shared);
        return nullptr;
    }
    struct work_queue *work_queue =
        checksum->hash_job->content ? work_queue_get_compute() : file->root->work_queue;
    return shared_job_submit(shared, work_queue, &checksums, get_key_bytes(&checksum->key))
               ? shared
               : nullptr;
}

static void on_hashed(struct exchange *exchange, void *context, struct job *job)
{
    struct lookup *lookup = context;
    const struct checksum *checksum = CONTAINER_OF(job, struct checksum, shared.job);
    struct digest_value value = checksum->value; /* `on_digest` may invalidate `checksum` */
    if (checksum->error == ESTALE)
        lookup_retry(lookup);
    else if (checksum->error)
        exchange_fail(exchange, checksum->error == EIO ? 500 : 503, "the file cannot be hashed");
    else
        lookup->on_digest(lookup, &value);
}

static void hash_inline(struct lookup *lookup, enum digest_algorithm algorithm)
{
    const struct cached_body *body = &lookup->file->plain.body;
    struct digest digest = {};
    if (digest_start(&digest, algorithm)) {
        digest_update(&digest, (struct str){body->data, body->length});
        struct digest_value value = digest_finish(&digest);
        lookup->on_digest(lookup, &value);
    } else {
        exchange_fail(lookup->exchange, 503, "the file cannot be hashed");
    }
    digest_free(&digest);
}

void checksum_start(struct lookup *lookup, enum digest_algorithm algorithm,
                    lookup_digest_fn *on_digest)
{
    struct cache_entry *file = lookup->file;
    lookup->on_digest = on_digest;
    if (file->plain.body.data && file->plain.body.length <= INLINE_HASH_MAX_SIZE) {
        hash_inline(lookup, algorithm);
        return;
    }
    struct checksum_key key;
    memset(&key, 0, sizeof key); /* its padding too */
    key.metadata = file->metadata;
    key.algorithm = algorithm;
    str_copy_to(key.etag, representation_get_etag(&file->plain));
    struct shared_job *shared = shared_job_find(&checksums, get_key_bytes(&key));
    if (!shared && !(shared = start_hash_job(file, &key)))
        exchange_fail(lookup->exchange, 503,
                      "the file cannot be hashed: out of memory, or the work queue is full");
    else if (shared_job_is_finished(shared))
        on_hashed(lookup->exchange, lookup, &shared->job);
    else
        exchange_wait_for_job(lookup->exchange, &shared->job, on_hashed, lookup);
}

/* coreutils prefixes a line that has escapes with a backslash, and reads "-" as standard input. */
void checksum_append_line(struct buffer *output, const struct digest_value *value, struct str name)
{
    if (str_contains(name, '\\') || str_contains(name, '\n') || str_contains(name, '\r'))
        buffer_append(output, STR("\\"));
    digest_append_hex(output, value);
    buffer_append(output, str_equal(name, STR("-")) ? STR("  ./") : STR("  "));
    for (; name.length; name = str_skip(name, 1)) {
        char byte = name.data[0];
        buffer_append(output, byte == '\\'   ? STR("\\\\")
                              : byte == '\n' ? STR("\\n")
                              : byte == '\r' ? STR("\\r")
                                             : str_prefix(name, 1));
    }
    buffer_append(output, STR("\n"));
}
