#include "event/work_queue.h"

#include "base/log.h"
#include "stats/stats.h"

#include <assert.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <unistd.h>

/* More than ten thousand connections need with one request each. */
static constexpr unsigned QUEUE_LIMIT = 16384;
static constexpr unsigned BATCH_LIMIT = 32;
static constexpr uint64_t FAST_JOB_NS = 120 * 1000;
static constexpr uint64_t BATCH_DURATION_NS = 500 * 1000;
static constexpr uint64_t BATCH_TIMEOUT_MS = 2;
static constexpr uint64_t SLOW_JOB_NS = 10 * 1000 * 1000;
static constexpr uint64_t BORROW_DURATION_MS = 250;
static constexpr unsigned THREAD_LIMIT = 1024; /* libuv's maximum pool size */

/* The jobs of one uv_queue_work call. Waking a thread costs more than a read from the page cache,
 * so while a work queue's jobs are fast, new ones accumulate behind its running batch and form the
 * next. If a batch exceeds BATCH_TIMEOUT_MS, the loop requeues the jobs that have not started, and
 * the batch size returns to 1. */
struct job_batch {
    uv_work_t request;
    struct work_queue *work_queue;
    struct job_batch *next_free;
    struct deadline deadline;
    struct job *jobs[BATCH_LIMIT];
    unsigned job_count;
    atomic_uint started_count;
    unsigned first_index, end_index; /* loop thread: the jobs whose results are pending */
    uint64_t mean_job_ns;            /* written by the pool thread */
};

static struct {
    unsigned thread_count, busy_thread_count, idle_queue_count;
    struct list runnable; /* work queues with queued jobs, in round-robin order */
    struct deadline_queue job_deadlines, batch_deadlines;
    struct work_queue compute_queue;
    struct job_batch *free_batches;
    unsigned allocated_batch_count;
    struct job_batch batches[THREAD_LIMIT];
} pool;

static void dispatch_jobs(void);

/* A busy work queue leaves a thread for each idle one, up to a quarter of the pool, so that two
 * stalled disks cannot starve a third. */
static bool can_start_batch(const struct work_queue *work_queue)
{
    if (work_queue->fast_batch_count && work_queue->queued_count < work_queue->batch_size)
        return false;
    unsigned reserved =
        work_queue->thread_count ? MIN(pool.idle_queue_count, pool.thread_count / 4) : 0;
    return (work_queue->thread_count < work_queue->limit ||
            uv_now(uv_default_loop()) < work_queue->borrow_until_ms) &&
           pool.busy_thread_count + reserved < pool.thread_count;
}

static bool is_needed(const struct job *job)
{
    list_for_each (struct waiter, waiter, &job->waiters, link)
        if (!waiter->is_leaving)
            return true;
    return job->background;
}

static void set_job_state(struct job *job, enum job_state next)
{
    static constexpr uint8_t valid_sources[] = {
        [JOB_QUEUED] = 1 << JOB_NEW | 1 << JOB_RUNNING | 1 << JOB_COMPLETED | 1 << JOB_CANCELLED,
        [JOB_RUNNING] = 1 << JOB_QUEUED,
        [JOB_COMPLETED] = 1 << JOB_RUNNING,
        [JOB_CANCELLED] = 1 << JOB_QUEUED | 1 << JOB_RUNNING,
    };
    assert(valid_sources[next] & 1 << job->state);
    job->state = next;
}

static void enqueue_job(struct job *job)
{
    struct work_queue *work_queue = job->work_queue;
    set_job_state(job, JOB_QUEUED);
    list_append(&work_queue->jobs, &job->link);
    job->queued_at_ns = uv_hrtime();
    counter_add(&work_queue->depth_gauges[METRIC_WORK_QUEUE_DEPTH_queued], 1);
    if (work_queue->queued_count++ == 0)
        list_append(&pool.runnable, &work_queue->runnable_link);
    deadline_arm(&pool.job_deadlines, &job->deadline);
}

