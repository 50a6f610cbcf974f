/* The exchange's states, phases and waits. */
#include "mock_protocol.h"

static enum phase_result access_result;
static unsigned access_count, log_count;

struct wait_counts {
    unsigned resumed, cancelled;
};

static enum phase_result check_access(struct exchange *)
{
    access_count++;
    return access_result;
}

static enum phase_result count_log_entry(struct exchange *)
{
    log_count++;
    return PHASE_CONTINUE;
}

static int reset_phases(void **)
{
    access_result = PHASE_CONTINUE;
    access_count = log_count = 0;
    return 0;
}

static void on_resume(struct exchange *, void *context)
{
    ((struct wait_counts *)context)->resumed++;
}

static void on_cancel(void *context)
{
    ((struct wait_counts *)context)->cancelled++;
}

static void on_job_done(struct exchange *resumed, void *context, struct job *)
{
    on_resume(resumed, context);
}

static bool do_nothing(struct job *)
{
    return false;
}

static void submit_job(struct job *job, struct wait_counts *counts)
{
    static const struct job_kind kind = {.work = do_nothing};
    assert_true(
        exchange_submit_job(exchange, work_queue_get_compute(), job, &kind, on_job_done, counts));
}

static void test_output_has_one_chunk_outstanding(void **)
{
    start_request(STR("GET"), STR("/plain"), 0);
    assert_int_not_equal(exchange->input_epoch, 0);
    assert_false(exchange_has_response(exchange));
    assert_true(exchange_respond(exchange, 200, 4));
    assert_true(exchange_has_response(exchange) && !exchange_is_sending(exchange));
    char bytes[] = "ab";
    exchange_write(exchange, str_from(bytes), false);
    bytes[0] = 'x';
    assert_int_equal(calls.sent_count, 0);
    consume_output();
    exchange_send(exchange, chunk_from_memory(STR("cd")), true);
    assert_true(exchange_is_sending_last(exchange));
    consume_output();
    assert_str(buffer_get_view(&output), "abcd");
    assert_true(exchange_is_response_complete(exchange));
    assert_true(calls.sent_count == 1 && calls.dispose_count == 0);
    exchange_close(exchange);
    assert_true(calls.dispose_count == 1 && log_count == 1 && access_count == 0);
}

static void test_short_body_aborts_the_response(void **)
{
    start_request(STR("GET"), STR("/plain"), 0);
    exchange_respond(exchange, 200, 4);
    exchange_write(exchange, STR("abc"), true);
    assert_true(exchange_is_aborted(exchange) && !exchange_is_sending(exchange));
    exchange_close(exchange);
}

static void test_shortening_the_last_chunk_reopens_the_response(void **)
{
    start_request(STR("GET"), STR("/plain"), 0);
    exchange_respond(exchange, 200, 4);
    exchange_send(exchange, chunk_from_memory(STR("abcd")), true);
    exchange_shorten_unsent(exchange, STR("a"));
    consume_output();
    assert_int_equal(calls.sent_count, 1);
    exchange_write(exchange, STR("bcd"), true);
    consume_output();
    assert_str(buffer_get_view(&output), "abcd");
    exchange_close(exchange);
}

static void test_input_pauses_after_each_fragment_and_obeys_max_body(void **)
{
    start_request(STR("POST"), STR("/plain"), LENGTH_UNKNOWN);
    assert_false(exchange_is_reading(exchange));
    exchange_read(exchange);
    exchange_receive(exchange, STR("123456"), false);
    assert_false(exchange_is_reading(exchange));
    exchange_read(exchange);
    exchange_receive(exchange, STR("123456"), false);
    assert_string_equal(calls.body, "123456");
    assert_int_equal(exchange->response.status, 413);
    exchange_discard_body(exchange);
    exchange_receive(exchange, STR("7"), false);
    exchange_receive(exchange, STR("8"), true);
    assert_true(exchange_has_input_ended(exchange) && !calls.has_body_ended);
    exchange_close(exchange);
}

static void test_upgrade_reopens_input(void **)
{
    start_request(STR("POST"), STR("/plain"), 1);
    exchange_read(exchange);
    exchange_receive(exchange, STR("a"), true);
    exchange_upgrade(exchange);
    exchange_read(exchange);
    exchange_receive(exchange, STR(" longer than max_body"), false);
    assert_string_equal(calls.body, "a longer than max_body");
    exchange_stop_reading(exchange);
    assert_true(exchange_has_input_ended(exchange));
    exchange_close(exchange);
}

static void test_suspended_phase_delays_the_handler(void **)
{
    access_result = PHASE_SUSPENDED;
    start_request(STR("GET"), STR("/special"), 0);
    assert_int_equal(calls.start_count, 0);
    exchange_resume_phases(exchange, PHASE_CONTINUE);
    assert_true(calls.start_count == 1 && access_count == 1);
    exchange_close(exchange);

    start_request(STR("GET"), STR("/special"), 0);
    exchange_close(exchange);
    assert_true(calls.start_count == 0 && calls.dispose_count == 0 && log_count == 2);
}

