#include "store/upload.h"

#include "files/exchange_wait.h"
#include "message/digest_headers.h"
#include "store/quota.h"
#include "store/upload_jobs.h"

#include <assert.h>
#include <stdlib.h>

/* The staged file, its parent directory and the store's root. */
static constexpr int UPLOAD_DESCRIPTORS = 3;

/* A failure leaves the state unchanged: only `dispose` follows it. */
enum upload_state {
    UPLOAD_CREATED,
    UPLOAD_WAITING_FOR_QUOTA,
    UPLOAD_PRECHECKING,
    UPLOAD_RECEIVING, /* no job is using the working slice */
    UPLOAD_HASHING_AND_WRITING,
    UPLOAD_HASHING,
    UPLOAD_WRITING,
    UPLOAD_COMMITTING,
    UPLOAD_COMMITTED,
};

struct upload {
    struct upload_transaction transaction;
    struct exchange *exchange;
    struct job hash_job;
    struct exchange_wait eviction_wait;
    enum upload_state state;
};

static void set_state(struct upload *upload, enum upload_state state)
{
    [[maybe_unused]] static constexpr unsigned successors[] = {
        [UPLOAD_CREATED] =
            1 << UPLOAD_WAITING_FOR_QUOTA | 1 << UPLOAD_PRECHECKING | 1 << UPLOAD_RECEIVING,
        [UPLOAD_WAITING_FOR_QUOTA] = 1 << UPLOAD_PRECHECKING | 1 << UPLOAD_RECEIVING,
        [UPLOAD_PRECHECKING] = 1 << UPLOAD_RECEIVING,
        [UPLOAD_RECEIVING] = 1 << UPLOAD_HASHING_AND_WRITING | 1 << UPLOAD_COMMITTING,
        [UPLOAD_HASHING_AND_WRITING] = 1 << UPLOAD_HASHING | 1 << UPLOAD_WRITING,
        [UPLOAD_HASHING] = 1 << UPLOAD_RECEIVING,
        [UPLOAD_WRITING] = 1 << UPLOAD_RECEIVING,
        [UPLOAD_COMMITTING] = 1 << UPLOAD_COMMITTED,
        [UPLOAD_COMMITTED] = 0,
    };
    assert(successors[upload->state] & 1 << state);
    upload->state = state;
    if (state == UPLOAD_RECEIVING)
        upload->transaction.body.busy = false;
}

static struct store *get_store(const struct upload *upload)
{
    return upload->transaction.operation.target.store;
}

static void submit_job(struct upload *upload, const struct job_kind *kind,
                       exchange_job_done_fn *on_done)
{
    exchange_submit_job(upload->exchange, &get_store(upload)->work_queue,
                        &upload->transaction.operation.job, kind, on_done, upload);
}

static bool report_error(struct upload *upload)
{
    quota_report_evictions(get_store(upload)->quota);
    if (upload->transaction.operation.status == 507)
        quota_request_rescan(get_store(upload)->quota);
    return write_operation_report_error(&upload->transaction.operation, upload->exchange);
}

static void send_response(struct exchange *exchange, void *context)
{
    const struct upload *upload = context;
    const struct upload_transaction *transaction = &upload->transaction;
    struct str etag = arena_copy(&exchange->arena, (struct str){transaction->etag, ETAG_LENGTH});
    exchange_add_header(exchange, STR("ETag"), etag);
    exchange_add_header(exchange, STR("Repr-Digest"),
                        digest_headers_format(&exchange->arena, &transaction->sha256));
    write_operation_report_success(exchange, transaction->is_replacement ? 204 : 201);
}

static void on_committed(struct exchange *exchange, void *context, struct job *)
{
    struct upload *upload = context;
    if (report_error(upload))
        return;
    set_state(upload, UPLOAD_COMMITTED);
    struct timed_wait *eviction = quota_start_eviction(get_store(upload)->quota);
    if (!exchange_wait_join(&upload->eviction_wait, exchange, eviction, send_response, upload))
        send_response(exchange, upload);
}

