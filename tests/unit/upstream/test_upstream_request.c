/* The request's state machine, with a mock connector, protocol and caller. */
#include "../check.h"
#include "upstream/upstream_protocol.h"

static struct fixture {
    struct upstream_request request;
    struct arena arena;
    struct peer peer;
    struct upstream_connection connection;
    int64_t body_length;
    struct buffer events;
    bool is_timeout_armed;
} fixture;

static void record_event(const char *name)
{
    buffer_printf(&fixture.events, "%s%s", fixture.events.length ? " " : "", name);
}

static void assert_events(const char *expected)
{
    assert_string_equal(fixture.events.length ? fixture.events.data : "", expected);
    fixture.events.length = 0;
}

void connector_start(struct connector *)
{
    record_event("connect");
}
void connector_retry(struct connector *)
{
    record_event("failover");
}
void connector_cancel(struct connector *)
{
    record_event("cancel");
}
void peer_record_failure(struct peer *, const char *)
{
    record_event("peer-failure");
}
void peer_record_success(struct peer *)
{
}
void peer_release(struct peer *peer)
{
    peer->reference_count--;
}
bool connections_are_draining(void)
{
    return false;
}

static void start_request(struct upstream_request *, const struct upstream_message *)
{
}
static void write_body(struct upstream_request *, struct str, const struct headers *)
{
}
static bool prepare_write(struct upstream_request *)
{
    return true;
}
static void resume_reading(struct upstream_request *)
{
}
static void set_timeout(struct upstream_request *, struct deadline_queue *queue)
{
    fixture.is_timeout_armed = queue != nullptr;
}

static void detach_request(struct upstream_request *, enum upstream_detach_mode mode)
{
    record_event((const char *[]){"release", "close", "abort", "reset"}[mode]);
}

static bool on_connect(struct upstream_request *, struct upstream_message *message)
{
    *message = (struct upstream_message){.body_length = fixture.body_length};
    return true;
}

static void on_writable(struct upstream_request *)
{
    record_event("writable");
}
static void on_interim(struct upstream_request *, const struct upstream_response *)
{
    record_event("interim");
}
static void on_headers(struct upstream_request *, const struct upstream_response *)
{
    record_event("headers");
}
static void on_body(struct upstream_request *, struct str, const struct headers *trailers)
{
    record_event(trailers ? "end" : "data");
}

static void on_error(struct upstream_request *request, const struct upstream_error *error)
{
    assert_int_equal(request->state, UPSTREAM_ENDED);
    record_event(arena_printf(&fixture.arena, "%d", error->status).data);
}

static int free_fixture(void **)
{
    arena_free(&fixture.arena);
    buffer_free(&fixture.events);
    return 0;
}

static void deliver_connection(bool is_reused)
{
    fixture.connection =
        (struct upstream_connection){.peer = &fixture.peer, .is_reused = is_reused};
    fixture.request.connector.on_connected(&fixture.request.connector, &fixture.connection);
}

static struct upstream_request *create_connected_request(int64_t body_length, bool is_reused)
{
    static const struct upstream_protocol protocol = {.start = start_request,
                                                      .write = write_body,
                                                      .prepare_write = prepare_write,
                                                      .resume = resume_reading,
                                                      .set_timeout = set_timeout,
                                                      .detach = detach_request};
    static const struct upstream_callbacks callbacks = {.on_connect = on_connect,
                                                        .on_writable = on_writable,
                                                        .on_interim = on_interim,
                                                        .on_headers = on_headers,
                                                        .on_body = on_body,
                                                        .on_error = on_error};
    static const struct config_backend config;
    static struct backend backend = {.config = &config, .protocol = &protocol};
    static struct deadline_queue queue;
    free_fixture(nullptr);
    fixture = (struct fixture){
        .request = {.callbacks = &callbacks,
                    .arena = &fixture.arena,
                    .timeout.queue = &queue,
                    .is_retryable = body_length == 0},
        .peer.backend = &backend,
        .body_length = body_length,
    };
    upstream_request_start(&fixture.request);
    assert_events("connect");
    deliver_connection(is_reused);
    return &fixture.request;
}

static void receive_status(int status)
{
    upstream_request_on_response(&fixture.request, &(struct upstream_response){.status = status});
}

