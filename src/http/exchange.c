/* An exchange's lifetime, its request body and its waits for jobs. */
#include "base/free_list.h"
#include "base/log.h"
#include "http/exchange_internal.h"
#include "http/file_sender.h"
#include "http/pipeline.h"
#include "http/stage_chain.h"
#include "net/connection.h"

static constexpr unsigned REROUTE_LIMIT = 10;

/* The exchange and its arena's first block, which is large enough for a browser's request. */
struct exchange_block {
    struct exchange exchange;
    alignas(max_align_t) char arena_memory[4 * KIB];
};

/* What an earlier routing left to dispose of. */
struct retired_handler {
    struct retired_handler *next;
    const struct handler *handler;
    void *state; /* nullptr if it never started */
    unsigned reroute_count;
};

static struct free_list free_blocks;
static struct deadline_queue body_deadlines;

static void arm_body_deadline(struct exchange *exchange)
{
    exchange->bytes_at_deadline = exchange->bytes_received;
    deadline_arm(&body_deadlines, &exchange->body_deadline);
}

/* body_timeout does not apply while the handler is not reading. */
static void on_body_deadline(struct deadline *deadline)
{
    struct exchange *exchange = CONTAINER_OF(deadline, struct exchange, body_deadline);
    if (!exchange_is_reading(exchange))
        return;
    if (exchange->bytes_received - exchange->bytes_at_deadline >= CONNECTION_MINIMUM_PROGRESS)
        arm_body_deadline(exchange);
    else
        exchange_fail(exchange, 408, "the request body stalled for longer than body_timeout");
}

void exchanges_init(const struct server_config *config)
{
    deadline_queue_init(&body_deadlines, config->body_timeout, on_body_deadline);
}

struct exchange *exchange_create(const struct protocol *protocol, size_t data_size)
{
    struct exchange_block *block = free_list_allocate(&free_blocks, sizeof *block);
    if (!block)
        return nullptr;
    assert(data_size <= KIB);
    struct exchange *exchange = &block->exchange;
    memset(exchange, 0, offsetof(struct exchange, request.headers.known));
    data_size = roundup(data_size, ARENA_ALIGNMENT);
    exchange->arena.next = block->arena_memory + data_size;
    exchange->arena.left = sizeof block->arena_memory - data_size;
    exchange->protocol = protocol;
    exchange->protocol_data = block->arena_memory;
    exchange->start_time_ns = connections_get_batch_time_ns();
    return exchange;
}

struct address exchange_get_local_address(const struct exchange *exchange)
{
    return exchange->protocol->get_local_address(exchange);
}

struct connection *exchange_get_connection(const struct exchange *exchange)
{
    return exchange->protocol->get_connection(exchange);
}

void exchange_account_usage(const struct exchange *exchange, struct resource_usage *usage)
{
    usage->bytes += sizeof(struct exchange_block) + exchange->arena.grown +
                    exchange->write_copy.capacity + exchange->handler_usage.bytes;
    if (exchange->stages)
        usage->bytes += exchange->stages->copy.capacity;
    usage->descriptors += exchange->handler_usage.descriptors;
}

void exchange_start_handler(struct exchange *exchange)
{
    void *state = arena_allocate_zeroed(&exchange->arena, exchange->handler->state_size);
    if (exchange->arena.failed) {
        exchange_fail(exchange, 503, "out of memory");
        return;
    }
    exchange_set_state(exchange, EXCHANGE_HANDLING);
    exchange->handler_state = state;
    exchange->handler->start(exchange, state);
}

bool exchange_retire_handler(struct exchange *exchange)
{
    struct retired_handler *previous = exchange->retired_handlers;
    unsigned reroute_count = previous ? previous->reroute_count + 1 : 1;
    if (reroute_count > REROUTE_LIMIT) {
        exchange_fail(exchange, 500, "the request was rerouted more than 10 times");
        return false;
    }
    struct retired_handler *retired = arena_allocate(&exchange->arena, sizeof *retired);
    if (!retired) {
        exchange_fail(exchange, 503, "out of memory");
        return false;
    }
    *retired = (struct retired_handler){previous, exchange->handler, exchange->handler_state,
                                        reroute_count};
    exchange->retired_handlers = retired;
    exchange->handler = nullptr;
    exchange->handler_state = nullptr;
    exchange_set_state(exchange, EXCHANGE_DISPATCHING);
    if (exchange_is_reading(exchange))
        exchange_set_input(exchange, INPUT_PAUSED);
    exchange_cancel_suspensions(exchange);
    for (struct job_wait *wait = &exchange->job_wait; wait; wait = wait->next)
        wait->on_done = nullptr;
    return true;
}