static void process_body(struct upload *upload);

static void on_written(struct exchange *, void *context, struct job *)
{
    struct upload *upload = context;
    if (report_error(upload))
        return;
    set_state(upload, upload->state == UPLOAD_WRITING ? UPLOAD_RECEIVING : UPLOAD_HASHING);
    process_body(upload);
}

static bool hash_slice(struct job *job)
{
    struct upload_transaction *transaction =
        &CONTAINER_OF(job, struct upload, hash_job)->transaction;
    digest_verification_update(&transaction->verification,
                               buffer_get_view(&transaction->body.working));
    return false;
}

static void on_hashed(struct exchange *, void *context, struct job *)
{
    struct upload *upload = context;
    set_state(upload, upload->state == UPLOAD_HASHING ? UPLOAD_RECEIVING : UPLOAD_WRITING);
    process_body(upload);
}

static void submit_slice(struct upload *upload)
{
    static const struct job_kind hash_kind = {.work = hash_slice};
    static const struct job_kind write_kind = {.work = upload_jobs_write};
    set_state(upload, UPLOAD_HASHING_AND_WRITING);
    if (exchange_submit_job(upload->exchange, work_queue_get_compute(), &upload->hash_job,
                            &hash_kind, on_hashed, upload))
        submit_job(upload, &write_kind, on_written);
}

static bool check_digest_headers(struct write_operation *operation, const struct arena *arena,
                                 const char *error)
{
    if (error)
        return write_operation_reject(operation, 400, error);
    return !arena->failed ||
           write_operation_reject(operation, 503,
                                  "out of memory, or the system forbids that digest");
}

/* No job is using the digests now, so the trailers can add to them. */
static void start_commit(struct upload *upload)
{
    static const struct job_kind commit_kind = {.work = upload_jobs_commit};
    struct upload_transaction *transaction = &upload->transaction;
    struct arena *arena = &upload->exchange->arena;
    set_state(upload, UPLOAD_COMMITTING);
    const char *error = digest_verification_add_trailers(&transaction->verification,
                                                         transaction->operation.request, arena);
    check_digest_headers(&transaction->operation, arena, error);
    if (!report_error(upload))
        submit_job(upload, &commit_kind, on_committed);
}

/* The commit job writes the last slice, so a small body needs only one job. */
static void process_body(struct upload *upload)
{
    struct double_buffer *body = &upload->transaction.body;
    bool has_new_slice = double_buffer_swap(body);
    upload->exchange->handler_usage =
        (struct resource_usage){double_buffer_get_memory(body), UPLOAD_DESCRIPTORS};
    if (body->ended && (has_new_slice || !body->busy))
        start_commit(upload);
    else if (has_new_slice)
        submit_slice(upload);
    if (double_buffer_has_capacity(body))
        exchange_read(upload->exchange);
}

void upload_on_body(struct upload *upload, struct str fragment, bool is_last)
{
    if (double_buffer_add(&upload->transaction.body, fragment, is_last))
        process_body(upload);
    else
        exchange_fail(upload->exchange, 503, "out of memory");
}

static void start_receiving(struct upload *upload)
{
    set_state(upload, UPLOAD_RECEIVING);
    exchange_read(upload->exchange);
}

static void on_prechecked(struct exchange *, void *upload, struct job *)
{
    if (!report_error(upload))
        start_receiving(upload);
}

/* Receiving a small body that is already in transit costs less than a precheck job. */
static void on_quota_ready(struct exchange *exchange, void *context, struct job *)
{
    static const struct job_kind precheck_kind = {.work = upload_jobs_precheck};
    struct upload *upload = context;
    int64_t length = exchange->request.body_length;
    if (!quota_is_usage_known(get_store(upload)->quota)) {
        exchange_fail(exchange, 503, "the disk usage of the store is unknown");
    } else if (exchange_expects_continue(exchange) || length == LENGTH_UNKNOWN ||
               length >= DOUBLE_BUFFER_SLICE_SIZE) {
        set_state(upload, UPLOAD_PRECHECKING);
        submit_job(upload, &precheck_kind, on_prechecked);
    } else {
        start_receiving(upload);
    }
}

