/* Two body stages: the first duplicates every byte on the thread pool, and the second appends a
 * suffix and a trailer. */
#include "mock_protocol.h"

#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

struct duplicator {
    struct job job;
    struct str input;
    struct buffer output;
};

static enum stage_result headers_result, end_result;
static struct output_stage *suffix_stage;
static unsigned stage_dispose_count;

static enum stage_result on_duplicator_headers(struct output_stage *stage)
{
    if (headers_result == STAGE_DONE)
        return STAGE_DONE;
    stage->exchange->response.length = LENGTH_UNKNOWN;
    exchange_add_header(stage->exchange, STR("Content-Encoding"), STR("duplicate"));
    return STAGE_CONTINUE;
}

static bool duplicate_bytes(struct job *job)
{
    struct duplicator *duplicator = CONTAINER_OF(job, struct duplicator, job);
    duplicator->output.length = 0;
    for (size_t index = 0; index < 2 * duplicator->input.length; index++)
        buffer_append(&duplicator->output, (struct str){duplicator->input.data + index / 2, 1});
    return false;
}

static enum stage_result on_duplicator_data(struct output_stage *stage)
{
    static const struct job_kind kind = {.work = duplicate_bytes};
    struct duplicator *duplicator = (void *)stage->state;
    duplicator->input = stage->data;
    return output_stage_submit_job(stage, work_queue_get_compute(), &duplicator->job, &kind);
}

static enum stage_result on_duplicator_job_done(struct output_stage *stage)
{
    struct duplicator *duplicator = (void *)stage->state;
    stage->data = buffer_get_view(&duplicator->output);
    return STAGE_CONTINUE;
}

static void on_duplicator_dispose(struct output_stage *stage)
{
    struct duplicator *duplicator = (void *)stage->state;
    buffer_free(&duplicator->output);
    stage_dispose_count++;
}

static enum stage_result on_suffix_headers(struct output_stage *stage)
{
    suffix_stage = stage;
    return headers_result;
}

static enum stage_result on_suffix_end(struct output_stage *stage)
{
    stage->data = arena_join(&stage->exchange->arena, (struct str[]){stage->data, STR("!")}, 2);
    exchange_add_trailer(stage->exchange, STR("X-Suffix"), STR("1"));
    return end_result;
}

static int reset_stages(void **)
{
    headers_result = end_result = STAGE_CONTINUE;
    stage_dispose_count = 0;
    return 0;
}

static void start_response(int64_t length)
{
    start_request(STR("GET"), STR("/special"), 0);
    assert_true(exchange_respond(exchange, 200, length));
}

static void consume_all_output(void)
{
    for (run_jobs(); exchange_is_sending(exchange); run_jobs())
        consume_output();
}

static void test_stages_transform_the_body_in_order_with_back_pressure(void **)
{
    start_response(4);
    assert_int_equal(exchange->response.length, LENGTH_UNKNOWN);
    char bytes[] = "ab";
    exchange_write(exchange, str_from(bytes), false);
    bytes[0] = 'x';
    assert_false(exchange_is_sending(exchange));
    run_jobs();
    assert_int_equal(calls.sent_count, 0);
    consume_output();
    assert_int_equal(calls.sent_count, 1);
    exchange_write(exchange, STR("cd"), true);
    consume_all_output();
    assert_str(buffer_get_view(&output), "aabbccdd!");
    assert_true(exchange_is_response_complete(exchange));
    assert_true(exchange->response.body_bytes == 9 && exchange->response.trailers.count == 1);
    exchange_close(exchange);
    assert_int_equal(stage_dispose_count, 1);
}

static void test_large_memory_and_file_chunks_pass_through_in_fragments(void **)
{
    static char bytes[300 * KIB];
    arc4random_buf(bytes, sizeof bytes);
    int descriptor = memfd_create("body", 0);
    assert_int_equal(write(descriptor, bytes, sizeof bytes), sizeof bytes);
    start_response(2 * sizeof bytes);
    exchange_write(exchange, (struct str){bytes, sizeof bytes}, false);
    consume_all_output();
    exchange_send(exchange, chunk_from_file(descriptor, 0, sizeof bytes, work_queue_get_compute()),
                  true);
    consume_all_output();
    assert_true(calls.sent_count == 1 && output.length == 4 * sizeof bytes + 1);
    for (size_t index = 0; index < output.length - 1; index++)
        assert_int_equal(output.data[index], bytes[index / 2 % sizeof bytes]);
    exchange_close(exchange);
    close(descriptor);
}

