#include "config/options.h"

#include "config/values.h"

#include <assert.h>

const struct section_kind section_kinds[SECTION_KIND_COUNT] = {
#define SINGLE(kind, word, help) {word, nullptr, nullptr, help},
#define SECTION(kind, word, name, example, help) {word, name, example, help},
#include "config/sections.def"
#undef SECTION
#undef SINGLE
};

static constexpr char api_names[] =
#define HANDLER(...)
#define API(kind, name) ", " #name
#include "config/handlers.def"
#undef API
#undef HANDLER
    ;
#define API_CHOICES (&api_names[2])

const struct option_row option_rows[OPTION_COUNT] = {
#define OPTION(scope, key, member, type, fallback, allowed, needs, help)                           \
    {OPTION_SCOPE_##scope,                                                                         \
     STR_INITIALIZER(#key),                                                                        \
     &type##_type,                                                                                 \
     offsetof(struct scope##_config, member),                                                      \
     STR_INITIALIZER(fallback),                                                                    \
     {allowed, __builtin_strlen(allowed)},                                                         \
     STR_INITIALIZER(needs),                                                                       \
     help},
#include "config/options.def"
#undef OPTION
};

#define OPTION(scope, key, member, type, ...)                                                      \
    static_assert(                                                                                 \
        __builtin_types_compatible_p(typeof((struct scope##_config){}.member), type##_member),     \
        "the member " #member " does not have the type of a " #type);
#include "config/options.def"
#undef OPTION

/* The scopes whose options a section type accepts besides its own. Each is a member of the
 * section's struct, with the scope's name. */
static const struct {
    bool is_embedded;
    size_t offset;
} embedded_scopes[SECTION_KIND_COUNT][OPTION_SCOPE_COUNT] = {
#define EMBED(section, scope)                                                                      \
    [SECTION_OF_##section][OPTION_SCOPE_##scope] = {true, offsetof(struct section##_config, scope)}
    EMBED(route, networks), EMBED(route, upstream), EMBED(tcp, listener),
    EMBED(tcp, networks),   EMBED(tcp, upstream),
#undef EMBED
};

bool option_is_in_section(const struct option_row *row, enum section_id section)
{
    return row->scope == (enum option_scope)section ||
           embedded_scopes[section][row->scope].is_embedded;
}

size_t option_get_offset(const struct option_row *row, enum section_id section)
{
    assert(option_is_in_section(row, section));
    return embedded_scopes[section][row->scope].offset + row->offset;
}

struct str option_get_required_keys(const struct option_row *row, enum section_id section)
{
    struct str keys = {};
    for (struct str rest = row->needs, item; str_list_next(&rest, &item);) {
        struct str choice = item;
        if (!option_find(section, str_trim(str_cut(&choice, '='))))
            continue;
        keys.data = keys.data ? keys.data : item.data;
        keys.length = item.data + item.length - keys.data;
    }
    return keys;
}

const struct option_row *option_find(enum section_id section, struct str key)
{
    for (const struct option_row *row = option_rows; row < option_rows + OPTION_COUNT; row++)
        if (row->key.length == key.length && option_is_in_section(row, section) &&
            str_equal_nocase(row->key, key))
            return row;
    return nullptr;
}
