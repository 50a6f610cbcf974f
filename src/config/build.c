#include "config/build.h"

#include "config/access_rules.h"
#include "config/excluded_paths.h"
#include "config/name_suggestion.h"
#include "config/overrides.h"
#include "config/redirects.h"
#include "config/section.h"

static bool is_of_kind(const struct ini_section *ini_section, enum section_id id)
{
    return str_equal_nocase(ini_section->keyword, str_from(section_kinds[id].keyword));
}

static bool reject_unknown_section(struct builder *builder, const struct ini_section *ini_section)
{
    struct name_suggestion suggestion = {.typed = ini_section->keyword};
    for (enum section_id id = 0; id < SECTION_KIND_COUNT; id++)
        name_suggestion_add_candidate(&suggestion, str_from(section_kinds[id].keyword));
    BUILDER_FAIL(builder, ini_section->line, "unknown section [%.*s]",
                 STR_PRINTED(ini_section->keyword));
    return name_suggestion_append(&suggestion, builder->error_message);
}

static bool check_header(struct builder *builder, const struct ini_section *ini_section)
{
    for (enum section_id id = 0; id < SECTION_KIND_COUNT; id++) {
        const struct section_kind *kind = &section_kinds[id];
        if (!is_of_kind(ini_section, id))
            continue;
        if (kind->name && !ini_section->name.length)
            return BUILDER_FAIL(builder, ini_section->line, "[%s] needs a name, as in [%s %s]",
                                kind->keyword, kind->keyword, kind->example);
        if (!kind->name && ini_section->name.length)
            return BUILDER_FAIL(builder, ini_section->line, "[%s] takes no name", kind->keyword);
        return true;
    }
    return reject_unknown_section(builder, ini_section);
}

/* Returns the first section of type `id` at or after `ini_section`. */
static const struct ini_section *find_section(const struct ini_section *ini_section,
                                              enum section_id id)
{
    while (ini_section && !is_of_kind(ini_section, id))
        ini_section = ini_section->next;
    return ini_section;
}

static bool build_single(struct builder *builder, const struct ini_section *sections,
                         enum section_id id, void *object)
{
    static const struct ini_section empty_section;
    const struct ini_section *first = find_section(sections, id);
    const struct ini_section *second = first ? find_section(first->next, id) : nullptr;
    if (second)
        return BUILDER_FAIL(builder, second->line, "[%s] is repeated: the first is on line %u",
                            section_kinds[id].keyword, first->line);
    struct section section = {builder, id, first ? first : &empty_section, object, {0}};
    if (!section_set_defaults(builder, id, object) || !section_fill(&section))
        return false;
    builder->config->server.user_line = section_get_key_line(&section, STR("user"));
    builder->config->server.access_log_line = section_get_key_line(&section, STR("access_log"));
    builder->config->server.ticket_keys_line = section_get_key_line(&section, STR("ticket_keys"));
    builder->config->server.drain_timeout_line =
        section_get_key_line(&section, STR("drain_timeout"));
    return true;
}

#define SINGLE(kind, ...)                                                                          \
    static bool build_##kind(struct builder *builder, const struct ini_section *sections)          \
    {                                                                                              \
        return build_single(builder, sections, SECTION_OF_##kind, &builder->config->kind);         \
    }
#define SECTION(kind, ...)                                                                         \
    static bool build_##kind(struct builder *builder, const struct ini_section *ini_section)       \
    {                                                                                              \
        struct config *config = builder->config;                                                   \
        struct kind##_config defaults = {};                                                        \
        if (!section_set_defaults(builder, SECTION_OF_##kind, &defaults))                          \
            return false;                                                                          \
        for (; (ini_section = find_section(ini_section, SECTION_OF_##kind));                       \
             ini_section = ini_section->next) {                                                    \
            config->kind##s = value_grow_array(&config->arena, config->kind##s,                    \
                                               config->kind##_count, sizeof *config->kind##s);     \
            if (!config->kind##s)                                                                  \
                return false;                                                                      \
            struct kind##_config *object = &config->kind##s[config->kind##_count++];               \
            *object = defaults;                                                                    \
            object->name = arena_copy(&config->arena, ini_section->name);                          \
            object->line = ini_section->line;                                                      \
            struct section section = {builder, SECTION_OF_##kind, ini_section, object, {0}};       \
            if (!section_fill(&section) || !kind##_finish(&section, object))                       \
                return false;                                                                      \
        }                                                                                          \
        return true;                                                                               \
    }
#include "config/sections.def"
#undef SECTION
#undef SINGLE

static bool (*const builders[])(struct builder *, const struct ini_section *) = {
#define SINGLE(kind, ...) build_##kind,
#define SECTION SINGLE
#include "config/sections.def"
#undef SECTION
#undef SINGLE
};

static bool check_required_sections(struct builder *builder, unsigned last_line)
{
    if (builder->config->listener_count == builder->config->tcp_count &&
        (builder->config->route_count || !builder->config->tcp_count))
        return BUILDER_FAIL(builder, last_line,
                            "there is no listener: add [listen public] and under it "
                            "'address = 127.0.0.1:8080'");
    if (!builder->config->route_count &&
        builder->config->listener_count > builder->config->tcp_count)
        return BUILDER_FAIL(builder, last_line,
                            "there is no route: add [route /] and under it a handler such as "
                            "'files = /var/www'");
    return certificates_check_used(builder);
}

/* Each step depends on the result of the previous one. */
static bool link_routes(struct builder *builder)
{
    builder->routes.arena = &builder->temporary_arena;
    route_index_build(&builder->routes, builder->config);
    if (!redirects_restrict_listeners(builder) || !redirects_check_loops(builder) ||
        !access_rules_resolve(builder))
        return false;
    excluded_paths_build(builder->config, &builder->routes);
    return true;
}

static bool build_config(struct builder *builder, struct str text)
{
    struct ini_document document;
    if (!ini_parser_read(text, &builder->temporary_arena, &document, builder->error_message))
        return builder_add_location(builder, document.line);
    for (const struct ini_section *ini_section = document.sections; ini_section;
         ini_section = ini_section->next)
        if (!check_header(builder, ini_section))
            return false;
    for (size_t index = 0; index < COUNT_OF(builders); index++)
        if (!builders[index](builder, document.sections))
            return false;
    return check_required_sections(builder, MAX(document.line, 1)) && link_routes(builder);
}

bool config_build(struct config *config, const char *label, struct error_message *error_message)
{
    struct str text = config->text, overrides = overrides_find(text);
    struct builder builder = {
        .config = config, .label = label, .overrides = overrides, .error_message = error_message};
    error_message->text[0] = '\0';
    bool is_built = build_config(&builder, str_prefix(text, text.length - overrides.length));
    if (config->arena.failed || builder.temporary_arena.failed)
        is_built = BUILDER_FAIL(&builder, 0, "out of memory");
    hash_table_free(&builder.names);
    hash_table_free(&builder.routes.table);
    arena_free(&builder.temporary_arena);
    return is_built;
}