static void dequeue_job(struct job *job)
{
    list_remove(&job->link);
    counter_add(&job->work_queue->depth_gauges[METRIC_WORK_QUEUE_DEPTH_queued], -1);
    if (--job->work_queue->queued_count == 0)
        list_remove(&job->work_queue->runnable_link);
}

/* A waiter's `on_done` may free or resubmit a job that it embeds, so `kind` and the waiters are
 * copied out of the job first. */
static void end_job(struct job *job, enum job_state final_state)
{
    const struct job_kind *kind = job->kind;
    struct list waiters = LIST_INITIALIZER(waiters);
    for (struct list *link; (link = list_shift(&job->waiters));)
        list_append(&waiters, link);
    deadline_cancel(&job->deadline);
    set_job_state(job, final_state);
    if (kind->finish)
        kind->finish(job);
    for (struct list *link; (link = list_shift(&waiters));) {
        struct waiter *waiter = CONTAINER_OF(link, struct waiter, link);
        waiter->job = nullptr;
        waiter->on_done(waiter, job);
    }
    if (kind->release)
        kind->release(job);
}

/* Slow jobs may follow fast ones. Jobs not started within BATCH_DURATION_NS are requeued. */
static void on_work(uv_work_t *request)
{
    struct job_batch *batch = CONTAINER_OF(request, struct job_batch, request);
    uint64_t start_ns = uv_hrtime(), elapsed_ns, done_count = 0;
    unsigned index = 0;
    do {
        batch->jobs[index]->has_more_slices = batch->jobs[index]->kind->work(batch->jobs[index]);
        elapsed_ns = uv_hrtime() - start_ns;
        done_count++;
    } while (elapsed_ns < BATCH_DURATION_NS &&
             (index = atomic_fetch_add(&batch->started_count, 1)) < batch->job_count);
    batch->mean_job_ns = elapsed_ns / done_count + 1;
}

static void end_slice(struct job *job)
{
    if (job->next_work_queue)
        job->work_queue = job->next_work_queue;
    job->next_work_queue = nullptr;
    if (job->has_more_slices && is_needed(job))
        enqueue_job(job);
    else
        end_job(job, job->has_more_slices ? JOB_CANCELLED : JOB_COMPLETED);
}

static void on_work_done(uv_work_t *request, int)
{
    struct job_batch *batch = CONTAINER_OF(request, struct job_batch, request);
    struct work_queue *work_queue = batch->work_queue;
    work_queue->batch_size = batch->mean_job_ns < FAST_JOB_NS
                                 ? MIN(BATCH_DURATION_NS / batch->mean_job_ns, BATCH_LIMIT)
                                 : 1;
    if (batch->mean_job_ns > SLOW_JOB_NS && work_queue->may_borrow)
        work_queue->borrow_until_ms = uv_now(uv_default_loop()) + BORROW_DURATION_MS;
    while (batch->first_index < batch->end_index)
        end_slice(batch->jobs[batch->first_index++]);
    work_queue->fast_batch_count -= deadline_is_armed(&batch->deadline);
    deadline_cancel(&batch->deadline);
    batch->next_free = pool.free_batches;
    pool.free_batches = batch;
    pool.busy_thread_count--;
    counter_add(&work_queue->depth_gauges[METRIC_WORK_QUEUE_DEPTH_running], -1);
    if (--work_queue->thread_count == 0)
        pool.idle_queue_count++;
    dispatch_jobs();
}

static void on_batch_timeout(struct deadline *deadline)
{
    struct job_batch *batch = CONTAINER_OF(deadline, struct job_batch, deadline);
    unsigned started_count = atomic_exchange(&batch->started_count, batch->job_count);
    batch->work_queue->fast_batch_count--;
    if (started_count > batch->job_count)
        return; /* the batch has finished, and on_work_done is pending */
    batch->work_queue->batch_size = 1;
    batch->end_index = started_count;
    for (unsigned index = started_count; index < batch->job_count; index++)
        end_slice(batch->jobs[index]);
    while (batch->first_index < started_count - 1)
        end_slice(batch->jobs[batch->first_index++]);
    dispatch_jobs();
}

