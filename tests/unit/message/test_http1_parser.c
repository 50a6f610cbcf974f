#include "../check.h"
#include "base/buffer.h"
#include "message/http1_parser.h"

#define CHUNKED_REQUEST "PUT / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n"
#define CHUNKED_RESPONSE "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"

static struct arena arena;
static struct indexed_headers headers;
static struct http1_parser parser;
static struct buffer body;

static int free_message(void **)
{
    arena_free(&arena);
    buffer_free(&body);
    arena = (struct arena){};
    headers = (struct indexed_headers){};
    return 0;
}

/* Parses `text`, which arrives in reads of `read_size` bytes, and is followed by end of input. */
static enum http1_parser_result parse_message(enum http1_parser_kind kind, const char *text,
                                              size_t read_size)
{
    free_message(nullptr);
    http1_parser_init(&parser, kind, &arena, &headers);
    struct str unread = str_from(text), input = {text, 0};
    bool has_headers = false;
    for (;;) {
        size_t count = MIN(read_size, unread.length);
        input.length += count;
        unread = str_skip(unread, count);
        struct str fragment = {};
        enum http1_parser_result result =
            has_headers ? http1_parser_read_body(&parser, &input, !unread.length, &fragment)
                        : http1_parser_read_headers(&parser, &input);
        buffer_append(&body, fragment);
        if (result == PARSER_DONE && !has_headers)
            has_headers = true;
        else if (result != PARSER_MORE || (!has_headers && !unread.length))
            return result;
    }
}

static void test_request_is_parsed_at_every_read_size(void **)
{
    const char *text = CHUNKED_REQUEST "2;a=\"b\"\r\nhi\r\n1\r\n!\r\n0\r\nX-Sum: 3 \r\n\r\n";
    for (size_t read_size = 1; read_size <= strlen(text); read_size++) {
        assert_int_equal(parse_message(PARSER_REQUEST, text, read_size), PARSER_DONE);
        assert_str(parser.method, "PUT");
        assert_str(parser.target, "/");
        assert_str(buffer_get_view(&body), "hi!");
        assert_int_equal(parser.trailers.count, 1);
        assert_str(headers_find(&parser.trailers, STR("x-sum")), "3");
        assert_true(parser.keep_alive);
    }
}

static void test_invalid_request_gets_its_status_at_every_read_size(void **)
{
    static const struct {
        const char *text;
        int status;
    } cases[] = {
        {"GET / HTTP/1.1\nHost: a\r\n\r\n", 400},
        {"GET / HTTP/1.1\r\nA: b\r\n c\r\n\r\n", 400},
        {"GET  / HTTP/1.1\r\n\r\n", 400},
        {"GET / HTTP/2.0\r\n\r\n", 505},
        {"CONNECT a:1 HTTP/1.1\r\n\r\n", 501},
        {"PUT / HTTP/1.1\r\nContent-Length: 1\r\nTransfer-Encoding: chunked\r\n\r\n", 400},
        {"PUT / HTTP/1.1\r\nTransfer-Encoding: gzip, chunked\r\n\r\n", 501},
        {"PUT / HTTP/1.1\r\nContent-Length: 2\r\n\r\na", 400},
        {CHUNKED_REQUEST "1\na\r\n0\r\n\r\n", 400},
    };
    for (size_t index = 0; index < COUNT_OF(cases); index++)
        for (size_t read_size = 1; read_size <= strlen(cases[index].text); read_size++)
            if (parse_message(PARSER_REQUEST, cases[index].text, read_size) != PARSER_ERROR ||
                parser.error_status != cases[index].status)
                fail_msg("%s (read_size %zu)", cases[index].text, read_size);
}

static void test_response_framing_determines_body_and_reuse(void **)
{
    static const struct {
        enum http1_parser_kind kind;
        bool keep_alive;
        const char *text, *body;
    } cases[] = {
        {PARSER_RESPONSE, true, "HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nhi", "hi"},
        {PARSER_RESPONSE, false, "HTTP/1.1 200 OK\r\n\r\nhi", "hi"},
        {PARSER_RESPONSE, true, "HTTP/1.1 304 X\r\nContent-Length: 2\r\n\r\n", ""},
        {PARSER_RESPONSE_TO_HEAD, true, "HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\n", ""},
        {PARSER_RESPONSE, false, "HTTP/1.1 200\nContent-Length : 2, 2\n\nhi", "hi"},
        {PARSER_RESPONSE, true, CHUNKED_RESPONSE "2\r\nhi\r\n0\r\n\r\n", "hi"},
        {PARSER_RESPONSE, false, CHUNKED_RESPONSE "2\nhi\n0\n\n", "hi"},
    };
    for (auto item = cases; item < cases + COUNT_OF(cases); item++)
        for (size_t read_size = 1; read_size <= strlen(item->text); read_size++) {
            assert_int_equal(parse_message(item->kind, item->text, read_size), PARSER_DONE);
            assert_str(buffer_get_view(&body), item->body);
            assert_int_equal(parser.keep_alive, item->keep_alive);
        }
}

static void test_only_conforming_response_trailers_are_collected(void **)
{
    const char *text = CHUNKED_RESPONSE "0\r\nA: 1\r\nno colon\r\nB c: 2\r\nD: \x01\r\nE:\n\r\n";
    for (size_t read_size = 1; read_size <= strlen(text); read_size++) {
        assert_int_equal(parse_message(PARSER_RESPONSE, text, read_size), PARSER_DONE);
        assert_int_equal(parser.trailers.count, 2);
        assert_str(parser.trailers.items[0].value, "1");
        assert_str(parser.trailers.items[1].name, "E");
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_request_is_parsed_at_every_read_size),
        cmocka_unit_test(test_invalid_request_gets_its_status_at_every_read_size),
        cmocka_unit_test(test_response_framing_determines_body_and_reuse),
        cmocka_unit_test(test_only_conforming_response_trailers_are_collected),
    };
    return cmocka_run_group_tests(tests, nullptr, free_message);
}
