/* Values that are copied into HTTP headers, and so must be valid HTTP. */
#include "base/hop_by_hop.h"
#include "config/values.h"

#include <ctype.h>

/* The ini parser has already rejected control characters. */
static bool parse_header(const struct value *value, void *member,
                         struct error_message *error_message)
{
    struct config_headers *headers = member;
    struct str content = value->text, name = str_trim(str_cut(&content, ':'));
    if (!content.data || !name.length)
        return error_message_set(error_message, "'%.*s' is not of the form 'Name: value'",
                                 STR_PRINTED(value->text));
    if (!value_has_only(name, "!#$%&'*+-.^_`|~"))
        return error_message_set(error_message, "'%.*s' is not a valid header name",
                                 STR_PRINTED(name));
    if (hop_by_hop_classify(name) >= HOP_FRAMING || str_equal_nocase(name, STR("Content-Range")))
        return error_message_set(error_message,
                                 "%.*s frames the message, so only reactord may set it",
                                 STR_PRINTED(name));
    headers->items =
        value_grow_array(value->arena, headers->items, headers->count, sizeof *headers->items);
    if (!headers->items)
        return false;
    headers->items[headers->count++] = (struct config_header){
        arena_copy(value->arena, name), arena_copy(value->arena, str_trim(content))};
    return true;
}

const struct value_type header_type = {
    .name = "header",
    .help = "`Name: value`. Headers that frame the message, such as `Content-Length`, "
            "`Transfer-Encoding` and `Connection`, are rejected.",
    .parse = parse_header,
    .is_free_text = true,
    .is_repeatable = true,
};

static bool is_absolute_url(struct str text)
{
    struct str scheme = str_cut(&text, ':');
    return scheme.length && isalpha((unsigned char)scheme.data[0]) &&
           value_has_only(scheme, "+-.") && str_starts_with(text, STR("//")) && text.length > 2 &&
           !str_contains(STR("/?#"), text.data[2]);
}

static bool parse_location(const struct value *value, void *member,
                           struct error_message *error_message)
{
    struct str text = value->text;
    bool is_path = str_starts_with(text, STR("/")) && !str_starts_with(text, STR("//"));
    if (str_equal_nocase(text, STR("https")))
        text = STR("https");
    else if (!is_path && !is_absolute_url(text))
        return error_message_set(
            error_message,
            "'%.*s' is not a URL such as https://example.com/, a path that starts "
            "with one slash, or the word https",
            STR_PRINTED(text));
    if (!value_has_only(text, "-._~:/?#[]@!$&'()*+,;=%"))
        return error_message_set(
            error_message,
            "'%.*s' has a character that a URL cannot contain: percent-encode it, as "
            "%%20 for a space",
            STR_PRINTED(text));
    *(struct str *)member = arena_copy(value->arena, text);
    return true;
}

const struct value_type location_type = {
    .name = "location",
    .help = "An absolute URL, a path that starts with one slash, or the word `https`. Spaces and "
            "non-ASCII characters must be percent-encoded.",
    .parse = parse_location,
};
