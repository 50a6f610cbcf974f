#include "../http/mock_client.h"
#include "http1/http1.h"

#include <poll.h>

#define GET_REQUEST "GET /plain HTTP/1.1\r\nHost: a\r\n\r\n"
#define RESPONSE_START "HTTP/1.1 200 OK\r\nDate: d\r\nServer: s\r\n"

static int set_up(void **)
{
    connect_client(http1_on_ready);
    return 0;
}

static int tear_down(void **)
{
    close_client();
    return 0;
}

static void test_message_passes_through_every_state(void **)
{
    send_bytes(STR("GET /plain HT"));
    send_bytes(STR("TP/1.1\r\nHost"));
    assert_int_equal(calls.start_count, 0);
    send_bytes(STR(": a\r\n\r\n" GET_REQUEST));
    assert_int_equal(calls.start_count, 1);
    send_early_hints();
    assert_str(receive_bytes(), "HTTP/1.1 103 Early Hints\r\nLink: </a>\r\n\r\n");
    start_response(LENGTH_UNKNOWN);
    exchange_write(calls.exchange, STR("ab"), false);
    assert_str(receive_bytes(), RESPONSE_START "Transfer-Encoding: chunked\r\n\r\n2\r\nab\r\n");
    exchange_write(calls.exchange, STR(""), false);
    assert_str(receive_bytes(), "");
    assert_int_equal(calls.sent_count, 2);
    end_with_trailer(STR("c"));
    assert_str(receive_bytes(), "1\r\nc\r\n0\r\nX-Sum: 1\r\n\r\n");
    assert_true(calls.dispose_count == 1 && calls.start_count == 2);
}

static void test_known_length_drops_trailers(void **)
{
    send_bytes(STR(GET_REQUEST));
    start_response(1);
    end_with_trailer(STR("a"));
    assert_str(receive_bytes(), RESPONSE_START "Content-Length: 1\r\n\r\na");
}

static void test_http10_gets_no_interim_response_or_trailer(void **)
{
    send_bytes(STR("GET /plain HTTP/1.0\r\n\r\n"));
    send_early_hints();
    start_response(LENGTH_UNKNOWN);
    end_with_trailer(STR("a"));
    assert_str(receive_bytes(), RESPONSE_START "Connection: close\r\n\r\na");
}

static void test_continue_is_sent_at_the_first_read(void **)
{
    send_bytes(STR("POST /plain HTTP/1.1\r\nHost: a\r\nExpect: 100-continue\r\n"
                   "Content-Length: 2\r\n\r\n"));
    assert_str(receive_bytes(), "");
    exchange_read(calls.exchange);
    assert_str(receive_bytes(), "HTTP/1.1 100 Continue\r\n\r\n");
    send_bytes(STR("a"));
    exchange_read(calls.exchange);
    send_bytes(STR("b"));
    assert_str(receive_bytes(), "");
    assert_string_equal(calls.body, "ab");
    assert_true(calls.has_body_ended);
}

static void test_aborted_response_has_no_last_chunk(void **)
{
    send_bytes(STR(GET_REQUEST));
    start_response(LENGTH_UNKNOWN);
    exchange_fail(calls.exchange, 502, nullptr);
    assert_str(receive_bytes(), RESPONSE_START "Transfer-Encoding: chunked\r\n\r\n");
    assert_int_equal(connections_get_count(), 0);
}

/* Half-closes, and returns the probe. */
static struct str receive_probe(void)
{
    shutdown(client, SHUT_WR);
    struct str bytes;
    while ((bytes = receive_bytes()).length == 0)
        poll(&(struct pollfd){.fd = client, .events = POLLIN}, 1, 10);
    return bytes;
}

static void test_probe_byte_starts_only_the_next_status_line(void **)
{
    send_bytes(STR(GET_REQUEST));
    assert_str(receive_probe(), "H");
    send_early_hints();
    start_response(0);
    assert_str(receive_bytes(), "TTP/1.1 103 Early Hints\r\nLink: </a>\r\n\r\n" RESPONSE_START
                                "Content-Length: 0\r\n\r\n");
}

static void test_probe_byte_is_a_leading_zero_between_chunks(void **)
{
    send_bytes(STR(GET_REQUEST));
    start_response(LENGTH_UNKNOWN);
    assert_str(receive_bytes(), RESPONSE_START "Transfer-Encoding: chunked\r\n\r\n");
    assert_str(receive_probe(), "0");
    end_with_trailer(STR(""));
    assert_str(receive_bytes(), "\r\nX-Sum: 1\r\n\r\n");
}

int main(void)
{
    open_connections();
    http1_init();
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(test_message_passes_through_every_state, set_up, tear_down),
        cmocka_unit_test_setup_teardown(test_known_length_drops_trailers, set_up, tear_down),
        cmocka_unit_test_setup_teardown(test_http10_gets_no_interim_response_or_trailer, set_up,
                                        tear_down),
        cmocka_unit_test_setup_teardown(test_continue_is_sent_at_the_first_read, set_up, tear_down),
        cmocka_unit_test_setup_teardown(test_aborted_response_has_no_last_chunk, set_up, tear_down),
        cmocka_unit_test_setup_teardown(test_probe_byte_starts_only_the_next_status_line, set_up,
                                        tear_down),
        cmocka_unit_test_setup_teardown(test_probe_byte_is_a_leading_zero_between_chunks, set_up,
                                        tear_down),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
