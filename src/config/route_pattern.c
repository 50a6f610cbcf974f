#include "config/route_pattern.h"

#include "base/percent.h"
#include "config/values.h"

static bool is_host(struct str host)
{
    if (str_starts_with(host, STR("[")) && str_ends_with(host, STR("]")))
        return value_has_only((struct str){host.data + 1, host.length - 2}, ":.");
    if (str_starts_with(host, STR("*.")))
        host = str_skip(host, 2);
    while (host.data) {
        struct str label = str_cut(&host, '.');
        if (!label.length || !value_has_only(label, "-_"))
            return false;
    }
    return true;
}

static bool parse_host(struct str text, struct str *host, struct arena *arena,
                       struct error_message *error_message)
{
    if (text.length > 1 && str_ends_with(text, STR(".")))
        text.length--;
    if (str_contains(text, ':') && !str_ends_with(text, STR("]")))
        return error_message_set(error_message,
                                 "a route names no scheme or port: write [route example.com/], "
                                 "and choose ports with 'listeners'");
    if (text.length && !is_host(text))
        return error_message_set(error_message,
                                 "'%.*s' is not one host such as example.com or *.example.com (an "
                                 "international name is written in its xn-- form)",
                                 STR_PRINTED(text));
    *host = arena_copy(arena, text);
    for (size_t index = 0; index < host->length; index++)
        ((char *)host->data)[index] = str_lower(host->data[index]);
    return host->data != nullptr;
}

static bool parse_prefix(struct str text, struct str *prefix, struct arena *arena,
                         struct error_message *error_message)
{
    if (str_contains(text, '*') || str_contains(text, '?') || str_contains(text, '#'))
        return error_message_set(error_message,
                                 "a prefix has no wildcard, query or fragment: it matches all "
                                 "below it as it is (for a literal *, ? or #, percent-encode it)");
    char *start = arena_allocate(arena, text.length + sizeof "/"), *end = start;
    while (start && text.length) {
        struct str segment = str_cut(&text, '/');
        if (!segment.length)
            continue;
        end = str_copy_to(end, STR("/"));
        struct percent_result decoded = percent_decode(end, segment, (struct percent_options){});
        if (decoded.has_invalid_escape || decoded.has_escaped_nul || decoded.has_escaped_slash)
            return error_message_set(error_message,
                                     "'%.*s' has a bad escape (a percent sign is written %%25)",
                                     STR_PRINTED(segment));
        end += decoded.text.length;
        if (str_equal(decoded.text, STR(".")) || str_equal(decoded.text, STR("..")))
            return error_message_set(error_message,
                                     "no request matches a prefix with '.' or '..' in it");
    }
    if (!start)
        return false;
    *end = '\0';
    *prefix = (struct str){start, end - start};
    return true;
}

/* Lists, and the syntax of other routers. As literal text, none would match the intended paths. */
static bool check_foreign_syntax(const char *name, struct error_message *error_message)
{
    static const char list_error[] =
        "a route has one pattern, so write one [route] section for each";
    static const char regex_error[] =
        "a route's pattern is a literal prefix, not a regular expression";
    static const char parameter_error[] =
        "a route's pattern is a literal prefix, with no parameters or variables";
    static const struct {
        const char *token, *error;
    } tokens[] = {
        {",", list_error},      {"; ", list_error},      {";/", list_error},
        {"|", list_error},      {" /", list_error},      {"/ ", list_error},
        {"\t", list_error},     {"\"", list_error},      {"^", regex_error},
        {"\\", regex_error},    {".+", regex_error},     {"{", parameter_error},
        {"<", parameter_error}, {"/:", parameter_error},
    };
    if (name[0] == '=' || name[0] == '~' || name[0] == '@' || strncmp(name, "^~", 2) == 0)
        return error_message_set(error_message, "'%s' has an nginx location modifier: %s", name,
                                 regex_error);
    for (size_t index = 0; index < COUNT_OF(tokens); index++)
        if (strstr(name, tokens[index].token))
            return error_message_set(error_message,
                                     "'%s' contains '%s': %s (percent-encode a literal one)", name,
                                     tokens[index].token, tokens[index].error);
    if (str_ends_with(str_from(name), STR(";")))
        return error_message_set(error_message, "'%s' ends with ';' (percent-encode a literal one)",
                                 name);
    const char *path = strchrnul(name, '/');
    if (strchr(path, '[') || str_ends_with(str_from(path), STR("$")))
        return error_message_set(error_message, "'%s': %s (percent-encode a literal [ or $)", name,
                                 regex_error);
    return true;
}

/* None of these extensions is a top-level domain. */
static bool is_file_name(struct str text)
{
    const char *dot = memrchr(text.data, '.', text.length);
    return dot && str_list_has(STR("asp, aspx, bak, cgi, conf, css, env, gif, git, htm, html, ico, "
                                   "ini, jpeg, jpg, js, json, jsp, log, pdf, php, png, sql, svg, "
                                   "txt, xml"),
                               str_skip(text, dot + 1 - text.data));
}

bool route_pattern_parse(struct route_config *route, struct arena *arena,
                         struct error_message *error_message)
{
    struct str path = route->name, host = str_cut(&path, '/');
    if (str_equal(host, STR("_")))
        return error_message_set(error_message,
                                 "'_' is not a wildcard: write [route /] for every host");
    if (!path.data && value_has_only(host, "-_") && !str_equal_nocase(host, STR("localhost")))
        return error_message_set(error_message,
                                 "write [route /%s] for a path, or [route %s/] for a host",
                                 route->name.data, route->name.data);
    if (!path.data && is_file_name(host))
        return error_message_set(
            error_message,
            "'%s' would be a host: a route matches a path by its prefix, which "
            "starts with a slash, and not by file name or extension",
            route->name.data);
    return check_foreign_syntax(route->name.data, error_message) &&
           parse_host(host, &route->host, arena, error_message) &&
           parse_prefix(path, &route->prefix, arena, error_message);
}

bool route_pattern_parse_url(struct str url, struct str *host, struct str *path,
                             struct arena *arena)
{
    struct error_message ignored;
    return url.data && parse_host(str_cut(&url, '/'), host, arena, &ignored) &&
           parse_prefix(url, path, arena, &ignored);
}
