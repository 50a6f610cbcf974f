/* The input is a request target and, on a second line, a Host header. */
#include "message/request_target.h"
#include "support/grammar.h"
#include "support/message.h"

#include <ctype.h>

/* Both protocols reject control characters before they parse a target. */
static bool has_control_characters(struct str text)
{
    for (size_t index = 0; index < text.length; index++)
        if (iscntrl((uint8_t)text.data[index]))
            return true;
    return false;
}

static void check_host(const struct request *request)
{
    struct match match;
    REQUIRE(grammar_matches("([a-z0-9_~-][a-z0-9._~-]*|\\[[a-z0-9:.]+])(:[0-9]*)?",
                            request->authority, &match),
            "an authority is a host and a port");
    struct str host = match.groups[1];
    host.length -= str_ends_with(host, STR("."));
    REQUIRE(host.length == request->host.length, "the host is the authority's");
    for (size_t index = 0; index < host.length; index++)
        REQUIRE(request->host.data[index] == tolower(host.data[index]), "the host is lowercase");
}

/* A route's prefix may end at any slash. */
static void check_remainder(const struct request *request)
{
    size_t prefix_length = fuzz_get_random(request->path.length);
    while (request->path.data[prefix_length] != '/')
        prefix_length--;
    struct str remainder = request_target_get_remainder(
        request, str_prefix(request->path, prefix_length), &fuzz_arena);
    fuzz_add_note("remainder", remainder);
    REQUIRE(str_starts_with(remainder, STR("/")) &&
                str_ends_with(request->raw_path, str_skip(remainder, 1)),
            "the remainder is a suffix of the raw path");
    REQUIRE(str_equal(message_resolve_path(remainder), str_skip(request->path, prefix_length)),
            "the remainder resolves to the path after the prefix");
}

/* The name is a digit, which has no other letter case. */
static void check_parameter(struct str query)
{
    struct str value, rest = query;
    struct match match;
    bool found = request_target_next_parameter(&rest, STR("1"), &fuzz_arena, &value);
    REQUIRE(found == grammar_matches("(.*&)?1([=&].*)?", query, nullptr), "a parameter is found");
    if (!grammar_matches("1=([^&]*)(&.*)?", query, &match))
        return;
    char *encoded = (char *)match.groups[1].data;
    for (size_t index = 0; index < match.groups[1].length; index++)
        if (encoded[index] == '+')
            encoded[index] = ' ';
    REQUIRE(str_equal(value, message_percent_decode(match.groups[1])),
            "a parameter is decoded once");
}

FUZZER(target, input)
{
    struct request request = {.version = 11, .method = METHOD_GET};
    request.target = fuzz_copy_to_heap(str_cut(&input, '\n'));
    if (has_control_characters(request.target))
        return;
    headers_add_indexed(&request.headers, &fuzz_arena, STR("Host"), input.data ? input : STR("a"));
    struct str path = message_resolve_path(request.target);
    if (request_target_parse(&request, &fuzz_arena)) {
        REQUIRE(input.data || !path.data || !grammar_matches("/[^#]*", request.target, nullptr),
                "a valid target is accepted");
        return;
    }
    fuzz_add_note("path", request.path);
    REQUIRE(grammar_matches("/.*", request.path, nullptr) &&
                !grammar_matches(".*(//.*|/\\.\\.?(/.*)?)", request.path, nullptr),
            "no path leaves the root");
    REQUIRE(str_equal(request.path, path), "a path is decoded once, and then resolved");
    check_host(&request);
    check_remainder(&request);
    check_parameter(request.query);
}