static struct job *start_next_job(struct work_queue *work_queue, uint64_t now)
{
    struct job *job = CONTAINER_OF(work_queue->jobs.next, struct job, link);
    dequeue_job(job);
    set_job_state(job, JOB_RUNNING);
    job->has_more_slices = true;
    counter_add(work_queue->start_counter, 1);
    counter_add(work_queue->wait_counter, (int64_t)(now - job->queued_at_ns));
    deadline_arm(&pool.job_deadlines, &job->deadline);
    return job;
}

static void start_batch(struct work_queue *work_queue)
{
    struct job_batch *batch =
        pool.free_batches ? pool.free_batches : &pool.batches[pool.allocated_batch_count++];
    pool.free_batches = batch->next_free;
    list_remove(&work_queue->runnable_link);
    list_append(&pool.runnable, &work_queue->runnable_link);
    batch->work_queue = work_queue;
    batch->first_index = 0;
    batch->job_count = batch->end_index = MIN(work_queue->queued_count, work_queue->batch_size);
    atomic_store(&batch->started_count, 1);
    uint64_t now = uv_hrtime();
    for (unsigned index = 0; index < batch->job_count; index++)
        batch->jobs[index] = start_next_job(work_queue, now);
    if (work_queue->batch_size > 1) {
        work_queue->fast_batch_count++;
        deadline_arm(&pool.batch_deadlines, &batch->deadline);
    }
    pool.busy_thread_count++;
    counter_add(&work_queue->depth_gauges[METRIC_WORK_QUEUE_DEPTH_running], 1);
    if (work_queue->thread_count++ == 0)
        pool.idle_queue_count--;
    uv_queue_work(uv_default_loop(), &batch->request, on_work, on_work_done);
}

/* Prefers the work queue with the fewest threads, so borrowed threads return as their jobs end. */
static struct work_queue *select_work_queue(void)
{
    struct work_queue *next = nullptr;
    list_for_each (struct work_queue, work_queue, &pool.runnable, runnable_link) {
        if (work_queue->thread_count == 0)
            return work_queue;
        if ((!next || work_queue->thread_count < next->thread_count) && can_start_batch(work_queue))
            next = work_queue;
    }
    return next;
}

static void dispatch_jobs(void)
{
    for (struct work_queue *work_queue;
         pool.busy_thread_count < pool.thread_count && (work_queue = select_work_queue());)
        start_batch(work_queue);
}

static void on_job_timeout(struct deadline *deadline)
{
    struct job *job = CONTAINER_OF(deadline, struct job, deadline);
    if (job->state == JOB_QUEUED && !job->background) {
        counter_add(&job->work_queue->rejection_counters[METRIC_WORK_QUEUE_REFUSALS_timeout], 1);
        log_warning("work for %.*s got no thread within pool_timeout",
                    STR_PRINTED(job->work_queue->name));
        dequeue_job(job);
        end_job(job, JOB_CANCELLED);
        return;
    }
    deadline_arm(&pool.job_deadlines, deadline); /* for waiters that join later */
    list_for_each_safe (struct waiter, waiter, &job->waiters, link) {
        if (waiter->on_stall && !waiter->is_leaving)
            waiter->on_stall(waiter);
    }
}

void work_queues_init(unsigned thread_count, unsigned core_count, uint64_t timeout_ms)
{
    pool.thread_count = thread_count;
    list_init(&pool.runnable);
    deadline_queue_init(&pool.job_deadlines, timeout_ms, on_job_timeout);
    deadline_queue_init(&pool.batch_deadlines, BATCH_TIMEOUT_MS, on_batch_timeout);
    work_queue_open(&pool.compute_queue, STR("computing"));
    work_queue_limit_threads(&pool.compute_queue, MAX(core_count, 1));
}

