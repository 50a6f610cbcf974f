/* The input is a request target. If the proxy accepts it, no simulated backend may resolve the
 * forwarded path to a protected one, or to one outside the route's prefix. A backend is a random
 * sequence of steps, which share no code with message/path_variants.c. */
#include "http/router.h"
#include "message/request_target.h"
#include "support/grammar.h"
#include "support/message.h"
#include "upstream/path.h"

#include <ctype.h>

constexpr size_t BACKEND_COUNT = 24;
constexpr size_t STEP_LIMIT = 8;
constexpr size_t TARGET_LIMIT = 128;

#define PROXY_ROUTE(path, ...)                                                                     \
    (&(const struct route_config){                                                                 \
        .prefix = STR_INITIALIZER(path), .kind = ROUTE_PROXY, __VA_ARGS__})

static const struct route_config *const configs[] = {
    PROXY_ROUTE(""),
    PROXY_ROUTE("/a", .basic_auth = STR_INITIALIZER("users")),
    PROXY_ROUTE("/a/o"),
    PROXY_ROUTE("/p"),
    PROXY_ROUTE("/s", .proxy.strip_prefix = true),
    PROXY_ROUTE("/s/a", .basic_auth = STR_INITIALIZER("users")),
};

static const struct router *get_router(void)
{
    static struct route routes[COUNT_OF(configs)];
    static const struct listener_config listener;
    static struct router *router;
    if (router)
        return router;
    for (size_t index = 0; index < COUNT_OF(configs); index++)
        routes[index].config = configs[index];
    return router = router_create(routes, COUNT_OF(routes), &listener);
}

/* Replaces the second group of `pattern` until it no longer matches. */
static struct str replace_all(struct str path, const char *pattern, const char *replacement)
{
    for (struct match match; grammar_matches(pattern, path, &match);) {
        size_t start = match.groups[1].length, end = start + match.groups[2].length;
        struct str parts[] = {str_prefix(path, start), str_from(replacement), str_skip(path, end)};
        path = arena_join(&fuzz_arena, parts, COUNT_OF(parts));
    }
    return path;
}

static struct str remove_dot_segments(struct str path)
{
    struct str segments[TARGET_LIMIT + 1];
    size_t count = 0;
    for (struct str rest = str_skip(path, 1); rest.data;) {
        struct str segment = str_cut(&rest, '/');
        bool is_parent = str_equal(segment, STR(".."));
        count -= is_parent && count;
        if (!is_parent && !str_equal(segment, STR(".")))
            segments[count++] = segment;
        else if (!rest.data)
            segments[count++] = STR("");
    }
    struct buffer output = {};
    for (size_t index = 0; index < count; index++) {
        buffer_append(&output, STR("/"));
        buffer_append(&output, segments[index]);
    }
    return fuzz_move_to_arena(&output);
}

static struct str apply_random_step(struct str path, unsigned *decode_count)
{
    switch (fuzz_get_random(6)) {
    case 0:
        return ++*decode_count <= 2 ? message_percent_decode(path) : path;
    case 1:
        return replace_all(path, "([^\\]*)([\\]).*", "/");
    case 2:
        return replace_all(path, "(.*)(//).*", "/");
    case 3:
        return replace_all(path, "([^;]*)(;[^/]*)(/.*)?", "");
    case 4:
        return str_cut(&path, '\0');
    default:
        return remove_dot_segments(path);
    }
}

static bool is_below(struct str path, struct str prefix, bool ignores_case)
{
    struct str start = str_prefix(path, prefix.length);
    return (ignores_case ? str_equal_nocase(start, prefix) : str_equal(start, prefix)) &&
           (path.length == prefix.length || path.data[prefix.length] == '/');
}

static void check_backend(const struct route_config *config, struct str path)
{
    if (fuzz_get_random(4) == 0 && str_starts_with(path, STR("//"))) {
        struct match match;
        path = grammar_matches("(/+[^/]+)/.*", path, &match)
                   ? str_skip(path, match.groups[1].length)
                   : STR("/");
    }
    unsigned decode_count = 0;
    for (size_t count = fuzz_get_random(STEP_LIMIT); count; count--)
        path = apply_random_step(path, &decode_count);
    fuzz_add_note("resolved path", path);
    bool ignores_case = fuzz_get_random(2);
    bool is_public = !config->proxy.strip_prefix && is_below(path, STR("/a/o"), ignores_case);
    REQUIRE(is_public || !is_below(path, STR("/a"), ignores_case), "no protected path is reached");
    REQUIRE(config->proxy.strip_prefix ||
                is_below(message_percent_decode(path), config->prefix, false),
            "the path stays inside the prefix");
}

FUZZER(path, input)
{
    for (size_t index = 0; index < input.length; index++)
        if (iscntrl((uint8_t)input.data[index]))
            return;
    struct exchange exchange = {.request = {.version = 10, .method = METHOD_GET, .target = input},
                                .router = get_router()};
    if (input.length > TARGET_LIMIT || request_target_parse(&exchange.request, &fuzz_arena))
        return;
    exchange.route = router_find(exchange.router, STR(""), exchange.request.path);
    const struct route_config *config = exchange.route->config;
    if (!config->basic_auth.data && !path_check_variants(&exchange)) {
        struct buffer output = {};
        path_append_target(&output, &exchange);
        struct str target = fuzz_move_to_arena(&output);
        REQUIRE(config->proxy.strip_prefix || input.data[0] != '/' ||
                    !is_below(exchange.request.raw_path, config->prefix, false) ||
                    str_equal(target, input),
                "a target that starts with the prefix is unchanged");
        struct str path = str_cut(&target, '?');
        for (size_t count = 0; count < BACKEND_COUNT; count++)
            check_backend(config, path);
    }
    arena_free(&exchange.arena);
}
