#include "base/buffer.h"
#include "parse.h"

struct error_case {
    const char *text;
    unsigned line;
    const char *cause;
};

static void assert_rejected(const char *text, unsigned line, const char *cause)
{
    struct error_message error_message = {"it was accepted"}, location;
    struct config *config = config_parse(str_from(text), STR(INI_PATH), &error_message);
    error_message_set(&location, INI_PATH ":%u: ", line);
    if (config || !str_starts_with(str_from(error_message.text), str_from(location.text)) ||
        !strstr(error_message.text, cause))
        fail_msg("expected %s%s\ngot %s\nin:\n%s", location.text, cause, error_message.text, text);
}

/* Each case follows `prefix`, and precedes the sections that complete the config. */
static void assert_all_rejected(const char *prefix, const struct error_case *cases, size_t count)
{
    for (const struct error_case *error_case = cases; count--; error_case++) {
        struct buffer text = {};
        buffer_printf(&text, "%s%s\n" LISTENER ROUTE, prefix, error_case->text);
        assert_rejected(text.data, error_case->line, error_case->cause);
        buffer_free(&text);
    }
}

static void test_syntax(void **)
{
    static const struct error_case cases[] = {
        {"workers = 1", 1, "before any section"},
        {"[server]\r\n\r\nworkers 1", 3, "expected 'key = value'"},
        {"[server]\noops\n[server", 2, "expected 'key = value'"},
        {"[server]\nworkers = 1\n    2", 3, "expected 'key = value'"},
        {"[server", 1, "must end with ']'"},
        {"[server] workers = 1", 1, "must end with ']'"},
        {"[server]\nuser = a\033b", 2, "control character (byte 0x1b)"},
        {"[server]\nuser = \"a", 2, "must end with one"},
        {"[server]\nuser = \"a\" b", 2, "must end with one"},
        {"[server]\nuser = 'a'", 2, "straight double quotes"},
        {"[server]\nuser = \xe2\x80\x9cx\xe2\x80\x9d", 2, "straight double quotes"},
        {"[server]\nuser = ; nobody", 2, "user: the value is missing"},
        {"[server]\nuser = \"\"", 2, "user: the value is missing"},
    };
    assert_all_rejected("", cases, COUNT_OF(cases));
}

static void test_sections_and_keys(void **)
{
    static const struct error_case cases[] = {
        {"[sever]", 1, "unknown section [sever]; did you mean 'server'?"},
        {"[Routes /]", 1, "did you mean 'route'?"},
        {"[]", 1, "unknown section []"},
        {"[server main]", 1, "takes no name"},
        {"[route]", 1, "needs a name, as in [route /]"},
        {"[server]\n[SERVER]", 2, "the first is on line 1"},
        {"[server]\nwrokers = 1", 2, "unknown key 'wrokers' in [server]; did you mean 'workers'?"},
        {"[server]\nHeader-Timeout = 1", 2, "did you mean 'header_timeout'?"},
        {"[server]\nfiles = www", 2, "'files' belongs in a [route] section"},
        {"[server]\nworkers = 1\nWORKERS = 1", 3, "line 2 has already set it"},
    };
    assert_all_rejected("", cases, COUNT_OF(cases));
    assert_rejected("", 1, "there is no listener");
    assert_rejected(ROUTE, 2, "there is no listener");
    assert_rejected(LISTENER, 2, "there is no route");
}

static void test_distant_name_gets_no_suggestion(void **)
{
    struct error_message error_message;
    assert_null(config_parse(STR("[server]\nzzzzzz = 1"), STR("/a.ini"), &error_message));
    assert_string_equal(error_message.text, "/a.ini:2: unknown key 'zzzzzz' in [server]");
}