static void request_input(struct exchange *exchange, enum input_state input)
{
    if (exchange_has_input_ended(exchange))
        return;
    if (exchange->input != input)
        exchange_set_input(exchange, input);
    if (!exchange->is_upgraded && !deadline_is_armed(&exchange->body_deadline))
        arm_body_deadline(exchange);
    exchange_notify_protocol(exchange);
}

void exchange_read(struct exchange *exchange)
{
    if (!exchange_is_detached(exchange))
        request_input(exchange, INPUT_READING);
}

void exchange_discard_body(struct exchange *exchange)
{
    request_input(exchange, INPUT_DISCARDING);
}

void exchange_force_read(struct exchange *exchange)
{
    if (!exchange_is_reading(exchange))
        exchange_set_input(exchange, INPUT_READING);
}

void exchange_stop_reading(struct exchange *exchange)
{
    if (!exchange_has_input_ended(exchange))
        exchange_set_input(exchange, INPUT_ENDED);
    exchange_notify_protocol(exchange);
}

void exchange_receive(struct exchange *exchange, struct str fragment, bool last)
{
    assert(exchange_is_reading(exchange));
    bool is_discarding = exchange->input == INPUT_DISCARDING;
    exchange->bytes_received += fragment.length;
    if (last || !is_discarding)
        exchange_set_input(exchange, last ? INPUT_ENDED : INPUT_PAUSED);
    if (exchange_is_detached(exchange))
        return;
    if (!exchange->is_upgraded && exchange->bytes_received > exchange->route->config->max_body)
        exchange_fail(exchange, 413, "the request body is larger than max_body");
    else if (!is_discarding)
        exchange->handler->on_body(exchange, exchange->handler_state, fragment, last);
    else if (last && exchange->state == EXCHANGE_DISPATCHING)
        exchange_start_handler(exchange); /* see exchange_run_handler */
}

static void run_log_phases(struct exchange *exchange)
{
    for (uint32_t phases = active_pipeline.log_phases; phases;)
        active_pipeline.phases[pipeline_pop_index(&phases)].run(exchange);
}

static void dispose_handler(const struct handler *handler, void *state)
{
    if (state && handler->dispose)
        handler->dispose(state);
}

static void free_if_idle(struct exchange *exchange);

static void on_file_sender_cancelled(struct file_sender *sender)
{
    struct exchange *exchange = sender->context;
    if (exchange->is_log_deferred) {
        exchange->outgoing = sender->remainder;
        run_log_phases(exchange);
    }
    free_if_idle(exchange);
}

/* Returns false if a running job still uses the exchange's memory; its waiter is notified later. */
static bool leave_jobs(struct exchange *exchange)
{
    bool is_idle = true;
    for (struct job_wait *wait = &exchange->job_wait; wait; wait = wait->next)
        if (wait->waiter.job)
            is_idle &= job_leave(&wait->waiter);
    if (exchange->file_sender)
        is_idle &= file_sender_cancel(exchange->file_sender, on_file_sender_cancelled);
    return is_idle;
}

static void free_if_idle(struct exchange *exchange)
{
    if (!leave_jobs(exchange))
        return;
    dispose_handler(exchange->handler, exchange->handler_state);
    for (auto retired = exchange->retired_handlers; retired; retired = retired->next)
        dispose_handler(retired->handler, retired->state);
    if (exchange->stages)
        stage_chain_dispose(exchange->stages);
    if (exchange->protocol->on_release)
        exchange->protocol->on_release(exchange);
    if (exchange->write_copy.data)
        buffer_free(&exchange->write_copy);
    arena_free(&exchange->arena);
    free_list_release(&free_blocks, CONTAINER_OF(exchange, struct exchange_block, exchange));
}

/* The log waits for a running sendfile's byte count, unless the response was aborted: the cause may
 * be a disk that never responds. */
