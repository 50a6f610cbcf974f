/* Moves a response from its handler, through the file sender and the output stages where they are
 * needed, to its protocol. */
#include "base/log.h"
#include "http/error_body.h"
#include "http/exchange_internal.h"
#include "http/file_sender.h"
#include "http/pipeline.h"
#include "http/stage_chain.h"
#include "message/preconditions.h"
#include "net/connection.h"

#include <errno.h>

/* Replaces a response that the protocol has not seen with an empty one, without allocating. */
static void replace_response(struct exchange *exchange, int status)
{
    static struct header retry_after = {STR_INITIALIZER("Retry-After"), STR_INITIALIZER("1")};
    exchange->response = (struct response){.status = status};
    if (status == 503)
        exchange->response.headers = (struct headers){&retry_after, 1, 1};
    exchange->is_upgraded = false;
    exchange_set_output(exchange, OUTPUT_SENDING_LAST);
}

/* Ends a response that has started and cannot be finished. */
static void abort_response(struct exchange *exchange, int status)
{
    if (exchange->stages)
        stage_chain_cancel(exchange->stages);
    if (exchange_has_response(exchange))
        exchange->is_aborted = true;
    else
        replace_response(exchange, status);
    exchange_detach_handler(exchange);
    exchange_notify_protocol(exchange);
}

static void log_failure(struct exchange *exchange, int status, const char *reason)
{
    log_error("%d for %s: %s", status, exchange_describe(exchange), reason);
}

static void commit_headers(struct exchange *exchange)
{
    if (exchange->response.vary.data)
        exchange_merge_vary(exchange);
    if (exchange->arena.failed) {
        log_failure(exchange, 503, "out of memory");
        abort_response(exchange, 503);
        return;
    }
    exchange_set_output(exchange, exchange->response.has_body ? OUTPUT_IDLE : OUTPUT_SENDING_LAST);
    exchange_notify_protocol(exchange);
}

static void commit_chunk(struct exchange *exchange, struct chunk chunk, bool last)
{
    assert(exchange->output == OUTPUT_IDLE);
    exchange->outgoing = chunk;
    exchange_set_output(exchange, last ? OUTPUT_SENDING_LAST : OUTPUT_SENDING);
    exchange_notify_protocol(exchange);
}

static bool is_within_length(int64_t length, uint64_t byte_count, bool last)
{
    return length == LENGTH_UNKNOWN ||
           (last ? byte_count == (uint64_t)length : byte_count <= (uint64_t)length);
}

/* Empty output is committed too: the protocol then completes the send outside the handler's call.
 */
static void commit_stage_output(struct exchange *exchange)
{
    const struct stage_chain *chain = exchange->stages;
    struct response *response = &exchange->response;
    if (!is_within_length(response->length, response->body_bytes + chain->data.length,
                          chain->is_last)) {
        log_failure(exchange, 500, "the output stages' body does not match its declared length");
        abort_response(exchange, 500);
        return;
    }
    response->body_bytes += chain->data.length;
    commit_chunk(exchange, chunk_from_memory(chain->data), chain->is_last);
}

static void run_stages(struct exchange *exchange)
{
    enum chain_event event = stage_chain_advance(exchange->stages);
    if (event == CHAIN_EVENT_HEADERS) {
        commit_headers(exchange);
        event = stage_chain_advance(exchange->stages);
    }
    if (event == CHAIN_EVENT_DATA) {
        commit_stage_output(exchange);
    } else if (event == CHAIN_EVENT_FAILURE) {
        log_failure(exchange, 503, "an output stage failed");
        abort_response(exchange, 503);
    }
}

void output_stage_resume(struct output_stage *stage, enum stage_result result)
{
    struct exchange *exchange = stage->exchange;
    if (exchange->stages->state == CHAIN_CANCELLED)
        return;
    stage_chain_resume(exchange->stages, result);
    run_stages(exchange);
}

/* If the stages need only the headers, the body bypasses them and can be sent without a copy. */
static void start_stages(struct exchange *exchange, uint32_t stages)
{
    exchange_expand_prepared_headers(exchange);
    exchange->stages = stage_chain_create(exchange, stages);
    if (!exchange->stages) {
        commit_headers(exchange); /* which reports the failed allocation */
        return;
    }
    run_stages(exchange);
    if (!exchange->stages->first)
        exchange->stages = nullptr;
}

bool exchange_respond(struct exchange *exchange, int status, int64_t length)
{
    struct response *response = &exchange->response;
    if (exchange_is_detached(exchange))
        return false;
    assert(response->status == 0);
    bool never_has_body = status == 204 || status == 304;
    response->status = status;
    response->length = never_has_body ? LENGTH_UNKNOWN : status == 205 ? 0 : length;
    response->has_body =
        !never_has_body && response->length != 0 && exchange->request.method != METHOD_HEAD;
    uint32_t stages = exchange->route ? exchange->route->stages : 0;
    if (status >= 400)
        stages |= active_pipeline.error_stages;
    if (stages)
        start_stages(exchange, stages);
    else
        commit_headers(exchange);
    return response->has_body;
}

