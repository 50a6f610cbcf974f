#include "../check.h"
#include "base/arena.h"
#include "base/escape.h"

static void test_number_parser_rejects_non_digits_and_overflow(void **)
{
    uint64_t number;
    char storage[STR_NUMBER_SIZE];
    assert_true(str_parse_number(STR("18446744073709551615"), &number));
    assert_str(str_format_number(storage, number), "18446744073709551615");
    assert_str(str_format_number(storage, 0), "0");
    const char *invalid[] = {"", "18446744073709551616", "+1", "-1", "1 ", "0x1", "1:"};
    for (size_t index = 0; index < COUNT_OF(invalid); index++)
        assert_false(str_parse_number(str_from(invalid[index]), &number));
}

static void test_lists_ignore_whitespace_and_case(void **)
{
    assert_true(str_list_has(STR(" ,keep-alive ,\tUPGRADE,"), STR("upgrade")));
    assert_false(str_list_has(STR("closed, not close"), STR("close")));
    assert_false(str_list_has((struct str){}, STR("close")));
}

static void assert_escaped(void (*escape)(struct buffer *, struct str), struct str text,
                           const char *expected)
{
    struct buffer output = {};
    escape(&output, text);
    assert_str(buffer_get_view(&output), expected);
    buffer_free(&output);
}

static void test_special_characters_are_escaped(void **)
{
    assert_escaped(escape_json, STR("a\"\\\n\0é😀"), "a\\u0022\\u005c\\u000a\\u0000é😀");
    assert_escaped(escape_html, STR("<a b=\"'\">&"), "&#60;a b=&#34;&#39;&#34;&#62;&#38;");
    assert_escaped(escape_path, STR("/a b?c:d%\xff"), "/a%20b%3Fc%3Ad%25%FF");
}

static void test_bytes_that_are_not_utf8_are_replaced(void **)
{
    assert_escaped(escape_json, STR("\xc0\xaf"), "\uFFFD\uFFFD");           /* overlong */
    assert_escaped(escape_json, STR("\xed\xa0\x80"), "\uFFFD\uFFFD\uFFFD"); /* surrogate */
    assert_escaped(escape_json, STR("\xf4\x90\x80\x80"), "\uFFFD\uFFFD\uFFFD\uFFFD"); /* too high */
    assert_escaped(escape_html, STR("\xe2\x82<"), "\uFFFD\uFFFD&#60;"); /* truncated */
}

static void test_arena_allocations_stay_valid_until_freed(void **)
{
    struct arena arena = {};
    struct str texts[500];
    for (size_t index = 0; index < COUNT_OF(texts); index++)
        texts[index] = arena_printf(&arena, "%*zu", (int)(index * index % 9000), index);
    for (size_t index = 0; index < COUNT_OF(texts); index++) {
        uint64_t number;
        assert_true(str_parse_number(str_trim(texts[index]), &number));
        assert_int_equal(number, index);
        assert_int_equal((uintptr_t)texts[index].data % ARENA_ALIGNMENT, 0);
    }
    arena_free(&arena);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_number_parser_rejects_non_digits_and_overflow),
        cmocka_unit_test(test_lists_ignore_whitespace_and_case),
        cmocka_unit_test(test_special_characters_are_escaped),
        cmocka_unit_test(test_bytes_that_are_not_utf8_are_replaced),
        cmocka_unit_test(test_arena_allocations_stay_valid_until_freed),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
