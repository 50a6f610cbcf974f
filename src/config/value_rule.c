/* Values of two parts that white space separates: a selector, and the value for its matches. */
#include "config/values.h"

static bool split_pair(const struct value *value, const char *example, struct config_pair *pair,
                       struct error_message *error_message)
{
    struct str text = str_trim(value->text);
    size_t end = 0;
    while (end < text.length && text.data[end] != ' ' && text.data[end] != '\t')
        end++;
    *pair = (struct config_pair){str_prefix(text, end), str_trim(str_skip(text, end))};
    return pair->value.length > 0 ||
           error_message_set(error_message, "'%.*s' needs two parts, as in '%s'", STR_PRINTED(text),
                             example);
}

static bool append_pair(const struct value *value, struct config_pairs *pairs,
                        struct config_pair pair, struct error_message *error_message)
{
    for (size_t index = 0; index < pairs->count; index++)
        if (str_equal(pairs->items[index].name, pair.name))
            return error_message_set(error_message, "there is already a rule for %.*s",
                                     STR_PRINTED(pair.name));
    pairs->items = value_grow_array(value->arena, pairs->items, pairs->count, sizeof pair);
    if (pairs->items)
        pairs->items[pairs->count++] = (struct config_pair){arena_copy(value->arena, pair.name),
                                                            arena_copy(value->arena, pair.value)};
    return !value->arena->failed;
}

static struct str remove_prefix(struct str prefix, struct str text)
{
    return str_starts_with(text, prefix) ? str_skip(text, prefix.length) : text;
}

static bool parse_media_rule(const struct value *value, void *member,
                             struct error_message *error_message)
{
    struct config_pair pair;
    if (!split_pair(value, ".log text/plain", &pair, error_message))
        return false;
    struct str extension = remove_prefix(STR("."), remove_prefix(STR("*"), pair.name));
    if (!extension.length || !value_has_only(extension, "._+~-"))
        return error_message_set(error_message, "'%.*s' is not a file extension such as .log",
                                 STR_PRINTED(pair.name));
    struct str parameters = pair.value, subtype = str_trim(str_cut(&parameters, ';'));
    struct str type = str_cut(&subtype, '/');
    if (!type.length || !subtype.length || !value_has_only(type, "-") ||
        !value_has_only(subtype, "!#$&^_.+-"))
        return error_message_set(error_message, "'%.*s' is not a media type such as text/plain",
                                 STR_PRINTED(pair.value));
    pair.name = arena_printf(value->arena, ".%.*s", STR_PRINTED(extension));
    return append_pair(value, member, pair, error_message);
}

const struct value_type media_rule_type = {
    .name = "media rule",
    .help = "A file extension and a media (MIME) type: `.log text/plain`. A `text/` type with no "
            "parameters is "
            "sent as UTF-8.",
    .parse = parse_media_rule,
    .is_free_text = true,
    .is_repeatable = true,
};

static bool parse_cache_rule(const struct value *value, void *member,
                             struct error_message *error_message)
{
    struct config_pair pair;
    if (!split_pair(value, "/assets/* max-age=31536000, immutable", &pair, error_message))
        return false;
    if (str_ends_with(pair.name, STR(",")) || str_contains(pair.name, '{'))
        return error_message_set(error_message, "'%.*s' is not one pattern: give each its own line",
                                 STR_PRINTED(pair.name));
    if (!value_has_only(pair.value, "-_=,\" \t"))
        return error_message_set(error_message, "'%.*s' is not a list of Cache-Control directives",
                                 STR_PRINTED(pair.value));
    bool is_path = str_contains(pair.name, '/') && !str_starts_with(pair.name, STR("*"));
    pair.name = arena_printf(value->arena, "%s%.*s%s", is_path ? "/" : "",
                             STR_PRINTED(remove_prefix(STR("/"), pair.name)),
                             str_ends_with(pair.name, STR("/")) ? "*" : "");
    return append_pair(value, member, pair, error_message);
}

const struct value_type cache_rule_type = {
    .name = "cache rule",
    .help =
        "A glob pattern and directives: `/assets/* max-age=31536000, immutable`. A pattern "
        "with a slash is matched against the path within the directory, where `*` spans slashes; "
        "one without, against the file's name.",
    .parse = parse_cache_rule,
    .is_repeatable = true,
};

static bool parse_page_rule(const struct value *value, void *member,
                            struct error_message *error_message)
{
    struct config_pair pair;
    if (!split_pair(value, "404 /404.html", &pair, error_message))
        return false;
    if (!str_list_has(STR("403, 404"), pair.name))
        return error_message_set(error_message, "a page can be for 403 or 404, not for '%.*s'",
                                 STR_PRINTED(pair.name));
    pair.value = value_join_path(value->arena, STR("/"), pair.value);
    if (pair.value.data && strstr(pair.value.data, "/../"))
        return error_message_set(error_message, "the page must be inside the route's directory");
    return append_pair(value, member, pair, error_message);
}

const struct value_type page_rule_type = {
    .name = "page rule",
    .help = "403 or 404, and a path within the route's directory: `404 /404.html`.",
    .parse = parse_page_rule,
    .is_repeatable = true,
};
