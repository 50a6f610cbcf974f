#include "../check.h"
#include "files/shared_job.h"

static constexpr size_t MAX_COUNT = 2;

struct test_job {
    struct shared_job shared;
    struct waiter waiter;
    bool is_cacheable, was_in_table_when_done;
    int run_count, done_count, destroy_count;
};

static struct shared_job_table table;
static struct test_job jobs[3];

static bool run_test_job(struct job *job)
{
    CONTAINER_OF(job, struct test_job, shared.job)->run_count++;
    return false;
}

static bool finish_test_job(struct shared_job *shared)
{
    return CONTAINER_OF(shared, struct test_job, shared)->is_cacheable;
}

static void destroy_test_job(struct shared_job *shared)
{
    CONTAINER_OF(shared, struct test_job, shared)->destroy_count++;
}

static void on_done(struct waiter *waiter, struct job *)
{
    struct test_job *job = CONTAINER_OF(waiter, struct test_job, waiter);
    assert_int_equal(job->destroy_count, 0);
    job->was_in_table_when_done = shared_job_is_in_table(&job->shared);
    job->done_count++;
}

/* With no `key`, the job is private. */
static void submit_job(struct test_job *job, const char *key, bool is_cacheable)
{
    static const struct shared_job_kind kind = {run_test_job, finish_test_job, destroy_test_job};
    *job = (struct test_job){.waiter.on_done = on_done, .is_cacheable = is_cacheable};
    assert_true(shared_job_init(&job->shared, &kind));
    assert_true(shared_job_submit(&job->shared, work_queue_get_compute(), key ? &table : nullptr,
                                  str_from(key)));
    job_join(&job->shared.job, &job->waiter);
}

static void run_jobs(void)
{
    uv_run(uv_default_loop(), UV_RUN_DEFAULT);
}

static void report_change(struct test_job *job)
{
    job->shared.watcher->on_change(job->shared.watcher->owner);
}

static int set_up(void **)
{
    shared_job_table_init(&table, MAX_COUNT);
    return 0;
}

static int tear_down(void **)
{
    shared_job_table_free(&table);
    return 0;
}

static void test_uncached_job_is_found_only_while_in_progress(void **)
{
    submit_job(&jobs[0], "a", false);
    assert_ptr_equal(shared_job_find(&table, STR("a")), &jobs[0].shared);
    assert_null(shared_job_find(&table, STR("b")));
    assert_false(shared_job_is_finished(&jobs[0].shared));
    run_jobs();
    assert_null(shared_job_find(&table, STR("a")));
    assert_false(jobs[0].was_in_table_when_done);
    assert_int_equal(jobs[0].run_count, 1);
    assert_int_equal(jobs[0].done_count, 1);
    assert_int_equal(jobs[0].destroy_count, 1);
}

static void test_cached_result_is_destroyed_by_change(void **)
{
    submit_job(&jobs[0], "a", true);
    run_jobs();
    assert_true(shared_job_is_finished(shared_job_find(&table, STR("a"))));
    assert_int_equal(jobs[0].destroy_count, 0);
    report_change(&jobs[0]);
    assert_null(shared_job_find(&table, STR("a")));
    assert_int_equal(jobs[0].destroy_count, 1);
}

static void test_job_invalidated_in_progress_completes_but_is_not_cached(void **)
{
    submit_job(&jobs[0], "a", true);
    report_change(&jobs[0]);
    submit_job(&jobs[1], "a", true);
    run_jobs();
    assert_int_equal(jobs[0].done_count, 1);
    assert_int_equal(jobs[0].destroy_count, 1);
    assert_ptr_equal(shared_job_find(&table, STR("a")), &jobs[1].shared);
}

static void test_retained_result_outlives_its_table(void **)
{
    submit_job(&jobs[0], "a", true);
    run_jobs();
    shared_job_retain(&jobs[0].shared);
    shared_job_table_free(&table);
    assert_int_equal(jobs[0].destroy_count, 0);
    shared_job_release(&jobs[0].shared);
    assert_int_equal(jobs[0].destroy_count, 1);
}

static void test_private_job_is_never_cached(void **)
{
    submit_job(&jobs[0], nullptr, true);
    run_jobs();
    assert_int_equal(jobs[0].done_count, 1);
    assert_int_equal(jobs[0].destroy_count, 1);
}

static void test_full_table_evicts_least_recently_found(void **)
{
    submit_job(&jobs[0], "a", true);
    submit_job(&jobs[1], "b", true);
    run_jobs();
    assert_non_null(shared_job_find(&table, STR("a")));
    submit_job(&jobs[2], "c", true);
    run_jobs();
    assert_null(shared_job_find(&table, STR("b")));
    assert_int_equal(jobs[1].destroy_count, 1);
    assert_non_null(shared_job_find(&table, STR("a")));
    assert_non_null(shared_job_find(&table, STR("c")));
}

#define TABLE_TEST(function) cmocka_unit_test_setup_teardown(function, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TABLE_TEST(test_uncached_job_is_found_only_while_in_progress),
        TABLE_TEST(test_cached_result_is_destroyed_by_change),
        TABLE_TEST(test_job_invalidated_in_progress_completes_but_is_not_cached),
        TABLE_TEST(test_retained_result_outlives_its_table),
        TABLE_TEST(test_private_job_is_never_cached),
        TABLE_TEST(test_full_table_evicts_least_recently_found),
    };
    work_queues_init(4, 2, 60'000);
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