static void test_each_suspension_gets_exactly_one_callback(void **)
{
    struct suspension suspensions[3];
    struct wait_counts counts[3] = {};
    start_request(STR("GET"), STR("/plain"), 0);
    exchange_suspend(exchange, &suspensions[0], on_resume, on_cancel, &counts[0]);
    exchange_suspend(exchange, &suspensions[1], on_resume, on_cancel, &counts[1]);
    exchange_resume(&suspensions[0]);
    exchange_fail(exchange, 404, nullptr);
    exchange_suspend(exchange, &suspensions[2], on_resume, on_cancel, &counts[2]);
    for (size_t index = 0; index < COUNT_OF(suspensions); index++)
        exchange_resume(&suspensions[index]);
    exchange_close(exchange);
    const struct wait_counts expected[] = {{1, 0}, {0, 1}, {0, 1}};
    assert_memory_equal(counts, expected, sizeof expected);
}

static void test_concurrent_jobs_get_their_own_contexts_and_defer_dispose(void **)
{
    struct job jobs[2] = {};
    struct wait_counts counts[2] = {};
    start_request(STR("GET"), STR("/plain"), 0);
    submit_job(&jobs[0], &counts[0]);
    submit_job(&jobs[1], &counts[1]);
    run_jobs();
    assert_true(counts[0].resumed == 1 && counts[1].resumed == 1);
    submit_job(&jobs[0], &counts[0]);
    assert_true(job_is_running(&jobs[0]));
    exchange_close(exchange);
    assert_int_equal(calls.dispose_count, 0);
    run_jobs();
    assert_true(calls.dispose_count == 1 && counts[0].resumed == 1);
}

static void test_reroute_repeats_access_phases_and_retires_the_handler(void **)
{
    struct job job = {};
    struct suspension suspension;
    struct wait_counts counts = {};
    start_request(STR("GET"), STR("/plain"), 0);
    exchange_add_header(exchange, STR("X-Old"), STR("1"));
    exchange_suspend(exchange, &suspension, on_resume, on_cancel, &counts);
    submit_job(&job, &counts);
    exchange->request.path = STR("/special/a");
    exchange_reroute(exchange);
    run_jobs();
    assert_true(counts.resumed == 0 && counts.cancelled == 1);
    assert_true(access_count == 1 && calls.start_count == 2);
    assert_str(exchange->path_suffix, "/a");
    assert_int_equal(exchange->response.headers.count, 0);
    exchange_close(exchange);
    assert_true(calls.dispose_count == 2 && log_count == 1);
}

static void test_reroute_fails_in_a_loop_or_after_the_body(void **)
{
    start_request(STR("GET"), STR("/plain"), 0);
    for (int count = 0; count < 20; count++)
        exchange_reroute(exchange);
    assert_int_equal(exchange->response.status, 500);
    exchange_close(exchange);
    assert_true(calls.start_count == 11 && calls.dispose_count == 11);

    start_request(STR("POST"), STR("/plain"), 2);
    exchange_read(exchange);
    exchange_receive(exchange, STR("a"), false);
    exchange_reroute(exchange);
    assert_int_equal(exchange->response.status, 500);
    exchange_close(exchange);
}

int main(void)
{
    static const struct phase phases[] = {
        {PHASE_ROUTE, exchange_find_route, nullptr},
        {PHASE_ACCESS, check_access, is_special_route},
        {PHASE_CONTENT, exchange_run_handler, nullptr},
        {PHASE_LOG, count_log_entry, nullptr},
    };
    work_queues_init(4, 2, 60'000);
    open_site((struct pipeline){.phases = phases, .phase_count = COUNT_OF(phases)});
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup(test_output_has_one_chunk_outstanding, reset_phases),
        cmocka_unit_test_setup(test_short_body_aborts_the_response, reset_phases),
        cmocka_unit_test_setup(test_shortening_the_last_chunk_reopens_the_response, reset_phases),
        cmocka_unit_test_setup(test_input_pauses_after_each_fragment_and_obeys_max_body,
                               reset_phases),
        cmocka_unit_test_setup(test_upgrade_reopens_input, reset_phases),
        cmocka_unit_test_setup(test_suspended_phase_delays_the_handler, reset_phases),
        cmocka_unit_test_setup(test_each_suspension_gets_exactly_one_callback, reset_phases),
        cmocka_unit_test_setup(test_concurrent_jobs_get_their_own_contexts_and_defer_dispose,
                               reset_phases),
        cmocka_unit_test_setup(test_reroute_repeats_access_phases_and_retires_the_handler,
                               reset_phases),
        cmocka_unit_test_setup(test_reroute_fails_in_a_loop_or_after_the_body, reset_phases),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
