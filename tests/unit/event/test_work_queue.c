#include "../check.h"
#include "event/work_queue.h"

#include <semaphore.h>
#include <stdlib.h>

static constexpr int THREAD_COUNT = 8;
static constexpr int CORE_COUNT = 2;
static constexpr int TIMEOUT_MS = 200;

struct task {
    struct job job;
    struct waiter waiter;
    int slices_left, finish_count, done_count, stall_count;
};

static sem_t permits; /* each slice waits for one, so the test controls completion */
static struct work_queue disk_queues[3];

static bool run_slice(struct job *job)
{
    sem_wait(&permits);
    return --CONTAINER_OF(job, struct task, job)->slices_left > 0;
}

static void on_finish(struct job *job)
{
    CONTAINER_OF(job, struct task, job)->finish_count++;
}

static void on_done(struct waiter *waiter, struct job *)
{
    CONTAINER_OF(waiter, struct task, waiter)->done_count++;
}

static void on_stall(struct waiter *waiter)
{
    CONTAINER_OF(waiter, struct task, waiter)->stall_count++;
}

static bool submit_task(struct work_queue *work_queue, struct task *task, int slice_count)
{
    static const struct job_kind kind = {.work = run_slice, .finish = on_finish};
    *task = (struct task){.waiter = {.on_done = on_done, .on_stall = on_stall},
                          .slices_left = slice_count};
    if (!work_queue_submit(work_queue, &task->job, &kind))
        return false;
    job_join(&task->job, &task->waiter);
    return true;
}

static void run_slices(int count)
{
    while (count--)
        sem_post(&permits);
    uv_run(uv_default_loop(), UV_RUN_DEFAULT);
    /* So that timing does not decide how the next test starts. */
    for (size_t index = 0; index < COUNT_OF(disk_queues); index++) {
        disk_queues[index].batch_size = 1;
        disk_queues[index].borrow_until_ms = 0;
    }
    work_queue_get_compute()->batch_size = 1;
}

static void test_two_stalled_queues_leave_threads_for_the_others(void **)
{
    struct task tasks[2 * THREAD_COUNT + 2], *next = tasks;
    for (int count = 0; count < 2 * THREAD_COUNT; count++)
        submit_task(&disk_queues[count / THREAD_COUNT], next++, 1);
    assert_int_equal(disk_queues[0].thread_count, THREAD_COUNT / 2);
    submit_task(&disk_queues[2], next++, 1);
    submit_task(work_queue_get_compute(), next, 1);
    assert_int_equal(disk_queues[2].thread_count, 1);
    assert_int_equal(work_queue_get_compute()->thread_count, 1);
    run_slices(COUNT_OF(tasks));
    for (size_t index = 0; index < COUNT_OF(tasks); index++)
        assert_int_equal(tasks[index].done_count, 1);
}

static void test_a_slow_queue_borrows_all_but_one_thread_per_idle_queue(void **)
{
    struct task tasks[2 * THREAD_COUNT];
    for (size_t index = 0; index < THREAD_COUNT / 2; index++)
        submit_task(&disk_queues[0], &tasks[index], 1);
    while (!tasks[0].stall_count)
        uv_run(uv_default_loop(), UV_RUN_ONCE);
    for (size_t index = THREAD_COUNT / 2; index < COUNT_OF(tasks); index++)
        submit_task(&disk_queues[0], &tasks[index], 1);
    assert_int_equal(disk_queues[0].thread_count, THREAD_COUNT / 2);
    sem_post(&permits);
    while (disk_queues[0].queued_count == COUNT_OF(tasks) - THREAD_COUNT / 2)
        uv_run(uv_default_loop(), UV_RUN_ONCE);
    assert_int_equal(disk_queues[0].thread_count, THREAD_COUNT - THREAD_COUNT / 4);
    run_slices(COUNT_OF(tasks) - 1);
}

static void test_a_job_stops_when_its_last_waiter_leaves(void **)
{
    struct task task, other = {.waiter.on_done = on_done};
    submit_task(&disk_queues[0], &task, 100);
    job_join(&task.job, &other.waiter);
    assert_true(job_leave(&other.waiter));
    assert_false(job_leave(&task.waiter));
    run_slices(1);
    assert_int_equal(task.slices_left, 99);
    assert_int_equal(task.job.state, JOB_CANCELLED);
    assert_int_equal(task.finish_count, 1);
    assert_int_equal(task.done_count, 1);
    assert_int_equal(other.done_count, 0);
}

static void test_a_job_passes_through_its_states_and_can_be_resubmitted(void **)
{
    struct task tasks[CORE_COUNT + 1];
    for (size_t index = 0; index < COUNT_OF(tasks); index++)
        submit_task(work_queue_get_compute(), &tasks[index], 1);
    struct job *job = &tasks[0].job;
    assert_int_equal(job->state, JOB_RUNNING);
    assert_int_equal(tasks[CORE_COUNT].job.state, JOB_QUEUED);
    assert_true(job_leave(&tasks[CORE_COUNT].waiter));
    assert_int_equal(tasks[CORE_COUNT].job.state, JOB_CANCELLED);
    run_slices(CORE_COUNT);
    assert_int_equal(job->state, JOB_COMPLETED);
    assert_true(work_queue_submit(&disk_queues[0], job, job->kind));
    assert_int_equal(job->state, JOB_RUNNING);
    run_slices(1);
    assert_int_equal(tasks[0].finish_count, 2);
}

