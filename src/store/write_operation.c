#include "store/write_operation.h"

#include "base/log.h"
#include "files/lookup.h"
#include "files/resolve.h"
#include "message/date.h"
#include "message/preconditions.h"
#include "store/quota.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

static const struct {
    int error, status;
    const char *reason;
    bool is_server_error; /* logged, since the client did not cause it */
} error_responses[] = {
    {ENOENT, 404, nullptr, false},
    {ENAMETOOLONG, 400, "the path is too long for the file system", false},
    {EINVAL, 400, "the file system does not allow that name", false},
    {EILSEQ, 400, "the file system does not allow that name", false},
    {ELOOP, 403, "the path contains a symlink or a special file", false},
    {EXDEV, 403, "the path crosses a mount point", false},
    {ENOTDIR, 409, "a parent component of the path is a file", false},
    {EISDIR, 409, "the path is a directory", false},
    {ENOTEMPTY, 409, "the directory is not empty", false},
    {EACCES, 403, "the server has no write permission for the path", true},
    {EPERM, 403, "the server has no write permission for the path", true},
    {ENOSPC, 507, "the disk is full", true},
    {EDQUOT, 507, "the disk quota is exceeded", true},
    {EFBIG, 507, "the file is too large for the file system", true},
    {EAGAIN, 503, nullptr, true},
    {EMFILE, 503, nullptr, true},
    {ENFILE, 503, nullptr, true},
    {ENOMEM, 503, nullptr, true},
    {ESTALE, 503, nullptr, true},
};

bool write_operation_reject(struct write_operation *operation, int status, const char *reason)
{
    operation->status = status;
    operation->reason = reason;
    return false;
}

bool write_operation_check_error(struct write_operation *operation, int error)
{
    if (!error)
        return true;
    for (size_t index = 0; index < COUNT_OF(error_responses); index++) {
        if (error_responses[index].error == error) {
            operation->error = error_responses[index].is_server_error ? error : 0;
            return write_operation_reject(operation, error_responses[index].status,
                                          error_responses[index].reason);
        }
    }
    operation->error = error;
    return write_operation_reject(operation, 500, nullptr);
}

void write_operation_clear_error(struct write_operation *operation)
{
    operation->status = operation->error = 0;
    operation->reason = nullptr;
}

bool write_operation_report_error(const struct write_operation *operation,
                                  struct exchange *exchange)
{
    if (operation->error)
        log_error("cannot write to %s for %s: %s",
                  operation->target.store->config->store.directory.data,
                  exchange_describe(exchange), strerror(operation->error));
    if (operation->status)
        exchange_fail(exchange, operation->status, operation->reason);
    return operation->status != 0;
}

void write_operation_report_success(struct exchange *exchange, int status)
{
    lookup_record_write();
    exchange_respond(exchange, status, 0);
}

static bool check_path(struct write_operation *operation, const struct store *store,
                       struct str path)
{
    if (operation->request->encoded_slash)
        return write_operation_reject(operation, 400,
                                      "a file name cannot contain an encoded slash");
    if (path.length < 2 || str_ends_with(path, STR("/")))
        return write_operation_reject(operation, 400, "the path must end in a file name");
    if (memmem(path.data, path.length, "/.", 2) || resolve_is_hidden(store->root, path))
        return write_operation_reject(
            operation, 403, "the path is excluded, or has a component that starts with a dot");
    bool is_within_limits =
        store->config->store.directory.length + path.length < PATH_MAX - NAME_MAX;
    for (unsigned depth = 0; is_within_limits && path.data; depth++)
        is_within_limits = str_cut(&path, '/').length <= NAME_MAX && depth <= STORE_PATH_MAX_DEPTH;
    return is_within_limits || write_operation_check_error(operation, ENAMETOOLONG);
}

bool write_operation_init(struct write_operation *operation, struct store *store,
                          struct exchange *exchange)
{
    struct str path = exchange->path_suffix;
    *operation = (struct write_operation){.target = store_path_create(store, nullptr),
                                          .request = &exchange->request};
    operation->is_directory_path =
        operation->request->method == METHOD_DELETE && str_ends_with(path, STR("/"));
    path.length -= operation->is_directory_path;
    if (check_path(operation, store, path) &&
        !(operation->target.path = arena_copy(&exchange->arena, str_skip(path, 1)).data))
        write_operation_check_error(operation, ENOMEM);
    return !write_operation_report_error(operation, exchange);
}

bool write_operation_lock(struct write_operation *operation)
{
    int error = store_path_lock(&operation->target);
    if (error != EWOULDBLOCK)
        return write_operation_check_error(operation, error);
    if (!operation->lock_wait_start_ns)
        operation->lock_wait_start_ns = uv_hrtime();
    else if (uv_hrtime() - operation->lock_wait_start_ns > operation->target.store->lock_timeout_ns)
        write_operation_reject(operation, 503, "timed out waiting for the store's commit lock");
    return false;
}

