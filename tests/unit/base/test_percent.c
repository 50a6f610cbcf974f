#include "../check.h"
#include "base/percent.h"

static char output[64];

static struct percent_result decode_text(const char *text, struct percent_options options)
{
    return percent_decode(output, str_from(text), options);
}

static bool is_slash(char byte)
{
    return byte == '/';
}

static void test_escapes_are_decoded_once(void **)
{
    struct percent_result result = decode_text("%41%6a%2541+%u0041", (struct percent_options){});
    assert_str(result.text, "Aj%41+%u0041");
    assert_false(result.has_escaped_nul || result.has_escaped_slash);
}

static void test_special_escapes_are_reported(void **)
{
    assert_false(decode_text("%20", (struct percent_options){}).has_invalid_escape);
    assert_true(decode_text("%2", (struct percent_options){}).has_invalid_escape);
    assert_true(decode_text("%g0", (struct percent_options){}).has_invalid_escape);
    assert_true(decode_text("%00", (struct percent_options){}).has_escaped_nul);
    assert_true(decode_text("%2F", (struct percent_options){}).has_escaped_slash);
}

static void test_options_select_what_is_decoded(void **)
{
    struct percent_options options = {
        .should_keep_escape = is_slash, .decodes_plus = true, .decodes_unicode = true};
    assert_str(decode_text("%2f%u002F%U0041+%2b%u00", options).text, "%2f%u002FA +%u00");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_escapes_are_decoded_once),
        cmocka_unit_test(test_special_escapes_are_reported),
        cmocka_unit_test(test_options_select_what_is_decoded),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