static bool is_sha256(const char *name)
{
    return strlen(name) == 64 && strspn(name, "0123456789abcdef") == 64;
}

/* In HTTP/1 such a request has no body. That is most likely a mistake, and would store an empty
 * file. */
static bool is_length_missing(const struct request *request)
{
    return request->version < 20 && request->body_length == 0 &&
           !request_get_header(request, HEADER_CONTENT_LENGTH).data;
}

/* Artifactory clients first offer only a digest, and upload the body after a 404. */
static bool is_checksum_deploy(const struct request *request)
{
    return request->body_length == 0 &&
           str_equal_nocase(headers_find(&request->headers.all, STR("X-Checksum-Deploy")),
                            STR("true"));
}

/* RFC 9110, sections 9.3.4 and 14.5: a partial or encoded body is not the representation that a GET
 * should return. */
static bool check_request_headers(struct upload_transaction *transaction, struct exchange *exchange)
{
    struct write_operation *operation = &transaction->operation;
    const struct headers *headers = &exchange->request.headers.all;
    struct str coding = headers_join(headers, &exchange->arena, STR("Content-Encoding"), STR(","));
    if (is_checksum_deploy(&exchange->request))
        return write_operation_reject(operation, 404,
                                      "X-Checksum-Deploy is not supported: send the body");
    if (is_length_missing(&exchange->request))
        return write_operation_reject(operation, 411,
                                      "a PUT needs Content-Length, or chunked transfer coding");
    if (headers_find(headers, STR("Content-Range")).data)
        return write_operation_reject(
            operation, 400, "a PUT must contain the whole file: Content-Range is not supported");
    if (coding.length && !str_equal_nocase(coding, STR("identity"))) {
        exchange_add_header(exchange, STR("Accept-Encoding"), STR("identity"));
        return write_operation_reject(operation, 415,
                                      "send the file itself, with no Content-Encoding");
    }
    if (operation->target.store->config->store.content_addressed &&
        !is_sha256(basename(operation->target.path)))
        return write_operation_reject(operation, 400,
                                      "the name must be the body's SHA-256, in lower-case hex");
    const char *error =
        digest_verification_start(&transaction->verification, &exchange->request, &exchange->arena);
    return check_digest_headers(operation, &exchange->arena, error);
}

struct upload *upload_start(struct store *store, struct exchange *exchange)
{
    struct upload *upload = malloc(sizeof *upload);
    if (!upload) {
        exchange_fail(exchange, 503, "out of memory");
        return nullptr;
    }
    *upload = (struct upload){.transaction.staged.descriptor = -1, .exchange = exchange};
    if (!write_operation_init(&upload->transaction.operation, store, exchange))
        return upload;
    check_request_headers(&upload->transaction, exchange);
    if (report_error(upload))
        return upload;
    struct job *blocking_job = quota_get_blocking_job(store->quota);
    if (blocking_job) {
        set_state(upload, UPLOAD_WAITING_FOR_QUOTA);
        exchange_wait_for_job(exchange, blocking_job, on_quota_ready, upload);
    } else {
        on_quota_ready(exchange, upload, nullptr);
    }
    return upload;
}

static void free_upload(struct job *job)
{
    free(CONTAINER_OF(job, struct upload, transaction.operation.job));
}

void upload_end(struct upload *upload)
{
    static const struct job_kind clean_up_kind = {.work = upload_jobs_clean_up,
                                                  .release = free_upload};
    struct write_operation *operation = &upload->transaction.operation;
    double_buffer_free(&upload->transaction.body);
    digest_verification_free(&upload->transaction.verification);
    operation->job.background = true;
    if (operation->target.root_descriptor >= 0)
        work_queue_submit(&get_store(upload)->work_queue, &operation->job, &clean_up_kind);
    else
        free(upload);
}
