/* The input is an ini file. Nothing that it names is opened. */
#include "config/options.h"
#include "config/values.h"
#include "http/handler.h"
#include "http/router.h"
#include "support/grammar.h"

#define PATH "/etc/x.ini"

typedef void describe_fn(struct buffer *text, const void *member);

static void describe_string(struct buffer *text, const void *member)
{
    const struct str *value = member;
    REQUIRE(!value->data || strlen(value->data) == value->length, "each string ends in a NUL");
    buffer_append(text, *value);
}

static void describe_strings(struct buffer *text, const void *member)
{
    const struct config_strings *values = member;
    for (size_t index = 0; index < values->count; index++)
        describe_string(text, &values->items[index]);
}

static void describe_number(struct buffer *text, const void *member)
{
    buffer_append_number(text, *(const uint64_t *)member);
}

static void describe_boolean(struct buffer *text, const void *member)
{
    buffer_append_number(text, *(const bool *)member);
}

/* clang-format off */
static describe_fn *const describers[OPTION_COUNT] = {
#define OPTION(scope, key, member, ...)                                                            \
    _Generic((struct scope##_config){}.member, struct str: describe_string,                          \
             struct config_strings: describe_strings, uint64_t: describe_number,                     \
             bool: describe_boolean, default: nullptr),
#include "config/options.def"
#undef OPTION
};
/* clang-format on */

static void describe_section(struct buffer *text, enum section_id section, const void *object)
{
    for (size_t index = 0; index < OPTION_COUNT; index++) {
        const struct option_row *row = &option_rows[index];
        if (!describers[index] || !option_is_in_section(row, section))
            continue;
        const void *member = (const char *)object + option_get_offset(row, section);
        describers[index](text, member);
        buffer_append(text, STR("|"));
        const struct str *path = member;
        if (row->type == &path_type || row->type == &secret_type)
            REQUIRE(!path->data || path->data[0] == '/', "each path is absolute");
    }
}

static struct str describe_config(const struct config *config)
{
    struct buffer text = {};
    describe_section(&text, SECTION_OF_server, &config->server);
    for (size_t index = 0; index < config->certificate_count; index++)
        describe_section(&text, SECTION_OF_certificate, &config->certificates[index]);
    for (size_t index = 0; index < config->listener_count; index++)
        describe_section(&text, SECTION_OF_listener, &config->listeners[index]);
    for (size_t index = 0; index < config->route_count; index++)
        describe_section(&text, SECTION_OF_route, &config->routes[index]);
    for (size_t index = 0; index < config->tcp_count; index++)
        describe_section(&text, SECTION_OF_tcp, &config->tcps[index]);
    return fuzz_move_to_arena(&text);
}

/* No route can name a host with a tilde. */
static bool is_reachable(const struct router *router, const struct route *route)
{
    struct str host = route->config->host, prefix = route->config->prefix;
    if (!host.length || host.data[0] == '*')
        host = arena_printf(&fuzz_arena, "~%s", host.length ? host.data + 1 : "");
    return router_find(router, host, prefix.length ? prefix : STR("/")) == route;
}

static void check_routes(const struct config *config, const struct listener_config *listener)
{
    struct route *routes = arena_allocate_zeroed(&fuzz_arena, config->route_count * sizeof *routes);
    for (size_t index = 0; index < config->route_count; index++)
        routes[index].config = &config->routes[index];
    struct router *router = router_create(routes, config->route_count, listener);
    for (size_t index = 0; index < config->route_count; index++)
        REQUIRE(!config_route_has_listener(routes[index].config, listener) ||
                    is_reachable(router, &routes[index]),
                "some request reaches each route");
    router_free(router);
}

static void check_error_message(struct str message, struct str text)
{
    struct match match;
    uint64_t line_count = 1;
    for (size_t index = 0; index < text.length; index++)
        line_count += text.data[index] == '\n' || text.data[index] == '\r';
    REQUIRE(grammar_matches(PATH ":([1-9][0-9]*): [\t -~\x80-\xff]+", message, &match) &&
                grammar_parse_number(match.groups[1]) <= line_count,
            "an error is one line, which names a line of the file and a cause");
}

/* Returns the serialized settings, or the error message. */
static struct str parse_and_describe(struct str text)
{
    struct error_message error_message;
    struct config *config = config_parse(text, STR(PATH), &error_message);
    struct str description =
        config ? describe_config(config) : arena_copy(&fuzz_arena, str_from(error_message.text));
    fuzz_add_note("description", description);
    if (!config)
        check_error_message(description, text);
    for (size_t index = 0; config && index < config->listener_count; index++)
        if (!config->listeners[index].tcp)
            check_routes(config, &config->listeners[index]);
    config_free(config);
    return description;
}

static struct str add_whitespace(struct str rest)
{
    struct buffer text = {};
    while (rest.length) {
        struct str line = str_cut_line(&rest);
        buffer_printf(&text, "\t %.*s \r\n", STR_PRINTED(line));
    }
    return fuzz_move_to_arena(&text);
}

/* A file with a NUL is rejected before it is parsed. */
FUZZER(ini, input)
{
    struct str text = str_cut(&input, '\0');
    REQUIRE(str_equal(parse_and_describe(text), parse_and_describe(add_whitespace(text))),
            "indentation, trailing spaces and line ends change nothing");
}
