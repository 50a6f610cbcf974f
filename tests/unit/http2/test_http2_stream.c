/* An nghttp2 client records what it receives on one stream as text. */
#include "../http/mock_client.h"
#include "http2/http2.h"

#include <nghttp2/nghttp2.h>

#define RESPONSE_START ":status=200 date=d server=s "
#define NV(name, value)                                                                            \
    {(uint8_t *)(name), (uint8_t *)(value), sizeof(name) - 1, sizeof(value) - 1, 0}

static nghttp2_session *session;
static struct buffer events;

static int on_header(nghttp2_session *, const nghttp2_frame *, const uint8_t *name, size_t,
                     const uint8_t *value, size_t, uint8_t, void *)
{
    buffer_printf(&events, "%s=%s ", name, value);
    return 0;
}

static int on_data(nghttp2_session *, uint8_t, int32_t, const uint8_t *data, size_t length, void *)
{
    buffer_printf(&events, "[%.*s] ", (int)length, data);
    return 0;
}

static int on_stream_close(nghttp2_session *, int32_t, uint32_t code, void *)
{
    buffer_printf(&events, "%s", nghttp2_http2_strerror(code));
    return 0;
}

static void send_frames(void)
{
    const uint8_t *bytes;
    for (ssize_t length; (length = nghttp2_session_mem_send(session, &bytes)) > 0;)
        send_bytes((struct str){(const char *)bytes, length});
}

static struct str receive_events(void)
{
    events.length = 0;
    struct str bytes = receive_bytes();
    assert_int_equal(nghttp2_session_mem_recv(session, (const uint8_t *)bytes.data, bytes.length),
                     bytes.length);
    return buffer_get_view(&events);
}

static int set_up(void **)
{
    const nghttp2_nv request[] = {NV(":method", "GET"), NV(":scheme", "http"),
                                  NV(":authority", "a"), NV(":path", "/plain")};
    nghttp2_session_callbacks *callbacks;
    nghttp2_session_callbacks_new(&callbacks);
    nghttp2_session_callbacks_set_on_header_callback(callbacks, on_header);
    nghttp2_session_callbacks_set_on_data_chunk_recv_callback(callbacks, on_data);
    nghttp2_session_callbacks_set_on_stream_close_callback(callbacks, on_stream_close);
    nghttp2_session_client_new(&session, callbacks, nullptr);
    nghttp2_session_callbacks_del(callbacks);
    nghttp2_submit_settings(session, NGHTTP2_FLAG_NONE, nullptr, 0);
    nghttp2_submit_request(session, nullptr, request, COUNT_OF(request), nullptr, nullptr);
    connect_client(http2_start_session);
    send_frames();
    return 0;
}

static int tear_down(void **)
{
    nghttp2_session_del(session);
    close_client();
    return 0;
}

static void test_stream_passes_through_every_state(void **)
{
    send_early_hints();
    assert_str(receive_events(), ":status=103 link=</a> ");
    start_response(LENGTH_UNKNOWN);
    assert_str(receive_events(), RESPONSE_START);
    exchange_write(calls.exchange, STR("ab"), false);
    assert_str(receive_events(), "[ab] ");
    assert_int_equal(calls.sent_count, 1);
    end_with_trailer(STR("c"));
    assert_str(receive_events(), "[c] x-sum=1 NO_ERROR");
    assert_int_equal(calls.dispose_count, 1);
}

static void test_trailers_follow_a_known_length_and_an_empty_last_chunk(void **)
{
    start_response(1);
    exchange_write(calls.exchange, STR("a"), false);
    assert_str(receive_events(), RESPONSE_START "content-length=1 [a] ");
    exchange_add_trailer(calls.exchange, STR("Keep-Alive"), STR("connection-specific"));
    end_with_trailer(STR(""));
    assert_str(receive_events(), "x-sum=1 NO_ERROR");
    assert_int_equal(calls.dispose_count, 1);
}

static void test_reset_does_not_overtake_queued_headers(void **)
{
    send_early_hints();
    start_response(LENGTH_UNKNOWN);
    exchange_fail(calls.exchange, 502, nullptr);
    assert_str(receive_events(), ":status=103 link=</a> " RESPONSE_START "INTERNAL_ERROR");
}

static void test_client_reset_disposes_of_the_handler(void **)
{
    start_response(LENGTH_UNKNOWN);
    assert_str(receive_events(), RESPONSE_START);
    nghttp2_submit_rst_stream(session, NGHTTP2_FLAG_NONE, 1, NGHTTP2_CANCEL);
    send_frames();
    assert_true(calls.dispose_count == 1 && connections_get_count() == 1);
}

int main(void)
{
    open_connections();
    http2_init(&config->server);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(test_stream_passes_through_every_state, set_up, tear_down),
        cmocka_unit_test_setup_teardown(test_trailers_follow_a_known_length_and_an_empty_last_chunk,
                                        set_up, tear_down),
        cmocka_unit_test_setup_teardown(test_reset_does_not_overtake_queued_headers, set_up,
                                        tear_down),
        cmocka_unit_test_setup_teardown(test_client_reset_disposes_of_the_handler, set_up,
                                        tear_down),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
