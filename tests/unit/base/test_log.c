#include "../check.h"
#include "base/escape.h"
#include "base/log.h"

#include <errno.h>
#include <sys/mman.h>
#include <unistd.h>

static void log_warnings(int count)
{
    for (int index = 0; index < count; index++)
        log_warning("flood %d", index);
}

static void test_rate_limit_applies_per_call_site_and_period(void **)
{
    int original = dup(STDERR_FILENO), file = memfd_create("log", 0);
    dup2(file, STDERR_FILENO);
    log_start();
    log_warnings(100);
    errno = EDOM;
    log_error("another");
    int error = errno;
    for (int second = 0; second < 10; second++)
        log_tick();
    log_warnings(1);
    char text[8 * KIB] = "";
    log_info("the end");
    for (int round = 0; round < 20000 && !strstr(text, "the end"); round++) {
        usleep(1000);
        assert_true(pread(file, text, sizeof text - 1, 0) >= 0);
    }
    dup2(original, STDERR_FILENO);
    assert_int_equal(error, EDOM);
    assert_null(strstr(text, "flood 20\n"));
    assert_non_null(strstr(text, "error: another\n"));
    const char *summary = strstr(text, "warning: suppressed 80 more like: flood 19\n");
    assert_true(summary && strstr(summary, "warning: flood 0\n"));
}

/* Texts are searched in blocks, with a separate tail. */
static void test_every_byte_is_escaped_identically_at_every_position(void **)
{
    for (unsigned byte = 0; byte <= UINT8_MAX; byte++)
        for (size_t position = 0; position < 40; position++) {
            char text[40];
            memset(text, 'a', sizeof text);
            text[position] = (char)byte;
            struct buffer output = {};
            escape_quoted(&output, (struct str){text, sizeof text});
            bool plain = byte >= ' ' && byte <= '~' && byte != '"' && byte != '\\';
            assert_int_equal(output.length, sizeof text + (plain ? 0 : 3));
            assert_int_equal(output.data[position], plain ? byte : '\\');
            buffer_free(&output);
        }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_rate_limit_applies_per_call_site_and_period),
        cmocka_unit_test(test_every_byte_is_escaped_identically_at_every_position),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
