/* The origins of `cors`, in the form that browsers send. */
#include "config/values.h"

static void remove_suffix(struct str *text, struct str suffix)
{
    text->length -= str_ends_with(*text, suffix) ? suffix.length : 0;
}

static bool normalise_origin(struct str *origin)
{
    remove_suffix(origin, STR("/"));
    struct str host = *origin, scheme = str_cut(&host, ':');
    if (!scheme.length || !value_has_only(scheme, "+-.") || !str_starts_with(host, STR("//")) ||
        host.length == 2 || !value_has_only(str_skip(host, 2), "-._:[]"))
        return false;
    if (str_equal_nocase(scheme, STR("http")))
        remove_suffix(origin, STR(":80"));
    else if (str_equal_nocase(scheme, STR("https")))
        remove_suffix(origin, STR(":443"));
    return true;
}

static bool parse_origins(const struct value *value, void *member,
                          struct error_message *error_message)
{
    struct config_strings *origins = member;
    if (!names_type.parse(value, member, error_message))
        return false;
    if (origins->count == 1 && str_equal(origins->items[0], STR("*")))
        return true;
    for (size_t index = 0; index < origins->count; index++) {
        struct str origin = origins->items[index];
        if (!normalise_origin(&origin))
            return error_message_set(
                error_message,
                "'%s' is not an origin such as https://app.example.com; to allow "
                "every origin, write * alone",
                origin.data);
        origins->items[index] = arena_copy(value->arena, origin);
    }
    return true;
}

const struct value_type origins_type = {
    .name = "origins",
    .help = "`*`, or origins such as `https://app.example.com` with commas between them.",
    .parse = parse_origins,
};