struct work_queue *work_queue_get_compute(void)
{
    return &pool.compute_queue;
}

void work_queue_open(struct work_queue *work_queue, struct str name)
{
    *work_queue = (struct work_queue){
        .name = name, .limit = MAX(pool.thread_count / 2, 1), .batch_size = 1, .may_borrow = true};
    list_init(&work_queue->jobs);
    pool.idle_queue_count++;
    work_queue->depth_gauges = stats_open(METRIC_WORK_QUEUE_DEPTH, name);
    work_queue->thread_limit_gauge = stats_open(METRIC_WORK_QUEUE_THREADS, name);
    work_queue->start_counter = stats_open(METRIC_WORK_QUEUE_STARTS, name);
    work_queue->wait_counter = stats_open(METRIC_WORK_QUEUE_WAIT, name);
    work_queue->rejection_counters = stats_open(METRIC_WORK_QUEUE_REFUSALS, name);
    counter_add(work_queue->thread_limit_gauge, work_queue->limit);
}

void work_queue_limit_threads(struct work_queue *work_queue, unsigned thread_count)
{
    unsigned excess = work_queue->limit - MIN(work_queue->limit, thread_count);
    work_queue->limit -= excess;
    work_queue->may_borrow = false;
    counter_add(work_queue->thread_limit_gauge, -(int64_t)excess);
}

void work_queue_close(struct work_queue *work_queue)
{
    assert(work_queue->thread_count == 0 && work_queue->queued_count == 0);
    pool.idle_queue_count--;
    work_queue_limit_threads(work_queue, 0);
}

bool work_queue_submit(struct work_queue *work_queue, struct job *job, const struct job_kind *kind)
{
    assert(!job_is_running(job));
    if (work_queue->queued_count >= QUEUE_LIMIT && !job->background) {
        counter_add(&work_queue->rejection_counters[METRIC_WORK_QUEUE_REFUSALS_full], 1);
        log_warning("rejected a job: work queue %.*s is full (%u jobs)",
                    STR_PRINTED(work_queue->name), QUEUE_LIMIT);
        return false;
    }
    job->kind = kind;
    job->work_queue = work_queue;
    list_init(&job->waiters);
    enqueue_job(job);
    dispatch_jobs();
    return true;
}

struct close_job {
    struct job job;
    int descriptor;
};

static bool close_descriptor(struct job *job)
{
    close(CONTAINER_OF(job, struct close_job, job)->descriptor);
    return false;
}

static void free_close_job(struct job *job)
{
    free(CONTAINER_OF(job, struct close_job, job));
}

void work_queue_close_descriptor(struct work_queue *work_queue, int descriptor)
{
    static const struct job_kind kind = {.work = close_descriptor, .release = free_close_job};
    struct close_job *close_job = malloc(sizeof *close_job);
    if (!close_job) {
        close(descriptor); /* blocking is better than leaking the descriptor */
        return;
    }
    *close_job = (struct close_job){.job.background = true, .descriptor = descriptor};
    work_queue_submit(work_queue, &close_job->job, &kind);
}

void job_join(struct job *job, struct waiter *waiter)
{
    assert(!waiter->job);
    waiter->job = job;
    waiter->is_leaving = false;
    list_append(&job->waiters, &waiter->link);
}

bool job_leave(struct waiter *waiter)
{
    struct job *job = waiter->job;
    if (!job)
        return true;
    bool is_last = job->waiters.next == &waiter->link && waiter->link.next == &job->waiters;
    if (job_is_running(job) && is_last) {
        waiter->is_leaving = true;
        return false;
    }
    list_remove(&waiter->link);
    waiter->job = nullptr;
    if (job->state == JOB_QUEUED && !is_needed(job)) {
        dequeue_job(job);
        end_job(job, JOB_CANCELLED);
    }
    return true;
}
