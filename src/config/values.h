/* The types that options.def names. A new one is a VALUE_TYPE line here and a struct value_type. */
#pragma once

#include "config/config.h"

/* The value of a key, without its quotes or comment. */
struct value {
    struct str text;
    bool is_quoted;
    struct str allowed;   /* from the option's row */
    struct str directory; /* where a relative path starts */
    struct arena *arena;  /* the config's; the parser checks it for a failed allocation */
};

struct value_type {
    const char *name, *help; /* for the manual */
    /* The error message gives only the cause: the parser adds the file, line and key. */
    bool (*parse)(const struct value *, void *member, struct error_message *);
    bool is_free_text; /* " ;" or " #" in an unquoted value is ambiguous */
    bool is_repeatable;
    bool is_secret; /* the member is a struct str, added to config.secrets if it is a path */
};

#define VALUE_TYPE(name, member)                                                                   \
    typedef member name##_member;                                                                  \
    extern const struct value_type name##_type

VALUE_TYPE(number, uint64_t);
VALUE_TYPE(automatic, uint64_t); /* a number, or 0 for `auto` */
VALUE_TYPE(duration, uint64_t);
VALUE_TYPE(size, uint64_t);
VALUE_TYPE(rate, struct config_rate);
VALUE_TYPE(switch, bool);
VALUE_TYPE(choice, unsigned); /* the word's index; the member may be an enum */
VALUE_TYPE(word, struct str);
VALUE_TYPE(names, struct config_strings);
VALUE_TYPE(text, struct str);
VALUE_TYPE(path, struct str);
VALUE_TYPE(secret, struct str); /* the path of a key, token, password or log file */
VALUE_TYPE(log, struct str);    /* "off", "stdout" or such a path */
VALUE_TYPE(socket, struct str); /* a path that fits a Unix socket's address */
VALUE_TYPE(address, struct config_address);
VALUE_TYPE(backends, struct config_backends);
VALUE_TYPE(networks, struct cidr_list);
VALUE_TYPE(header, struct config_headers);
VALUE_TYPE(location, struct str);
VALUE_TYPE(origins, struct config_strings);
VALUE_TYPE(media_rule, struct config_pairs); /* the name is a file extension, with its dot */
VALUE_TYPE(cache_rule, struct config_pairs);
VALUE_TYPE(page_rule, struct config_pairs); /* the value starts with a slash */

/* Returns `path` made absolute, with no "." segments and no doubled or trailing slashes. ".." is
 * preserved, since its meaning depends on symlinks. Returns a null string if an allocation
 * fails. */
struct str value_join_path(struct arena *arena, struct str directory, struct str path);

/* Returns `items`, or a copy, with capacity for `count` + 1 elements, or nullptr if an allocation
 * fails. Only this function may have allocated `items`. */
[[nodiscard]] void *value_grow_array(struct arena *arena, void *items, size_t count,
                                     size_t item_size);

/* Appends `item` without copying its bytes. Returns false if an allocation fails. */
bool value_append(struct arena *arena, struct config_strings *strings, struct str item);

/* Consumes the next item of a list that commas or white space separate. Returns false at the
 * end. */
bool value_next_item(struct str *list, struct str *item);

/* Whether `text` contains only ASCII letters, digits and bytes of `others`. */
bool value_has_only(struct str text, const char *others);