static void test_error_response_passes_through_after_the_handler_is_detached(void **)
{
    start_request(STR("GET"), STR("/special"), 0);
    exchange_fail(exchange, 410, nullptr);
    consume_all_output();
    assert_str(buffer_get_view(&output), "441100  GGoonnee\n\n!");
    exchange_close(exchange);
}

static void test_body_is_not_copied_without_a_body_stage(void **)
{
    headers_result = STAGE_DONE;
    const struct str targets[] = {STR("/plain"), STR("/special")}, body = STR("ab");
    for (size_t index = 0; index < COUNT_OF(targets); index++) {
        start_request(STR("GET"), targets[index], 0);
        exchange_respond_with_body(exchange, 200, STR("text/plain"), body);
        assert_ptr_equal(exchange_get_outgoing(exchange)->data, body.data);
        exchange_close(exchange);
    }
    assert_int_equal(stage_dispose_count, 0);
}

static void test_suspended_headers_delay_the_whole_response(void **)
{
    headers_result = STAGE_SUSPENDED;
    start_response(1);
    exchange_write(exchange, STR("a"), true);
    consume_all_output();
    assert_false(exchange_has_response(exchange));
    output_stage_resume(suffix_stage, STAGE_CONTINUE);
    consume_all_output();
    assert_str(buffer_get_view(&output), "aa!");
    exchange_close(exchange);
}

static void test_failure_before_the_headers_replaces_the_response(void **)
{
    headers_result = STAGE_SUSPENDED;
    start_response(1);
    exchange_fail(exchange, 502, nullptr);
    output_stage_resume(suffix_stage, STAGE_CONTINUE);
    consume_all_output();
    assert_true(exchange_is_response_complete(exchange));
    assert_true(exchange->response.status == 502 && exchange->response.headers.count == 0);
    exchange_close(exchange);
}

static void test_stage_failure_or_short_source_aborts_the_response(void **)
{
    for (int64_t length = 1; length <= 2; length++) {
        end_result = length == 1 ? STAGE_FAILED : STAGE_CONTINUE;
        start_response(length);
        exchange_write(exchange, STR("a"), true);
        consume_all_output();
        assert_true(exchange_is_aborted(exchange) && output.length == 0);
        exchange_close(exchange);
    }
}

static void test_head_gets_the_transformed_headers_and_no_body(void **)
{
    start_request(STR("HEAD"), STR("/special"), 0);
    exchange_respond_with_body(exchange, 200, STR("text/plain"), STR("ab"));
    consume_all_output();
    assert_str(headers_find(&exchange->response.headers, STR("Content-Encoding")), "duplicate");
    assert_true(exchange_is_response_complete(exchange) && output.length == 0);
    exchange_close(exchange);
}

static void test_running_stage_job_defers_dispose(void **)
{
    start_response(1);
    exchange_write(exchange, STR("a"), true);
    exchange_close(exchange);
    assert_int_equal(stage_dispose_count, 0);
    run_jobs();
    assert_int_equal(stage_dispose_count, 1);
}

int main(void)
{
    static const struct output_stage_kind duplicator = {
        .is_enabled = is_special_route,
        .state_size = sizeof(struct duplicator),
        .on_headers = on_duplicator_headers,
        .on_data = on_duplicator_data,
        .on_job_done = on_duplicator_job_done,
        .dispose = on_duplicator_dispose,
    };
    static const struct output_stage_kind suffix = {
        .is_enabled = is_special_route, .on_headers = on_suffix_headers, .on_end = on_suffix_end};
    static const struct output_stage_kind *const stages[] = {&duplicator, &suffix};
    work_queues_init(4, 2, 60'000);
    open_site((struct pipeline){.stages = stages, .stage_count = COUNT_OF(stages)});
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup(test_stages_transform_the_body_in_order_with_back_pressure,
                               reset_stages),
        cmocka_unit_test_setup(test_large_memory_and_file_chunks_pass_through_in_fragments,
                               reset_stages),
        cmocka_unit_test_setup(test_error_response_passes_through_after_the_handler_is_detached,
                               reset_stages),
        cmocka_unit_test_setup(test_body_is_not_copied_without_a_body_stage, reset_stages),
        cmocka_unit_test_setup(test_suspended_headers_delay_the_whole_response, reset_stages),
        cmocka_unit_test_setup(test_failure_before_the_headers_replaces_the_response, reset_stages),
        cmocka_unit_test_setup(test_stage_failure_or_short_source_aborts_the_response,
                               reset_stages),
        cmocka_unit_test_setup(test_head_gets_the_transformed_headers_and_no_body, reset_stages),
        cmocka_unit_test_setup(test_running_stage_job_defers_dispose, reset_stages),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
