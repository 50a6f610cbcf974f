#include "../check.h"
#include "message/headers.h"

static uint64_t get_index_bits(struct str name)
{
    struct arena arena = {};
    struct indexed_headers headers = {};
    headers_add_indexed(&headers, &arena, name, STR("value"));
    arena_free(&arena);
    return headers.present;
}

static void check_single_byte_changes(enum header_id id, struct str known_name)
{
    char buffer[64];
    struct str name = {buffer, known_name.length};
    for (size_t index = 0; index < name.length; index++) {
        str_copy_to(buffer, known_name);
        for (int byte = 0; byte <= UINT8_MAX; byte++) {
            buffer[index] = (char)byte;
            assert_int_equal(get_index_bits(name) == HEADER_BIT(id),
                             str_equal_nocase(name, known_name));
        }
    }
}

static void test_indexed_names_may_differ_only_in_letter_case(void **)
{
#define HEADER(id, name) check_single_byte_changes(HEADER_##id, STR(name));
#include "message/headers.def"
#undef HEADER
}

static void test_prepared_headers_have_lines_and_lowercase_names(void **)
{
    struct header items[] = {{STR("ETag"), STR("\"A\"")}, {STR("Accept-Ranges"), STR("bytes")}};
    char output[64];
    struct prepared_headers prepared = headers_prepare(items, COUNT_OF(items), output);
    struct str names = STR("etagaccept-ranges");
    assert_true(str_equal(prepared.lines, STR("ETag: \"A\"\r\nAccept-Ranges: bytes\r\n")));
    assert_memory_equal(prepared.lowercase_names, names.data, names.length);
    assert_int_equal(headers_measure_prepared(items, COUNT_OF(items)),
                     prepared.lines.length + names.length);

    struct prepared_headers shortened = headers_omit_last(prepared);
    assert_int_equal(shortened.count, 1);
    assert_true(str_equal(shortened.lines, STR("ETag: \"A\"\r\n")));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_indexed_names_may_differ_only_in_letter_case),
        cmocka_unit_test(test_prepared_headers_have_lines_and_lowercase_names),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
