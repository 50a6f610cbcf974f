#include "../check.h"
#include "message/request_target.h"

static struct arena arena;

static const char *parse_target(struct request *request, struct str target)
{
    *request = (struct request){.version = 10, .method = METHOD_GET, .target = target};
    return request_target_parse(request, &arena);
}

static void test_paths_are_decoded_and_normalized(void **)
{
    const char *cases[][2] = {
        {"/a/b/../c", "/a/c"}, {"/a/./", "/a/"},     {"/a/.", "/a/"},        {"/a/b/..", "/a/"},
        {"//a///b", "/a/b"},   {"/a/%2e%2E/", "/"},  {"/.../.a", "/.../.a"}, {"/a+%20%25", "/a+ %"},
        {"/%252e", "/%2e"},    {"http://h?/x", "/"}, {"/a?/../..", "/a"},
    };
    for (size_t index = 0; index < COUNT_OF(cases); index++) {
        struct request request;
        assert_null(parse_target(&request, str_from(cases[index][0])));
        assert_str(request.path, cases[index][1]);
    }
    arena_free(&arena);
}

static void check_properties(const struct request *request)
{
    struct str closed = arena_printf(&arena, "%.*s/", STR_PRINTED(request->path));
    assert_int_equal(closed.data[0], '/');
    assert_null(strstr(closed.data, "/../"));
    assert_null(strstr(closed.data, "/./"));
    assert_null(memmem(request->path.data, request->path.length, "//", 2));

    assert_true(
        str_equal(request_target_get_remainder(request, STR(""), &arena), request->raw_path));
    if (!str_starts_with(closed, STR("/a/")))
        return;
    struct str remainder = request_target_get_remainder(request, STR("/a"), &arena);
    struct request stripped;
    assert_null(parse_target(&stripped, remainder.length ? remainder : STR("/")));
    assert_true(str_equal(stripped.path, remainder.length ? str_skip(request->path, 2) : STR("/")));
}

/* Every target of up to six of these fragments. */
static void test_raw_remainder_matches_normalized_path(void **)
{
    const char *fragments[] = {"", "/", ".", "a", "%2e", "%2F", "\\", "%25"};
    for (unsigned choice = 0; choice < 1 << 18; choice++) {
        char target[32] = "/", *end = target + 1;
        for (unsigned rest = choice; rest; rest >>= 3)
            end = str_copy_to(end, str_from(fragments[rest & 7]));
        struct request request;
        if (!parse_target(&request, (struct str){target, end - target}))
            check_properties(&request);
        arena_free(&arena);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_paths_are_decoded_and_normalized),
        cmocka_unit_test(test_raw_remainder_matches_normalized_path),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
