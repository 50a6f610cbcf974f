#include "message/date.h"

#include "base/macros.h"

static const char weekdays[][4] = {"Sun", "Mon", "Tue", "Wed", "Thu", "Fri", "Sat"};
static const char months[][4] = {"Jan", "Feb", "Mar", "Apr", "May", "Jun",
                                 "Jul", "Aug", "Sep", "Oct", "Nov", "Dec"};

/* glibc reads the time zone file on the first gmtime_r, which must not be on a running loop. */
[[gnu::constructor]] static void load_time_zone(void)
{
    tzset();
}

static char *write_two_digits(char *destination, int number)
{
    *destination++ = (char)('0' + number / 10);
    *destination++ = (char)('0' + number % 10);
    return destination;
}

static struct tm split_time(time_t time)
{
    const int64_t end_of_year_9999 = 253402300799;
    time = (time_t)MIN(MAX(time, 0), end_of_year_9999);
    struct tm parts;
    gmtime_r(&time, &parts);
    return parts;
}

static void write_year(char *destination, const struct tm *parts)
{
    write_two_digits(write_two_digits(destination, 19 + parts->tm_year / 100),
                     parts->tm_year % 100);
}

static void write_time_of_day(char *destination, const struct tm *parts)
{
    write_two_digits(destination, parts->tm_hour);
    write_two_digits(destination + 3, parts->tm_min);
    write_two_digits(destination + 6, parts->tm_sec);
}

struct str date_format(char output[DATE_LENGTH], time_t time)
{
    struct tm parts = split_time(time);
    str_copy_to(output, STR("Www, dd Mmm yyyy hh:mm:ss GMT"));
    memcpy(output, weekdays[parts.tm_wday], 3);
    write_two_digits(output + 5, parts.tm_mday);
    memcpy(output + 8, months[parts.tm_mon], 3);
    write_year(output + 12, &parts);
    write_time_of_day(output + 17, &parts);
    return (struct str){output, DATE_LENGTH};
}

struct str date_format_iso(char output[DATE_ISO_LENGTH], time_t time)
{
    struct tm parts = split_time(time);
    str_copy_to(output, STR("yyyy-mm-ddThh:mm:ssZ"));
    write_year(output, &parts);
    write_two_digits(output + 5, parts.tm_mon + 1);
    write_two_digits(output + 8, parts.tm_mday);
    write_time_of_day(output + 11, &parts);
    return (struct str){output, DATE_ISO_LENGTH};
}

bool date_parse(struct str text, time_t *time)
{
    static const char *const formats[] = {"%a, %d %b %Y %T GMT", "%a, %d-%b-%y %T GMT",
                                          "%a %b %d %T %Y"};
    char copy[48];
    if (text.length >= sizeof copy)
        return false;
    *str_copy_to(copy, text) = '\0';
    for (size_t index = 0; index < COUNT_OF(formats); index++) {
        struct tm parts = {};
        if (strptime(copy, formats[index], &parts) != copy + text.length)
            continue;
        int day = parts.tm_mday;
        parts.tm_sec = MIN(parts.tm_sec, 59); /* a leap second stays in its day */
        *time = timegm(&parts);
        return parts.tm_mday == day; /* timegm moves 31 February into March */
    }
    return false;
}

struct str date_get_current(void)
{
    static char text[DATE_LENGTH];
    static time_t formatted_time = -1;
    time_t now = time(nullptr);
    if (now != formatted_time)
        date_format(text, formatted_time = now);
    return (struct str){text, DATE_LENGTH};
}
