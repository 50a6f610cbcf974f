#include "../check.h"
#include "base/macros.h"
#include "message/date.h"

static void test_all_three_rfc_9110_formats_are_parsed(void **)
{
    const char *forms[] = {"Sun, 06 Nov 1994 08:49:37 GMT", "Sunday, 06-Nov-94 08:49:37 GMT",
                           "Sun Nov  6 08:49:37 1994"};
    for (size_t index = 0; index < COUNT_OF(forms); index++) {
        time_t time = 0;
        assert_true(date_parse(str_from(forms[index]), &time));
        assert_int_equal(time, 784111777);
    }
}

static void test_leap_second_stays_in_its_day(void **)
{
    time_t time = 0;
    assert_true(date_parse(STR("Sat, 31 Dec 2016 23:59:60 GMT"), &time));
    assert_int_equal(time, 1483228799);
}

static void test_invalid_dates_are_rejected(void **)
{
    const char *forms[] = {"",
                           "784111777",
                           "Sun, 06 Nov 1994 08:49:37 PST",
                           "Sun, 31 Feb 1994 08:49:37 GMT",
                           "Sun, 06 Nov 1994 08:49:37 GMT; length=1",
                           "Sun, 06 Nov 1994 08:49:37 GMT, Sun, 06 Nov 1994 08:49:37 GMT"};
    time_t time;
    for (size_t index = 0; index < COUNT_OF(forms); index++)
        assert_false(date_parse(str_from(forms[index]), &time));
    assert_false(date_parse((struct str){}, &time));
}

static void test_formatted_date_round_trips(void **)
{
    char output[DATE_LENGTH];
    assert_str(date_format(output, 784111777), "Sun, 06 Nov 1994 08:49:37 GMT");
    assert_str(date_format(output, -5), "Thu, 01 Jan 1970 00:00:00 GMT");
    assert_str(date_format(output, INT64_MAX), "Fri, 31 Dec 9999 23:59:59 GMT");
    for (time_t time = 0, parsed; time < 253402300799; time += 99999937) {
        assert_true(date_parse(date_format(output, time), &parsed));
        assert_int_equal(parsed, time);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_all_three_rfc_9110_formats_are_parsed),
        cmocka_unit_test(test_leap_second_stays_in_its_day),
        cmocka_unit_test(test_invalid_dates_are_rejected),
        cmocka_unit_test(test_formatted_date_round_trips),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
