#include "base/address.h"
#include "base/buffer.h"
#include "config/options.h"
#include "config/values.h"
#include "parse.h"

/* The section that `format` starts is the first of its kind. */
static struct config *parse_with(const char *format, const char *value)
{
    struct buffer text = {};
    buffer_printf(&text, format, value);
    buffer_printf(&text, "\n" ROUTE "[listen other]\naddress = unix:/run/other\n");
    struct config *config = parse_config(text.data);
    buffer_free(&text);
    return config;
}

static void test_defaults(void **)
{
    struct config *config = parse_config(LISTENER "[route /]\nfiles = www");
    assert_int_equal(config->server.workers, 0);
    assert_int_equal(config->server.threads, 32);
    assert_int_equal(config->server.header_timeout, 10000);
    assert_str(config->server.user, "nobody");
    assert_null(config->server.control.data);
    assert_int_equal(config->routes[0].line, 3);
    assert_int_equal(config->routes[0].kind, ROUTE_FILES);
    assert_int_equal(config->routes[0].max_body, UINT64_C(16) << 30);
    assert_int_equal(config->routes[0].status, 0);
    assert_int_equal(config->routes[0].listeners.count, 0);
    assert_str(config->routes[0].files.index.items[0], "index.html");
    assert_str(config->secrets.items[0], INI_PATH);
    config_free(config);
}

static void assert_required_keys_exist(const struct option_row *row)
{
    for (struct str needs = row->needs, item; str_list_next(&needs, &item);) {
        struct str key = str_trim(str_cut(&item, '='));
        bool exists = false;
        for (enum section_id id = 0; id < SECTION_KIND_COUNT; id++) {
            if (!option_is_in_section(row, id))
                continue;
            assert_int_not_equal(option_get_required_keys(row, id).length, 0);
            exists |= option_find(id, key) != nullptr;
        }
        assert_true(exists);
    }
}

static void test_every_option_row_is_valid(void **)
{
    for (const struct option_row *row = option_rows; row < option_rows + OPTION_COUNT; row++) {
        assert_true(str_ends_with(str_from(row->help), STR(".")));
        assert_null(strchr(row->help, '|'));
        assert_required_keys_exist(row);
        struct str limits = row->allowed;
        if (row->type == &choice_type || !limits.length)
            continue;
        struct arena arena = {};
        struct value minimum = {
            .text = str_cut(&limits, ' '), .allowed = row->allowed, .arena = &arena};
        struct error_message error_message;
        assert_true(row->type->parse(&minimum, arena_allocate_zeroed(&arena, KIB), &error_message));
        arena_free(&arena);
    }
}

struct quantity_case {
    const char *typed;
    uint64_t meant;
};

static void test_durations(void **)
{
    static const struct quantity_case cases[] = {
        {"500ms", 500},     {"30s", 30000},    {"30", 30000},      {"5m", 300000},
        {"5 MIN", 300000},  {"1.5s", 1500},    {".25", 250},       {"2h", 7200000},
        {"1d", 86400000},   {"010", 10000},    {"0", 0},           {"0.5 hours", 1800000},
        {"\"45s\"", 45000}, {"1.0019s", 1001}, {"1\ts ; c", 1000},
    };
    for (size_t index = 0; index < COUNT_OF(cases); index++) {
        struct config *config = parse_with("[server]\ndrain_timeout = %s", cases[index].typed);
        assert_int_equal(config->server.drain_timeout, cases[index].meant);
        config_free(config);
    }
}

static void test_sizes(void **)
{
    static const struct quantity_case cases[] = {
        {"64", 64},           {"64 B", 64},          {"64k", 65536},
        {"64KB", 65536},      {"64 kib", 65536},     {"64 MiB", 67108864},
        {"1.5G", 1610612736}, {"2T", 2199023255552}, {"64\xc2\xa0KiB", 65536},
    };
    for (size_t index = 0; index < COUNT_OF(cases); index++) {
        struct config *config = parse_with("[route /]\napi=hash\nmax_body=%s", cases[index].typed);
        assert_int_equal(config->routes[0].max_body, cases[index].meant);
        config_free(config);
    }
}

static void test_paths(void **)
{
    static const char *const cases[][2] = {
        {"www", "/etc/site/www"},
        {".", "/etc/site"},
        {"./a//b/", "/etc/site/a/b"},
        {"../www", "/etc/site/../www"},
        {"/", "/"},
        {"/srv/my site ; comment", "/srv/my site"},
        {"/srv/c#;d=e:f", "/srv/c#;d=e:f"},
        {"\"/srv/a ;b \" # comment", "/srv/a ;b "},
        {"\"~\"", "/etc/site/~"},
    };
    for (size_t index = 0; index < COUNT_OF(cases); index++) {
        struct config *config = parse_with("[route /]\nfiles = %s", cases[index][0]);
        assert_string_equal(config->routes[0].files.directory.data, cases[index][1]);
        config_free(config);
    }
}

