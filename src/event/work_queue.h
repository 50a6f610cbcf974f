/* Bounded work queues in front of libuv's thread pool, which has one unbounded queue, so that one
 * kind of slow work cannot occupy every thread. Metrics call a work queue a `lane`. Everything here
 * runs on the loop thread, except a job's `work`. */
#pragma once

#include "base/str.h"
#include "event/deadline.h"

struct job;

struct job_kind {
    /* Runs one slice on a pool thread, and returns true if more slices remain. Between slices the
     * job returns to the tail of its work queue, or is cancelled if it has no waiter. */
    bool (*work)(struct job *);
    /* Optional. Called once for each submission, whatever the outcome, before any `on_done`. */
    void (*finish)(struct job *);
    /* Optional. Called after every `on_done`, to free a shared job. A job that is embedded in its
     * only waiter has none, and may be resubmitted from that waiter's `on_done`. */
    void (*release)(struct job *);
};

struct work_queue {
    struct str name;
    unsigned limit;                      /* of threads */
    unsigned thread_count, queued_count; /* threads in use, and queued jobs */
    unsigned batch_size;                 /* more than 1 while the jobs are fast */
    unsigned fast_batch_count;
    bool may_borrow; /* may exceed `limit` while its jobs are slow but not stalled */
    uint64_t borrow_until_ms;
    struct list jobs;
    struct list runnable_link;
    struct counter *depth_gauges, *thread_limit_gauge, *start_counter, *wait_counter,
        *rejection_counters;
};

enum job_state : uint8_t {
    JOB_NEW,
    JOB_QUEUED,
    JOB_RUNNING,   /* in a batch that a pool thread has, or will have */
    JOB_COMPLETED, /* `work` returned false */
    JOB_CANCELLED, /* it timed out in the queue, or lost its last waiter */
};

/* Embed it, zeroed, in a struct with the job's input and output. */
struct job {
    const struct job_kind *kind;
    struct work_queue *work_queue;
    struct work_queue *next_work_queue; /* `work` may set it, to move the later slices */
    struct list link, waiters;
    struct deadline deadline;
    uint64_t queued_at_ns;
    enum job_state state;
    bool has_more_slices; /* the last result of `work`, written by the pool thread */
    bool background;      /* completes even with no waiter; set before submitting */
};

struct waiter {
    struct list link;
    struct job *job; /* nullptr when not waiting */
    bool is_leaving;
    /* The job has ended. It is not completed if it timed out in the queue or was cancelled. */
    void (*on_done)(struct waiter *, struct job *);
    /* Optional. One slice has run for the whole of pool_timeout, and may never return. */
    void (*on_stall)(struct waiter *);
};

void work_queues_init(unsigned thread_count, unsigned core_count, uint64_t timeout_ms);

/* The work queue for CPU-bound jobs, such as hashing and compression: one thread for each core. */
struct work_queue *work_queue_get_compute(void);

/* Opens a work queue for jobs that may block on one disk or server, limited to half of the threads.
 * It borrows idle threads while slow jobs keep completing, which they do not on a stalled disk. */
void work_queue_open(struct work_queue *work_queue, struct str name);

/* Lowers the thread limit to at most `thread_count`, and disables borrowing. */
void work_queue_limit_threads(struct work_queue *work_queue, unsigned thread_count);

/* `work_queue` must have no jobs. */
void work_queue_close(struct work_queue *work_queue);

/* Returns false, and calls no callback, if `work_queue` is full; a background job is always
 * accepted. No callback runs before this returns, so the first waiter can join afterwards. */
bool work_queue_submit(struct work_queue *work_queue, struct job *job, const struct job_kind *kind);

/* Closes `descriptor` on a pool thread, since close(2) can block on a disk. */
void work_queue_close_descriptor(struct work_queue *work_queue, int descriptor);

static inline bool job_is_running(const struct job *job)
{
    return job->state == JOB_RUNNING;
}

static inline bool job_is_completed(const struct job *job)
{
    return job->state == JOB_COMPLETED;
}

void job_join(struct job *job, struct waiter *waiter);

/* Removes `waiter` from its job, and returns true. Returns false if it is the last waiter of a
 * running job, which may be using the waiter's memory: `on_done` is then still called. A queued job
 * that loses its last waiter ends, with `finish` and `release`, before this returns. */
bool job_leave(struct waiter *waiter);
