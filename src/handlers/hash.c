/* `api = hash`: digests of the request body. */
#include "base/double_buffer.h"
#include "codec/digest.h"
#include "handlers/handlers.h"
#include "http/exchange.h"
#include "message/request_target.h"

/* Hashing this many bytes on the loop is faster than submitting a job. */
static constexpr size_t INLINE_LIMIT = 4 * KIB;

struct hash_state {
    struct job job;
    size_t count;
    enum digest_algorithm algorithms[DIGEST_ALGORITHM_COUNT];
    struct digest digests[DIGEST_ALGORITHM_COUNT];
    struct double_buffer body_buffer;
    uint64_t bytes;
};

static bool add_algorithm(struct hash_state *hashing, enum digest_algorithm algorithm)
{
    for (size_t index = 0; index < hashing->count; index++)
        if (hashing->algorithms[index] == algorithm)
            return true;
    hashing->algorithms[hashing->count] = algorithm;
    return digest_start(&hashing->digests[hashing->count++], algorithm);
}

/* Returns the status to fail with, or 0. */
static int select_algorithms(struct exchange *exchange, struct hash_state *hashing)
{
    struct str query = exchange->request.query, list, name;
    while (request_target_next_parameter(&query, STR("alg"), &exchange->arena, &list)) {
        if (!str_list_next(&list, &name))
            return 400;
        do {
            enum digest_algorithm algorithm;
            if (!digest_find(name, &algorithm))
                return 400;
            if (!add_algorithm(hashing, algorithm))
                return 503;
        } while (str_list_next(&list, &name));
    }
    return hashing->count || add_algorithm(hashing, DIGEST_SHA256) ? 0 : 503;
}

static void update_digests(struct hash_state *hashing, struct str bytes)
{
    for (size_t index = 0; index < hashing->count; index++)
        digest_update(&hashing->digests[index], bytes);
}

static void respond_with_digests(struct exchange *exchange, struct hash_state *hashing)
{
    struct buffer *text = &hashing->body_buffer.working;
    text->length = 0;
    buffer_reserve(text, 256);
    buffer_append(text, STR("{\"bytes\":"));
    buffer_append_number(text, hashing->bytes);
    for (size_t index = 0; index < hashing->count; index++) {
        struct digest_value value = digest_finish(&hashing->digests[index]);
        buffer_append(text, STR(",\""));
        buffer_append(text, digest_get_name(hashing->algorithms[index]));
        buffer_append(text, STR("\":\""));
        digest_append_hex(text, &value);
        buffer_append(text, STR("\""));
    }
    buffer_append(text, STR("}\n"));
    exchange->arena.failed |= text->failed;
    exchange_respond_with_body(exchange, 200, STR("application/json"), buffer_get_view(text));
}

static bool hash_slice(struct job *job)
{
    struct hash_state *hashing = CONTAINER_OF(job, struct hash_state, job);
    update_digests(hashing, buffer_get_view(&hashing->body_buffer.working));
    return false;
}

static void on_hashed(struct exchange *exchange, void *state, struct job *job);

static void advance_hashing(struct exchange *exchange, struct hash_state *hashing)
{
    static const struct job_kind kind = {.work = hash_slice};
    if (double_buffer_swap(&hashing->body_buffer))
        exchange_submit_job(exchange, work_queue_get_compute(), &hashing->job, &kind, on_hashed,
                            hashing);
    exchange->handler_usage.bytes = double_buffer_get_memory(&hashing->body_buffer);
    if (double_buffer_is_finished(&hashing->body_buffer))
        respond_with_digests(exchange, hashing);
    else if (double_buffer_has_capacity(&hashing->body_buffer))
        exchange_read(exchange);
}

static void on_hashed(struct exchange *exchange, void *state, struct job *)
{
    struct hash_state *hashing = state;
    hashing->body_buffer.busy = false;
    advance_hashing(exchange, hashing);
}

static void on_body(struct exchange *exchange, void *state, struct str fragment, bool last)
{
    struct hash_state *hashing = state;
    hashing->bytes += fragment.length;
    if (hashing->bytes * hashing->count <= INLINE_LIMIT) {
        update_digests(hashing, fragment);
        fragment = STR("");
    }
    if (double_buffer_add(&hashing->body_buffer, fragment, last))
        advance_hashing(exchange, hashing);
    else
        exchange_fail(exchange, 503, "out of memory");
}

static void on_start(struct exchange *exchange, void *state)
{
    int status = select_algorithms(exchange, state);
    if (status == 400)
        exchange_fail(exchange, status, "alg must be one or more of " DIGEST_NAMES);
    else if (status)
        exchange_fail(exchange, status, nullptr);
    else
        exchange_read(exchange);
}

static void on_dispose(void *state)
{
    struct hash_state *hashing = state;
    for (size_t index = 0; index < hashing->count; index++)
        digest_free(&hashing->digests[index]);
    double_buffer_free(&hashing->body_buffer);
}

static bool open_route(struct route *, const struct config *, struct error_message *error_message)
{
    return digests_init(error_message);
}

const struct handler hash_handler = {
    .methods = METHOD_POST | METHOD_PUT,
    .uses_problem_details = true,
    .state_size = sizeof(struct hash_state),
    .open = open_route,
    .start = on_start,
    .on_body = on_body,
    .dispose = on_dispose,
};