static void test_free_text(void **)
{
    static const char *const cases[][2] = {
        {"two  words", "two  words"},
        {"\"\"", ""},
        {"'single'", "'single'"},
        {"a;b#c", "a;b#c"},
        {"\" a ; b \"", " a ; b "},
        {"\"a\\n\" ; no escapes", "a\\n"},
        {"{\"a\": 1}", "{\"a\": 1}"},
        {"\"{\"a\": \"b #1\"}\" ; json", "{\"a\": \"b #1\"}"},
        {"\"say \"hi\" ; twice\"", "say \"hi\" ; twice"},
        {"\"ok\" ; or \"fine\"", "ok"},
        {"\"5\" disk\" # inches", "5\" disk"},
        {"\"a\xc2\xa0z\"", "a\xc2\xa0z"},
    };
    for (size_t index = 0; index < COUNT_OF(cases); index++) {
        struct config *config = parse_with("[route /]\nrespond = %s", cases[index][0]);
        assert_string_equal(config->routes[0].respond.data, cases[index][1]);
        config_free(config);
    }
}

static void test_headers_repeat_in_order(void **)
{
    struct config *config = parse_config(LISTENER "[route /]\nrespond = x\n"
                                                  "header = CSP: default-src 'self'; img-src *\n"
                                                  "header: Link:<a>\n"
                                                  "header = \"Link : #fff\" ; comment\n"
                                                  "header = Server:\n");
    static const char *const expected[][2] = {{"CSP", "default-src 'self'; img-src *"},
                                              {"Link", "<a>"},
                                              {"Link", "#fff"},
                                              {"Server", ""}};
    const struct config_headers *headers = &config->routes[0].header;
    assert_int_equal(headers->count, COUNT_OF(expected));
    for (size_t index = 0; index < COUNT_OF(expected); index++) {
        assert_string_equal(headers->items[index].name.data, expected[index][0]);
        assert_string_equal(headers->items[index].value.data, expected[index][1]);
    }
    config_free(config);
}

static void test_addresses(void **)
{
    static const struct {
        const char *typed, *host;
        uint16_t port;
        bool every_family;
    } cases[] = {
        {"127.0.0.1:80", "127.0.0.1", 80, false},
        {"LocalHost:81", "127.0.0.1", 81, false},
        {"[::1]:65535", "::1", 65535, false},
        {"[::]:443", "::", 443, false},
        {"0.0.0.0:1", "0.0.0.0", 1, false},
        {":80", "::", 80, true},
        {"*:80", "::", 80, true},
        {"unix:a.sock", "unix", 0, false},
    };
    for (size_t index = 0; index < COUNT_OF(cases); index++) {
        struct config *config = parse_with("[listen a]\naddress = %s", cases[index].typed);
        const struct config_address *parsed = &config->listeners[0].address;
        struct address address = address_from_socket(&parsed->socket);
        char space[ADDRESS_TEXT_SIZE];
        assert_str(address_format(&address, space), cases[index].host);
        assert_int_equal(address.port, cases[index].port);
        assert_int_equal(parsed->every_family, cases[index].every_family);
        assert_str(parsed->text, address.port ? cases[index].typed : "unix:/etc/site/a.sock");
        config_free(config);
    }
}

static void test_route_patterns(void **)
{
    static const char *const cases[][3] = {
        {"/", "", ""},
        {"//docs//a/", "", "/docs/a"},
        {"Example.COM./Docs", "example.com", "/Docs"},
        {"example.com", "example.com", ""},
        {"intranet/", "intranet", ""},
        {"*.example.com/", "*.example.com", ""},
        {"[::1]/a", "[::1]", "/a"},
        {"/caf%C3%a9/a%20b", "", "/caf\xc3\xa9/a b"},
        {"\"/a b\"", "", "/a b"},
        {"/a]b;c=d", "", "/a]b;c=d"},
    };
    for (size_t index = 0; index < COUNT_OF(cases); index++) {
        struct config *config = parse_with("[route %s] ; [x]\napi = hash", cases[index][0]);
        assert_string_equal(config->routes[0].host.data, cases[index][1]);
        assert_string_equal(config->routes[0].prefix.data, cases[index][2]);
        config_free(config);
    }
}

static void test_one_prefix_may_differ_by_listener(void **)
{
    struct config *config = parse_config("[route /]\nredirect = HTTPS\nlisteners = plain\n"
                                         "[route /]\napi = Health\nlisteners = four, six,\n"
                                         "[listen plain]\naddress = :80\n"
                                         "[listen four]\naddress = 0.0.0.0:443\n"
                                         "[listen six]\naddress = [::]:443\n");
    assert_str(config->routes[0].redirect.location, "https");
    assert_int_equal(config->routes[1].kind, ROUTE_HEALTH);
    assert_int_equal(config->routes[1].listeners.count, 2);
    assert_str(config->routes[1].listeners.items[1], "six");
    config_free(config);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_defaults),
        cmocka_unit_test(test_every_option_row_is_valid),
        cmocka_unit_test(test_durations),
        cmocka_unit_test(test_sizes),
        cmocka_unit_test(test_paths),
        cmocka_unit_test(test_free_text),
        cmocka_unit_test(test_headers_repeat_in_order),
        cmocka_unit_test(test_addresses),
        cmocka_unit_test(test_route_patterns),
        cmocka_unit_test(test_one_prefix_may_differ_by_listener),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