static void test_quantities(void **)
{
    static const struct error_case cases[] = {
        {"workers = 0", 2, "workers: 0 is outside the range 1 to"},
        {"workers = -1", 2, "not a whole number or auto"},
        {"workers = 2.5", 2, "not a whole number"},
        {"workers = 4;", 2, "not a whole number"},
        {"threads = 1025", 2, "outside the range 1 to 1024"},
        {"threads = 0x10", 2, "not a whole number"},
        {"threads = 18446744073709551617", 2, "outside the range"},
        {"max_connections = 10,000", 2, "not a whole number"},
        {"max_connections = 10.000", 2, "not a whole number"},
        {"idle_timeout = 1,5s", 2, "not a duration"},
        {"idle_timeout = 1m30s", 2, "not a duration"},
        {"idle_timeout = s", 2, "not a duration"},
        {"idle_timeout = 0", 2, "outside the range"},
        {"idle_timeout = 18446744073709562s", 2, "outside the range"},
        {"[route /]\napi = hash\nmax_body = 5 Mbit", 4, "not a size"},
        {"[route /]\napi = hash\nmax_body = 1.024", 4, "not a size"},
        {"[route /]\napi = hash\nmax_body = 16777216T", 4, "outside the range"},
    };
    assert_all_rejected("[server]\n", cases, COUNT_OF(cases));
}

#define TEN "0123456789"

static void test_listeners(void **)
{
    static const struct error_case cases[] = {
        {"", 1, "needs an address"},
        {"address = 8080", 2, "write 127.0.0.1:8080 for this machine only, or :8080 for all"},
        {"address = 127.0.0.1", 2, "not an IP address and port"},
        {"address = 127.0.1:81", 2, "not an IP address and port"},
        {"address = ::1:81", 2, "not an IP address and port"},
        {"address = example.com:81", 2, "not an IP address and port"},
        {"address = http://127.0.0.1:81", 2, "not an IP address and port"},
        {"address = :0", 2, "1 to 65535"},
        {"address = :65616", 2, "1 to 65535"},
        {"address = unix:", 2, "a path must follow"},
        {"address = unix:" TEN TEN TEN TEN TEN TEN TEN TEN TEN TEN, 2, "at most 107 bytes"},
        {"address = localhost:80", 4, "127.0.0.1:80 overlaps localhost:80, which 'a' on line 1"},
        {"address = :80", 4, "overlaps"},
        {"address = 0.0.0.0:80", 4, "overlaps"},
        {"address = [::1]:81\n[listen b]\naddress = :81", 4, "overlaps"},
        {"address = unix:s\n[listen b]\naddress = unix:/etc/site/s", 4, "overlaps"},
        {"address = :81\n[listen a]\naddress = :82", 3, "line 1 already has a listener named 'a'"},
        {"address = :81\n[listen b, c]\naddress = :82", 3, "one word"},
    };
    assert_all_rejected("[listen a]\n", cases, COUNT_OF(cases));
}

static void test_route_patterns(void **)
{
    static const char *const cases[][2] = {
        {"docs", "write [route /docs] for a path"},
        {"example.com:8080/", "no scheme or port"},
        {"https://example.com/", "no scheme or port"},
        {"*/", "not one host"},
        {"a.*.com/", "not one host"},
        {"a.com b.com/", "not one host"},
        {"b\xc3\xbc.example/", "xn--"},
        {"/docs/*", "no wildcard"},
        {"/a?b", "no wildcard, query"},
        {"/100%", "bad escape"},
        {"/a%2Fb", "bad escape"},
        {"/a%00", "bad escape"},
        {"/a/%2e./b", "'..'"},
    };
    for (size_t index = 0; index < COUNT_OF(cases); index++) {
        struct buffer text = {};
        buffer_printf(&text, "[route %s]\napi = hash\n" LISTENER, cases[index][0]);
        assert_rejected(text.data, 1, cases[index][1]);
        buffer_free(&text);
    }
}

