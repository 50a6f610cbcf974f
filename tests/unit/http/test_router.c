#include "../config/parse.h"
#include "http/router.h"

#define ANY_HANDLER "\napi = health\n"

static struct config *config;
static struct route routes[16];
static struct router *router;

static void create_router(const char *ini)
{
    config = parse_config(ini);
    for (size_t index = 0; index < config->route_count; index++)
        routes[index] = (struct route){.config = &config->routes[index]};
    router = router_create(routes, config->route_count, &config->listeners[0]);
}

static int free_router(void **)
{
    router_free(router);
    config_free(config);
    return 0;
}

static struct str find_route_name(const char *host, const char *path)
{
    const struct route *route = router_find(router, str_from(host), str_from(path));
    return route ? route->config->name : STR("none");
}

static void test_longest_prefix_of_whole_segments_matches(void **)
{
    create_router(LISTENER "[route /a/b/c]" ANY_HANDLER "[route /]" ANY_HANDLER
                           "[route /a]" ANY_HANDLER);
    static const char *const cases[][2] = {
        {"/", "/"},  {"/a", "/a"},   {"/a/", "/a"},     {"/ab", "/"},
        {"/A", "/"}, {"/a/b", "/a"}, {"/a/b/cd", "/a"}, {"/a/b/c/d", "/a/b/c"},
    };
    for (size_t index = 0; index < COUNT_OF(cases); index++)
        assert_str(find_route_name("any.test", cases[index][0]), cases[index][1]);
}

static void test_exact_host_precedes_wildcards_and_any_host(void **)
{
    create_router(LISTENER "[route /x/y]" ANY_HANDLER "[route *.test/x]" ANY_HANDLER
                           "[route *.a.test/x]" ANY_HANDLER "[route b.a.test/x]" ANY_HANDLER
                           "[route other.example/z]" ANY_HANDLER);
    static const char *const cases[][2] = {
        {"b.a.test", "b.a.test/x"},
        {"c.b.a.test", "*.a.test/x"},
        {"a.test", "*.test/x"},
        {"test", "/x/y"},
        {"", "/x/y"},
        {"other.example", "/x/y"},
    };
    for (size_t index = 0; index < COUNT_OF(cases); index++)
        assert_str(find_route_name(cases[index][0], "/x/y"), cases[index][1]);
    assert_str(find_route_name("b.a.test", "/z"), "none");
}

static void test_routes_of_other_listeners_are_excluded(void **)
{
    create_router(LISTENER "[listen admin]\naddress = 127.0.0.1:81\n[route /]" ANY_HANDLER
                           "[route /admin]\nlisteners = admin\nallow = 10.0.0.0/8" ANY_HANDLER);
    assert_str(find_route_name("", "/admin"), "/");
    assert_false(router_has_access_rules(router));
}

static void test_folded_lookup_returns_every_letter_case(void **)
{
    create_router(LISTENER "[route /Docs]" ANY_HANDLER
                           "[route /DOCS]\nallow = 10.0.0.0/8" ANY_HANDLER);
    const struct route_link *link = router_find_folded(router, STR(""), STR("/docs/a"));
    assert_true(link && link->next && !link->next->next && link->route != link->next->route);
    assert_str(find_route_name("", "/docs/a"), "none");
    assert_true(router_has_access_rules(router));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_teardown(test_longest_prefix_of_whole_segments_matches, free_router),
        cmocka_unit_test_teardown(test_exact_host_precedes_wildcards_and_any_host, free_router),
        cmocka_unit_test_teardown(test_routes_of_other_listeners_are_excluded, free_router),
        cmocka_unit_test_teardown(test_folded_lookup_returns_every_letter_case, free_router),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