void exchange_close(struct exchange *exchange)
{
    if (exchange->file_sender && !exchange->is_aborted &&
        file_sender_is_sending(exchange->file_sender))
        exchange->is_log_deferred = true;
    else
        run_log_phases(exchange);
    exchange_detach_handler(exchange);
    exchange_set_state(exchange, EXCHANGE_CLOSED);
    if (exchange->stages)
        stage_chain_cancel(exchange->stages);
    deadline_cancel(&exchange->body_deadline);
    free_if_idle(exchange);
}

static bool is_result_needed(const struct job_wait *wait)
{
    return wait->on_done && !exchange_is_detached(wait->exchange);
}

static void on_job_done(struct waiter *waiter, struct job *job)
{
    const struct job_wait *wait = CONTAINER_OF(waiter, struct job_wait, waiter);
    struct exchange *exchange = wait->exchange;
    if (exchange->state == EXCHANGE_CLOSED)
        free_if_idle(exchange);
    else if (is_result_needed(wait) && job_is_completed(job))
        wait->on_done(exchange, wait->context, job);
    else if (is_result_needed(wait))
        exchange_fail_busy(exchange);
}

static void log_stall(const struct waiter *waiter)
{
    log_warning("a job in work queue %.*s has stalled", STR_PRINTED(waiter->job->work_queue->name));
}

static void on_job_stall(struct waiter *waiter)
{
    const struct job_wait *wait = CONTAINER_OF(waiter, struct job_wait, waiter);
    log_stall(waiter);
    if (is_result_needed(wait))
        exchange_fail_busy(wait->exchange);
}

/* Returns an unused entry of the exchange's list, or nullptr if out of memory. */
static struct job_wait *acquire_job_wait(struct exchange *exchange)
{
    struct job_wait *wait = &exchange->job_wait;
    for (; wait && wait->waiter.job; wait = wait->next)
        if (!wait->next)
            wait->next = arena_allocate_zeroed(&exchange->arena, sizeof *wait);
    if (wait)
        wait->exchange = exchange;
    return wait;
}

void exchange_wait_for_job(struct exchange *exchange, struct job *job,
                           exchange_job_done_fn *on_done, void *context)
{
    struct job_wait *wait = acquire_job_wait(exchange);
    if (!wait) {
        exchange_fail(exchange, 503, "out of memory");
        return;
    }
    wait->waiter = (struct waiter){.on_done = on_job_done, .on_stall = on_job_stall};
    wait->on_done = on_done;
    wait->context = context;
    job_join(job, &wait->waiter);
}

/* The wait is acquired first, so that no job runs in the exchange's memory without a waiter. */
bool exchange_submit_job(struct exchange *exchange, struct work_queue *work_queue, struct job *job,
                         const struct job_kind *kind, exchange_job_done_fn *on_done, void *context)
{
    if (!acquire_job_wait(exchange) || !work_queue_submit(work_queue, job, kind)) {
        exchange_fail_busy(exchange);
        return false;
    }
    exchange_wait_for_job(exchange, job, on_done, context);
    return true;
}

/* A stage outlives the handler: it still processes an error response after exchange_fail. */
static void on_stage_job_done(struct waiter *waiter, struct job *job)
{
    const struct job_wait *wait = CONTAINER_OF(waiter, struct job_wait, waiter);
    struct output_stage *stage = wait->context;
    if (wait->exchange->state == EXCHANGE_CLOSED)
        free_if_idle(wait->exchange);
    else if (wait->exchange->stages->state != CHAIN_CANCELLED)
        output_stage_resume(stage,
                            job_is_completed(job) ? stage->kind->on_job_done(stage) : STAGE_FAILED);
}

static void on_stage_job_stall(struct waiter *waiter)
{
    log_stall(waiter);
    output_stage_resume(CONTAINER_OF(waiter, struct job_wait, waiter)->context, STAGE_FAILED);
}

enum stage_result output_stage_submit_job(struct output_stage *stage, struct work_queue *work_queue,
                                          struct job *job, const struct job_kind *kind)
{
    struct job_wait *wait = acquire_job_wait(stage->exchange);
    if (!wait || !work_queue_submit(work_queue, job, kind))
        return STAGE_FAILED;
    wait->waiter = (struct waiter){.on_done = on_stage_job_done, .on_stall = on_stage_job_stall};
    wait->context = stage;
    job_join(job, &wait->waiter);
    return STAGE_SUSPENDED;
}