static void test_handlers(void **)
{
    static const struct error_case cases[] = {
        {"", 1, "needs a handler, one of: files, "},
        {"respond = a\nfiles = b", 3, "both 'files' and 'respond'"},
        {"api = helth", 2, "did you mean 'health'?"},
        {"api = hash\nindex = a.html", 3, "'index' does nothing here: it needs files"},
        {"files = a\nstatus = 404", 3, "'status' does nothing here"},
        {"respond = a\nkeep_path = off", 3, "'keep_path' does nothing here"},
        {"redirect = https\nkeep_path = on", 3, "'keep_path' does nothing here"},
        {"redirect = https\n[listen s]\naddress = :443\ntls = on\n[certificate c]\ncert = a\nkey = "
         "b",
         2, "loop forever"},
        {"redirect = /a\nkeep_path = maybe", 3, "neither on nor off"},
        {"redirect = /a\nstatus = 200", 3, "needs a 3xx"},
        {"redirect = /a\nstatus = 304", 3, "needs a 3xx"},
        {"redirect = example.com/a", 2, "is not a URL"},
        {"redirect = //example.com", 2, "is not a URL"},
        {"redirect = https://", 2, "is not a URL"},
        {"redirect = /\\example.com", 2, "percent-encode"},
        {"redirect = /a b", 2, "percent-encode"},
        {"respond = a\nstatus = 199", 3, "200 to 599"},
        {"respond = a\nstatus = 600", 3, "200 to 599"},
        {"respond = a\nstatus = 204", 2, "has no body"},
        {"respond = a ; b", 2, "put the value in double quotes"},
        {"respond = \"{\"a\": \" #1\"}\"", 2, "unclear which quote ends the value"},
        {"respond = #1", 2, "put the value in double quotes"},
        {"files = ~/www", 2, "only a shell expands '~'"},
        {"files = a\nindex = a.html b.html", 3, "put commas between"},
        {"files = a\nindex = \"a.html\", \"b.html\"", 3, "around the whole list"},
        {"files = a\nindex = ,", 3, "no names"},
        {"files = a\nindex = ../a.html", 3, "no slash or leading dot"},
    };
    assert_all_rejected("[route /]\n", cases, COUNT_OF(cases));
}

static void test_headers(void **)
{
    static const struct error_case cases[] = {
        {"X-Colour: #fff", 3, "put the value in double quotes"},
        {"X-Name value", 3, "'Name: value'"},
        {": value", 3, "'Name: value'"},
        {"X Name: value", 3, "not a valid header name"},
        {"X-\xc3\xa9: value", 3, "not a valid header name"},
        {"X: a\x7f", 3, "control character"},
        {"\"X: a\rY: b\"", 3, "must end with one"},
        {"content-length: 1", 3, "frames the message"},
        {"Transfer-Encoding:", 3, "frames the message"},
        {"Connection: close", 3, "frames the message"},
    };
    assert_all_rejected("[route /]\napi = health\nheader = ", cases, COUNT_OF(cases));
}

static void test_repeated_routes_and_unknown_listeners(void **)
{
    static const struct error_case cases[] = {
        {"[route A.com./%78/]\napi = hash", 3, "repeats the route on line 1"},
        {"[route a.com/x]\napi = hash\nlisteners = main", 3, "repeats the route on line 1"},
        {"listeners = main\n[route a.com/x]\napi = hash", 4, "repeats the route on line 1"},
        {"listeners = main\n[route a.com/x]\napi = hash\nlisteners = main", 4, "on line 1"},
        {"listeners = main, main", 3, "'main' is repeated"},
        {"listeners = mian", 3, "there is no [listen mian]; did you mean 'main'?"},
    };
    assert_all_rejected("[route a.com/x]\napi = hash\n", cases, COUNT_OF(cases));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_syntax),
        cmocka_unit_test(test_sections_and_keys),
        cmocka_unit_test(test_distant_name_gets_no_suggestion),
        cmocka_unit_test(test_quantities),
        cmocka_unit_test(test_listeners),
        cmocka_unit_test(test_route_patterns),
        cmocka_unit_test(test_handlers),
        cmocka_unit_test(test_headers),
        cmocka_unit_test(test_repeated_routes_and_unknown_listeners),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