void exchange_send_interim(struct exchange *exchange, int status, struct headers headers)
{
    assert(status >= 102 && status <= 199);
    if (exchange_is_detached(exchange) || exchange->request.version == 10)
        return;
    assert(exchange->response.status == 0);
    struct interim_response **link = &exchange->interim_responses;
    while (*link)
        link = &(*link)->next;
    if (!(*link = arena_allocate(&exchange->arena, sizeof **link))) {
        exchange_fail(exchange, 503, "out of memory");
        return;
    }
    **link = (struct interim_response){.status = status, .headers = headers};
    exchange_notify_protocol(exchange);
}

void exchange_add_trailer(struct exchange *exchange, struct str name, struct str value)
{
    struct headers *trailers = &exchange->response.trailers;
    if (!exchange->response.has_body || exchange_is_sending_last(exchange) ||
        exchange_is_response_complete(exchange))
        return;
    uint32_t count = trailers->count;
    headers_add(trailers, &exchange->arena, name, value);
    if (trailers->count == count) {
        log_failure(exchange, 503, "out of memory");
        abort_response(exchange, 503);
    }
}

static void submit_chunk(struct exchange *exchange, struct chunk chunk, bool last)
{
    if (!exchange->stages) {
        commit_chunk(exchange, chunk, last);
        return;
    }
    stage_chain_push(exchange->stages, chunk, last);
    run_stages(exchange);
}

static void on_file_progress(struct file_sender *sender)
{
    struct exchange *exchange = sender->context;
    if (sender->is_busy) {
        exchange_fail_busy(exchange);
    } else if (sender->error) {
        log_warning("cannot finish sending the file for %s: %s", exchange_describe(exchange),
                    sender->error == ENODATA ? "the file was truncated" : strerror(sender->error));
        exchange_fail(exchange, 500, nullptr);
    } else if (sender->uses_sendfile) {
        exchange->outgoing = sender->remainder;
    } else if (!exchange_is_detached(exchange)) {
        submit_chunk(exchange, chunk_from_memory(sender->slice),
                     sender->is_last && sender->remainder.length == 0);
    }
}

static void send_file_chunk(struct exchange *exchange, struct chunk chunk, bool last)
{
    if (!exchange->file_sender)
        exchange->file_sender = file_sender_create(
            &exchange->arena, exchange_is_zero_copy(exchange) && !exchange->stages,
            on_file_progress, exchange);
    struct file_sender *sender = exchange->file_sender;
    if (!sender) {
        exchange_fail(exchange, 503, "out of memory");
        return;
    }
    sender->remainder = chunk;
    sender->is_last = last;
    if (sender->uses_sendfile)
        commit_chunk(exchange, chunk, last);
    else
        file_sender_read(sender);
}

static bool can_send(const struct exchange *exchange)
{
    return !exchange_is_detached(exchange) && exchange->response.has_body;
}

/* Counts `length` more bytes from the handler, and checks the total against its declared length. */
static bool count_body_bytes(struct exchange *exchange, uint64_t length, bool last)
{
    struct stage_chain *chain = exchange->stages;
    if (chain)
        return is_within_length(chain->source_length, chain->source_bytes += length, last);
    return is_within_length(exchange->response.length, exchange->response.body_bytes += length,
                            last);
}

void exchange_send(struct exchange *exchange, struct chunk chunk, bool last)
{
    if (!can_send(exchange))
        return;
    if (!count_body_bytes(exchange, chunk.length, last))
        exchange_fail(exchange, 500, "the response body does not match its declared length");
    else if (chunk.data || chunk.length == 0)
        submit_chunk(exchange, chunk, last);
    else
        send_file_chunk(exchange, chunk, last);
}

/* The unconsumed part of the handler's chunk. A macro, because it preserves constness. */
#define UNSENT_CHUNK(exchange)                                                                     \
    ((exchange)->stages ? &(exchange)->stages->input : &(exchange)->outgoing)

void exchange_write(struct exchange *exchange, struct str bytes, bool last)
{
    if (!can_send(exchange))
        return;
    exchange_send(exchange, chunk_from_memory(bytes), last);
    struct chunk *unsent = UNSENT_CHUNK(exchange);
    if (unsent->length == 0)
        return;
    buffer_append(&exchange->write_copy, (struct str){unsent->data, unsent->length});
    *unsent = chunk_from_memory(buffer_get_view(&exchange->write_copy));
    if (exchange->write_copy.failed)
        exchange_fail(exchange, 503, "out of memory");
}

bool exchange_has_unsent(const struct exchange *exchange)
{
    return UNSENT_CHUNK(exchange)->length != 0;
}

struct str exchange_get_unsent(const struct exchange *exchange)
{
    const struct chunk *unsent = UNSENT_CHUNK(exchange);
    return (struct str){unsent->data, unsent->length};
}

