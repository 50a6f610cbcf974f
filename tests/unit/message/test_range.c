#include "../check.h"
#include "base/macros.h"
#include "message/range.h"

#include <stdio.h>

static void test_range_syntax_determines_status(void **)
{
    static const struct {
        const char *value;
        int status;
    } cases[] = {
        {"bytes=0-0", 206},     {"BYTES=0-0", 206},   {"bytes= 0-0 ,, 2-", 206},
        {"bytes=10-,0-0", 206}, {"bytes=10-", 416},   {"bytes=-0", 416},
        {"bytes=", 200},        {"bytes", 200},       {"bytes=-", 200},
        {"bytes=5", 200},       {"bytes=5-4", 200},   {"bytes=+1-2", 200},
        {"bytes=1-2-3", 200},   {"bytes=0-0,x", 200}, {"bytes=0-,0-0", 200},
        {"items=0-0", 200},     {"bytes=--1", 200},   {"bytes=99999999999999999999999-", 416},
    };
    struct ranges ranges;
    for (size_t index = 0; index < COUNT_OF(cases); index++)
        if (range_parse(str_from(cases[index].value), 10, &ranges) != cases[index].status)
            fail_msg("%s", cases[index].value);
}

static void test_range_selects_first_to_last_byte(void **)
{
    for (unsigned size = 0; size < 6; size++)
        for (unsigned first = 0; first < 8; first++)
            for (unsigned last = first; last < 8; last++) {
                char value[32];
                struct ranges ranges;
                snprintf(value, sizeof value, "bytes=%u-%u", first, last);
                assert_int_equal(range_parse(str_from(value), size, &ranges),
                                 first < size ? 206 : 416);
                if (first >= size)
                    continue;
                assert_int_equal(ranges.items[0].start, first);
                assert_int_equal(ranges.items[0].length, MIN(last + 1, size) - first);
            }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_range_syntax_determines_status),
        cmocka_unit_test(test_range_selects_first_to_last_byte),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