static void test_a_full_queue_rejects_jobs_and_queued_jobs_can_be_cancelled(void **)
{
    static struct task tasks[20000];
    size_t count = 0;
    while (submit_task(work_queue_get_compute(), &tasks[count], 1))
        assert_true(++count < COUNT_OF(tasks));
    for (size_t index = CORE_COUNT; index < count; index++) {
        assert_true(job_leave(&tasks[index].waiter));
        assert_int_equal(tasks[index].finish_count, 1);
    }
    run_slices(CORE_COUNT);
    assert_true(job_is_completed(&tasks[0].job));
}

static void test_queued_jobs_time_out_and_stalls_are_reported(void **)
{
    struct task tasks[CORE_COUNT + 1], *queued = &tasks[CORE_COUNT];
    for (size_t index = 0; index < COUNT_OF(tasks); index++)
        submit_task(work_queue_get_compute(), &tasks[index], 1);
    while (!queued->done_count)
        uv_run(uv_default_loop(), UV_RUN_ONCE);
    assert_int_equal(queued->job.state, JOB_CANCELLED);
    assert_true(tasks[0].stall_count > 0);
    run_slices(CORE_COUNT);
    assert_true(job_is_completed(&tasks[0].job));
}

static void test_fast_jobs_share_a_batch_and_a_stalled_job_blocks_no_other(void **)
{
    struct task tasks[10];
    struct work_queue *work_queue = &disk_queues[0];
    work_queue->batch_size = COUNT_OF(tasks);
    for (size_t index = 0; index < COUNT_OF(tasks); index++)
        submit_task(work_queue, &tasks[index], 1);
    assert_int_equal(work_queue->thread_count, 1);
    for (size_t index = 1; index < COUNT_OF(tasks); index++)
        sem_post(&permits);
    for (size_t done_count = 0; done_count < COUNT_OF(tasks) - 1;) {
        uv_run(uv_default_loop(), UV_RUN_ONCE);
        done_count = 0;
        for (size_t index = 0; index < COUNT_OF(tasks); index++)
            done_count += tasks[index].done_count;
    }
    run_slices(1);
    for (size_t index = 0; index < COUNT_OF(tasks); index++)
        assert_true(job_is_completed(&tasks[index].job) && tasks[index].slices_left == 0);
}

static bool compute_for_a_millisecond(struct job *)
{
    for (uint64_t end = uv_hrtime() + 1000 * 1000; uv_hrtime() < end;)
        continue;
    return false;
}

static void test_a_batch_of_slow_jobs_is_requeued(void **)
{
    static const struct job_kind kind = {.work = compute_for_a_millisecond};
    struct job jobs[8];
    struct work_queue *work_queue = &disk_queues[0];
    work_queue->batch_size =
        COUNT_OF(jobs) - 1; /* the first job runs alone; the rest form one batch */
    for (size_t index = 0; index < COUNT_OF(jobs); index++) {
        jobs[index] = (struct job){.background = true};
        work_queue_submit(work_queue, &jobs[index], &kind);
    }
    assert_int_equal(work_queue->thread_count, 2);
    for (uint64_t end = uv_hrtime() + 20 * 1000 * 1000; uv_hrtime() < end;)
        continue; /* the loop is blocked, so only the pool thread can end the batch early */
    assert_true(jobs[2].has_more_slices);
    run_slices(0);
    for (size_t index = 0; index < COUNT_OF(jobs); index++)
        assert_true(job_is_completed(&jobs[index]));
}

int main(void)
{
    setenv("UV_THREADPOOL_SIZE", "8", 1);
    sem_init(&permits, 0, 0);
    work_queues_init(THREAD_COUNT, CORE_COUNT, TIMEOUT_MS);
    for (size_t index = 0; index < COUNT_OF(disk_queues); index++)
        work_queue_open(&disk_queues[index], STR("disk"));
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_two_stalled_queues_leave_threads_for_the_others),
        cmocka_unit_test(test_a_slow_queue_borrows_all_but_one_thread_per_idle_queue),
        cmocka_unit_test(test_a_batch_of_slow_jobs_is_requeued),
        cmocka_unit_test(test_a_job_stops_when_its_last_waiter_leaves),
        cmocka_unit_test(test_a_job_passes_through_its_states_and_can_be_resubmitted),
        cmocka_unit_test(test_a_full_queue_rejects_jobs_and_queued_jobs_can_be_cancelled),
        cmocka_unit_test(test_queued_jobs_time_out_and_stalls_are_reported),
        cmocka_unit_test(test_fast_jobs_share_a_batch_and_a_stalled_job_blocks_no_other),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
