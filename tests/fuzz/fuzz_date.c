/* The input is a date. Its first bytes also serve as a time. */
#include "message/date.h"
#include "support/grammar.h"

#define MONTHS "Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec"
#define WEEKDAYS "Mon|Tue|Wed|Thu|Fri|Sat|Sun"

static const time_t end_of_year_9999 = 253402300799;

static struct str format_with_libc(time_t time, const char *format)
{
    char text[64];
    struct tm parts;
    size_t length = strftime(text, sizeof text, format, gmtime_r(&time, &parts));
    return fuzz_copy_to_heap((struct str){text, length});
}

static bool is_parsed_as(struct str text, time_t expected)
{
    time_t time;
    return date_parse(text, &time) && time == expected;
}

static void check_formats(time_t timestamp)
{
    char date_buffer[DATE_LENGTH], iso_buffer[DATE_ISO_LENGTH];
    time_t time = MIN(MAX(timestamp, 0), end_of_year_9999);
    struct str text = date_format(date_buffer, timestamp);
    REQUIRE(str_equal(text, format_with_libc(time, "%a, %d %b %Y %T GMT")) &&
                str_equal(date_format_iso(iso_buffer, timestamp), format_with_libc(time, "%FT%TZ")),
            "date_format matches strftime");
    REQUIRE(
        is_parsed_as(text, time) && is_parsed_as(format_with_libc(time, "%a %b %e %T %Y"), time) &&
            (time > INT32_MAX || is_parsed_as(format_with_libc(time, "%A, %d-%b-%y %T GMT"), time)),
        "each of the three date formats round-trips");
}

/* Nothing checks the weekday against the date, and a leap second has no distinct timestamp. */
static void check_parsed_date(struct str text, time_t time)
{
    struct match match;
    if (grammar_matches("(" WEEKDAYS "), ([0-9]{2} (" MONTHS ") [1-9][0-9]{3} "
                        "[0-9]{2}:[0-9]{2}:[0-5][0-9]) GMT",
                        text, &match))
        REQUIRE(str_equal_nocase(match.groups[2], format_with_libc(time, "%d %b %Y %T")),
                "an accepted date exists, and equals the input");
    REQUIRE(
        grammar_matches("(" WEEKDAYS ").*(" MONTHS ").*[0-9]:.*[0-9]:.*([0-9]|GMT)", text, nullptr),
        "only a complete date is accepted");
}

FUZZER(date, input)
{
    time_t time = 0;
    str_copy_to((char *)&time, str_prefix(input, 1 + fuzz_get_random(sizeof time)));
    check_formats(time);
    if (!date_parse(input, &time))
        return;
    check_parsed_date(input, time);
    check_formats(time);
}
