/* Reads are tested against the daemon; these are the rules that apply only to writes. */
#include "../check.h"
#include "message/preconditions.h"

static int evaluate_put(const char *name, const char *value, struct validators current)
{
    struct arena arena = {};
    struct request request = {.method = METHOD_PUT};
    headers_add_indexed(&request.headers, &arena, str_from(name), str_from(value));
    int status = preconditions_evaluate(&request, current);
    arena_free(&arena);
    return status;
}

static void test_write_to_existing_resource(void **)
{
    struct validators current = {.etag = STR("\"a\""), .modified = 784111777};
    assert_int_equal(evaluate_put("If-None-Match", "*", current), 412);
    assert_int_equal(evaluate_put("If-None-Match", "W/\"a\"", current), 412);
    assert_int_equal(evaluate_put("If-None-Match", "\"b\"", current), 0);
    assert_int_equal(evaluate_put("If-Match", "\"b\", \"a\"", current), 0);
    assert_int_equal(evaluate_put("If-Match", "a", current), 412);
    assert_int_equal(evaluate_put("If-Match", "", current), 412);
    assert_int_equal(evaluate_put("If-Modified-Since", "Sun, 06 Nov 1994 08:49:37 GMT", current),
                     0);
}

static void test_write_to_missing_resource(void **)
{
    struct validators absent = {};
    assert_int_equal(evaluate_put("If-None-Match", "*", absent), 0);
    assert_int_equal(evaluate_put("If-Match", "*", absent), 412);
    assert_int_equal(evaluate_put("If-Unmodified-Since", "Sun, 06 Nov 1994 08:49:37 GMT", absent),
                     0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_write_to_existing_resource),
        cmocka_unit_test(test_write_to_missing_resource),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