static bool has_entity_tags(const struct request *request, enum header_id id)
{
    struct str tags = request_get_header(request, id);
    return tags.data && !str_equal(tags, STR("*"));
}

static int read_etag(const struct store_path *target, char etag[ETAG_LENGTH])
{
    int descriptor =
        store_path_open_beneath(target->directory, target->relative_path, O_RDONLY | O_NONBLOCK);
    if (descriptor < 0)
        return errno == ENOENT ? ESTALE : errno;
    int error = etag_from_descriptor(etag, &target->metadata, descriptor);
    close(descriptor);
    return error;
}

/* If-Match takes precedence (RFC 9110, section 13.2.2). */
static bool get_unmodified_since(const struct request *request, time_t *date)
{
    struct str value = request_get_header(request, HEADER_IF_UNMODIFIED_SINCE);
    return value.data && !request_get_header(request, HEADER_IF_MATCH).data &&
           date_parse(value, date);
}

/* As for Last-Modified, renaming a parent directory counts as a change of the file. */
static struct validators get_date_validators(const struct store_path *target)
{
    char path[PATH_MAX], real_path[PATH_MAX];
    struct file_stat metadata = target->metadata;
    snprintf(path, sizeof path, "%s/%.*s", target->store->config->store.directory.data,
             (int)(target->relative_path - target->path), target->path);
    metadata.changed.tv_sec =
        realpath(path, real_path)
            ? file_stat_get_path_change_time(str_from(real_path), 0, metadata.changed.tv_sec)
            : time(nullptr);
    return file_stat_get_validators(&metadata, time(nullptr));
}

bool write_operation_is_date_current(const struct write_operation *operation)
{
    time_t date;
    return get_unmodified_since(operation->request, &date) && date == time(nullptr);
}

bool write_operation_check_preconditions(struct write_operation *operation)
{
    const struct request *request = operation->request;
    const struct store_path *target = &operation->target;
    char etag[ETAG_LENGTH] = "";
    struct validators current = {};
    if (target->entry_descriptor >= 0) {
        if (get_unmodified_since(request, &(time_t){}))
            current = get_date_validators(target);
        current.etag = (struct str){etag, ETAG_LENGTH};
    }
    if (S_ISREG(target->metadata.mode) &&
        (has_entity_tags(request, HEADER_IF_MATCH) ||
         has_entity_tags(request, HEADER_IF_NONE_MATCH)) &&
        !write_operation_check_error(operation, read_etag(target, etag)))
        return false;
    int status = preconditions_evaluate(request, current);
    return status == 0 || write_operation_reject(operation, status, nullptr);
}

bool write_operation_sync(struct write_operation *operation)
{
    return !operation->target.store->config->store.sync ||
           write_operation_check_error(operation, store_path_sync_parents(&operation->target));
}

static bool remove_entry(struct write_operation *operation)
{
    struct store_path *target = &operation->target;
    int error = store_path_resolve(target);
    bool is_absent = target->entry_descriptor < 0 ||
                     (operation->is_directory_path && !S_ISDIR(target->metadata.mode));
    if (error == ENOTDIR || (!error && is_absent))
        error = ENOENT;
    if (!write_operation_check_error(operation, error) ||
        !write_operation_check_preconditions(operation) ||
        !write_operation_check_error(operation, store_path_remove_entry(target)))
        return false;
    if (S_ISREG(target->metadata.mode))
        quota_record_change(target->store->quota, 0, target->metadata.size);
    return true;
}

static bool run_delete(struct job *job)
{
    struct write_operation *operation = CONTAINER_OF(job, struct write_operation, job);
    bool is_locked =
        write_operation_check_error(operation, store_path_open_root(&operation->target)) &&
        write_operation_lock(operation);
    if (is_locked) {
        bool is_removed = remove_entry(operation);
        store_path_unlock(&operation->target);
        if (is_removed)
            write_operation_sync(operation);
    }
    store_path_close(&operation->target);
    return !is_locked && !operation->status;
}

static void on_deleted(struct exchange *exchange, void *operation, struct job *)
{
    if (!write_operation_report_error(operation, exchange))
        write_operation_report_success(exchange, 204);
}

void write_operation_delete(struct write_operation *operation, struct store *store,
                            struct exchange *exchange)
{
    static const struct job_kind kind = {.work = run_delete};
    if (write_operation_init(operation, store, exchange))
        exchange_submit_job(exchange, &store->work_queue, &operation->job, &kind, on_deleted,
                            operation);
}
