/* The state of a section while its struct is built, and helpers for each section type's final
 * checks. */
#pragma once

#include "base/hash_table.h"
#include "config/ini_parser.h"
#include "config/options.h"
#include "config/route_index.h"

struct builder {
    struct config *config;
    const char *label;            /* the file, as errors name it */
    struct str overrides;         /* in the format of overrides.h */
    struct arena temporary_arena; /* freed when parsing ends */
    struct hash_table names;
    struct route_index routes; /* empty until every section is built */
    struct error_message *error_message;
};

struct section {
    struct builder *builder;
    enum section_id id;
    const struct ini_section *ini_section;
    void *object;                 /* its struct KIND_config, with its defaults, name and line */
    unsigned lines[OPTION_COUNT]; /* where each key was set, or 0 */
};

/* Called once for each section type, whose sections start as copies of `object`. */
[[nodiscard]] bool section_set_defaults(struct builder *builder, enum section_id id, void *object);

/* Applies the section's keys and the overrides, and rejects keys that would have no effect. */
[[nodiscard]] bool section_fill(struct section *section);

/* Returns the line that set `key`, or 0. With "key = word", only if `word` is its value. */
unsigned section_get_key_line(const struct section *section, struct str key);

/* Registers `name`, which must be unique in the file, for the section's line. Returns the line that
 * registered it earlier, or 0. `name` must outlive the builder. */
unsigned section_register_name(const struct section *section, struct str name);

/* Returns the line that registered `name`, or 0. */
unsigned section_find_name(const struct section *section, struct str name);

/* Prefixes the builder's error message with the file and `line`, unless that is 0. Returns
 * false. */
bool builder_add_location(struct builder *builder, unsigned line);

#define BUILDER_FAIL(builder, line, ...)                                                           \
    (error_message_set((builder)->error_message, __VA_ARGS__), builder_add_location(builder, line))

#define SINGLE(kind, ...)
#define SECTION(kind, ...) bool kind##_finish(struct section *, struct kind##_config *);
#include "config/sections.def"
#undef SECTION
#undef SINGLE

/* Fails if `deny` contains every network of `allow`. */
[[nodiscard]] bool section_check_networks(struct section *section,
                                          const struct networks_config *networks);

/* Fails if there are certificates or ticket keys, and no listener has TLS. */
[[nodiscard]] bool certificates_check_used(struct builder *builder);

/* Fails, at `line`, unless a listener has that name. */
[[nodiscard]] bool listener_check_exists(struct section *section, struct str name, unsigned line);

/* Whether a connection from this host to `address` is certain to arrive at the listener. */
bool listener_accepts_address(const struct listener_config *listener,
                              const struct config_address *address);