void exchange_shorten_unsent(struct exchange *exchange, struct str prefix)
{
    struct chunk *unsent = UNSENT_CHUNK(exchange);
    assert(prefix.length > 0 && prefix.length <= unsent->length);
    uint64_t retracted_length = unsent->length - prefix.length;
    *unsent = chunk_from_memory(prefix);
    if (exchange->stages) {
        exchange->stages->source_bytes -= retracted_length;
        exchange->stages->is_input_last &= retracted_length == 0;
        return;
    }
    exchange->response.body_bytes -= retracted_length;
    if (retracted_length && exchange_is_sending_last(exchange))
        exchange_set_output(exchange, OUTPUT_SENDING);
}

void exchange_write_outgoing(struct exchange *exchange, struct connection *connection)
{
    if (exchange->outgoing.data)
        connection_send(connection, &exchange->outgoing);
    else
        file_sender_send(exchange->file_sender, connection);
}

static void request_next_chunk(struct exchange *exchange)
{
    if (exchange_is_detached(exchange))
        return;
    if (exchange->file_sender && exchange->file_sender->remainder.length)
        file_sender_read(exchange->file_sender);
    else
        exchange->handler->on_sent(exchange, exchange->handler_state);
}

void exchange_complete_send(struct exchange *exchange)
{
    bool was_last = exchange_is_sending_last(exchange);
    assert(exchange_is_sending(exchange));
    exchange_set_output(exchange, was_last ? OUTPUT_COMPLETE : OUTPUT_IDLE);
    if (!was_last && exchange->stages && exchange->stages->has_input) {
        run_stages(exchange);
        return;
    }
    if (exchange->write_copy.data)
        buffer_free(&exchange->write_copy);
    if (!was_last)
        request_next_chunk(exchange);
    else if (!exchange->is_upgraded)
        exchange_detach_handler(exchange);
}

bool exchange_is_zero_copy(const struct exchange *exchange)
{
    return exchange->protocol->splice_from != nullptr;
}

bool exchange_can_splice_from(const struct exchange *exchange, const struct connection *source)
{
    const struct response *response = &exchange->response;
    return exchange_is_zero_copy(exchange) && !connection_is_encrypted(source) &&
           can_send(exchange) && !exchange->stages &&
           response->length - (int64_t)response->body_bytes >= (int64_t)CONNECTION_SPLICE_MINIMUM;
}

size_t exchange_splice_from(struct exchange *exchange, struct connection *source)
{
    struct response *response = &exchange->response;
    assert(!exchange_is_sending(exchange));
    size_t count =
        exchange->protocol->splice_from(exchange, source, response->length - response->body_bytes);
    response->body_bytes += count;
    return count;
}

void exchange_respond_with_body(struct exchange *exchange, int status, struct str media_type,
                                struct str body)
{
    exchange_add_header(exchange, STR("Content-Type"), media_type);
    if (exchange_respond(exchange, status, (int64_t)body.length))
        exchange_send(exchange, chunk_from_memory(body), true);
}

bool exchange_respond_if_conditional(struct exchange *exchange)
{
    const struct request *request = &exchange->request;
    if (!preconditions_are_present(request) || !(request->method & (METHOD_GET | METHOD_HEAD)))
        return false;
    int status = preconditions_evaluate(request, (struct validators){.etag = STR("")});
    if (status == 304)
        exchange_respond(exchange, status, 0);
    else if (status)
        exchange_fail(exchange, status, nullptr);
    return status != 0;
}

static void respond_with_error(struct exchange *exchange, int status, const char *reason)
{
    if (status == 503)
        exchange_add_header(exchange, STR("Retry-After"), STR("1"));
    exchange->response.prepared = nullptr;
    if (exchange->handler && exchange->handler->uses_problem_details)
        exchange_respond_with_body(exchange, status, STR("application/problem+json"),
                                   error_body_format_problem(&exchange->arena, status, reason));
    else
        exchange_respond_with_body(exchange, status, STR("text/plain; charset=utf-8"),
                                   error_body_format_text(&exchange->arena, status, reason));
    exchange_detach_handler(exchange);
}

/* After the handler is detached, only a body that is being discarded can still fail. */
void exchange_fail(struct exchange *exchange, int status, const char *reason)
{
    if (exchange->state == EXCHANGE_CLOSED ||
        (exchange->state == EXCHANGE_DETACHED && exchange->input != INPUT_DISCARDING))
        return;
    if (exchange_is_reading(exchange))
        exchange_set_input(exchange, INPUT_PAUSED);
    if (reason && (status == 500 || status == 503))
        log_failure(exchange, status, reason);
    if (exchange->response.status == 0)
        respond_with_error(exchange, status, reason);
    else
        abort_response(exchange, status);
}

void exchange_fail_busy(struct exchange *exchange)
{
    exchange_fail(exchange, 503, "the server is too busy, or a disk is not responding");
}

void exchange_reject_malformed(struct exchange *exchange, int status, const char *reason)
{
    exchange->is_malformed = true;
    exchange_fail(exchange, status, reason);
}

void exchange_upgrade(struct exchange *exchange)
{
    exchange->is_upgraded = true;
    if (exchange_has_input_ended(exchange))
        exchange_set_input(exchange, INPUT_PAUSED);
    deadline_cancel(&exchange->body_deadline);
    exchange_respond(exchange, 101, LENGTH_UNKNOWN);
}
