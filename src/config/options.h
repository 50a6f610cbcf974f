/* options.def and sections.def as tables, for the parser and the manual's generator. */
#pragma once

#include "base/str.h"

enum section_id {
#define SINGLE(kind, ...) SECTION_OF_##kind,
#define SECTION SINGLE
#include "config/sections.def"
#undef SECTION
#undef SINGLE
    SECTION_KIND_COUNT
};

/* The struct that declares an option's member. The first scopes equal the section_id values, and
 * the others are groups of options that several section types embed. */
enum option_scope {
#define SINGLE(kind, ...) OPTION_SCOPE_##kind,
#define SECTION SINGLE
#include "config/sections.def"
#undef SECTION
#undef SINGLE
    OPTION_SCOPE_networks,
    OPTION_SCOPE_upstream,
    OPTION_SCOPE_COUNT
};

struct section_kind {
    const char *keyword;
    const char *name, *example; /* of the section's name; nullptr if it has none */
    const char *help;
};

struct option_row {
    enum option_scope scope;
    struct str key;
    const struct value_type *type;
    size_t offset; /* of the member in the scope's struct */
    struct str default_value, allowed, needs;
    const char *help;
};

enum option_id {
#define OPTION(scope, key, ...) OPTION_##scope##_##key,
#include "config/options.def"
#undef OPTION
    OPTION_COUNT
};

extern const struct section_kind section_kinds[SECTION_KIND_COUNT];
extern const struct option_row option_rows[OPTION_COUNT];

/* Whether sections of type `section` accept the option. */
bool option_is_in_section(const struct option_row *row, enum section_id section);

/* The offset of the option's member in the struct of `section`, which must accept it. */
size_t option_get_offset(const struct option_row *row, enum section_id section);

/* The part of row->needs that names keys of `section`. */
struct str option_get_required_keys(const struct option_row *row, enum section_id section);

/* `key` is case-insensitive. Returns nullptr if `section` has no such key. */
const struct option_row *option_find(enum section_id section, struct str key);
