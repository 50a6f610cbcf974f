/* The syntax of an ini file, independent of the meaning of its sections and keys. */
#pragma once

#include "config/values.h"

struct ini_entry {
    struct ini_entry *next;
    unsigned line;
    struct str key;
    struct str rest; /* the text after the `=` or `:` */
};

struct ini_section {
    struct ini_section *next;
    unsigned line;
    struct str keyword, name; /* as in [keyword name] */
    struct ini_entry *entries;
};

/* Points into the text, and into the arena that it was read with. */
struct ini_document {
    struct ini_section *sections;
    unsigned line; /* the last line read, which after a failure has the error */
};

[[nodiscard]] bool ini_parser_read(struct str text, struct arena *arena,
                                   struct ini_document *document,
                                   struct error_message *error_message);

/* Sets the text of `value`, and whether it was quoted. */
[[nodiscard]] bool ini_parser_read_value(const struct ini_entry *entry, bool is_free_text,
                                         struct value *value, struct error_message *error_message);