static void test_complete_response_releases_the_connection(void **)
{
    struct upstream_request *request = create_connected_request(0, false);
    receive_status(103);
    receive_status(200);
    upstream_request_on_body(request, STR("a"), &(struct headers){});
    upstream_request_cancel(request);
    assert_events("interim headers release end");
}

static void test_timeout_is_suspended_while_waiting_for_the_caller(void **)
{
    struct upstream_request *request = create_connected_request(1, false);
    assert_true(fixture.is_timeout_armed);
    upstream_request_on_ready(request);
    upstream_request_on_ready(request);
    assert_events("writable");
    assert_false(fixture.is_timeout_armed);
    upstream_request_write(request, STR("a"), &(struct headers){});
    assert_true(fixture.is_timeout_armed);
    receive_status(200);
    upstream_request_on_body(request, STR("a"), nullptr);
    assert_false(fixture.is_timeout_armed);
    upstream_request_resume(request);
    assert_true(fixture.is_timeout_armed);
}

static void test_early_response_resets_the_connection(void **)
{
    struct upstream_request *request = create_connected_request(1, false);
    receive_status(401);
    upstream_request_on_body(request, STR(""), &(struct headers){});
    upstream_request_write(request, STR("a"), nullptr);
    assert_events("headers reset end");
}

static void test_stale_connection_does_not_use_the_only_retry(void **)
{
    struct upstream_request *request = create_connected_request(0, true);
    upstream_request_on_failure(request, UPSTREAM_FAILURE_NO_RESPONSE, "");
    assert_events("reset connect");
    deliver_connection(false);
    upstream_request_on_failure(request, UPSTREAM_FAILURE_NO_RESPONSE, "");
    assert_events("peer-failure reset failover");
    deliver_connection(false);
    upstream_request_on_failure(request, UPSTREAM_FAILURE_NO_RESPONSE, "");
    assert_events("peer-failure reset 502");
}

static void test_other_failures_are_not_retried(void **)
{
    static const struct {
        int64_t body_length;
        enum upstream_failure failure;
        const char *events;
    } cases[] = {
        {1, UPSTREAM_FAILURE_NO_RESPONSE, "reset 502"},
        {0, UPSTREAM_FAILURE_BAD_RESPONSE, "peer-failure reset 502"},
        {0, UPSTREAM_FAILURE_TIMEOUT, "peer-failure reset 504"},
        {0, UPSTREAM_FAILURE_CANCELED, "reset 502"},
        {0, UPSTREAM_FAILURE_NO_MEMORY, "reset 503"},
    };
    for (auto item = cases; item < cases + COUNT_OF(cases); item++) {
        upstream_request_on_failure(create_connected_request(item->body_length, true),
                                    item->failure, "");
        assert_events(item->events);
        assert_int_equal(fixture.peer.reference_count, 0);
    }
}

static void test_cancel_waits_for_delivery_only_before_the_response(void **)
{
    upstream_request_cancel(create_connected_request(1, false));
    assert_events("abort");
    struct upstream_request *request = create_connected_request(1, false);
    receive_status(200);
    upstream_request_cancel(request);
    assert_events("headers reset");
}

static void test_tunnel_closes_cleanly_only_after_both_half_closes(void **)
{
    for (int has_half_closed = 0; has_half_closed < 2; has_half_closed++) {
        struct upstream_request *request = create_connected_request(0, false);
        receive_status(101);
        upstream_request_on_ready(request);
        assert_true(fixture.is_timeout_armed);
        upstream_request_on_body(request, STR(""), &(struct headers){});
        assert_events("headers writable end");
        if (has_half_closed)
            upstream_request_write(request, STR(""), &(struct headers){});
        upstream_request_cancel(request);
        assert_events(has_half_closed ? "close" : "abort");
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_complete_response_releases_the_connection),
        cmocka_unit_test(test_timeout_is_suspended_while_waiting_for_the_caller),
        cmocka_unit_test(test_early_response_resets_the_connection),
        cmocka_unit_test(test_stale_connection_does_not_use_the_only_retry),
        cmocka_unit_test(test_other_failures_are_not_retried),
        cmocka_unit_test(test_cancel_waits_for_delivery_only_before_the_response),
        cmocka_unit_test(test_tunnel_closes_cleanly_only_after_both_half_closes),
    };
    return cmocka_run_group_tests(tests, nullptr, free_fixture);
}
