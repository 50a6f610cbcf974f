#include "config/section.h"

#include "config/name_suggestion.h"
#include "config/overrides.h"

#include <assert.h>

struct unique_name {
    struct hash_table_link link;
    unsigned line;
};

bool builder_add_location(struct builder *builder, unsigned line)
{
    struct error_message *error_message = builder->error_message;
    if (line == 0)
        return error_message_set(error_message, "%s: %s", builder->label, error_message->text);
    return error_message_set(error_message, "%s:%u: %s", builder->label, line, error_message->text);
}

unsigned section_find_name(const struct section *section, struct str name)
{
    struct hash_table_link *link = hash_table_find(&section->builder->names, name);
    return link ? CONTAINER_OF(link, struct unique_name, link)->line : 0;
}

unsigned section_register_name(const struct section *section, struct str name)
{
    struct builder *builder = section->builder;
    unsigned earlier_line = section_find_name(section, name);
    if (earlier_line)
        return earlier_line;
    struct unique_name *unique_name =
        arena_allocate(&builder->temporary_arena, sizeof *unique_name);
    if (unique_name && hash_table_insert(&builder->names, &unique_name->link, name))
        unique_name->line = section->ini_section->line;
    else
        builder->temporary_arena.failed = true;
    return 0;
}

static void *get_member(const struct section *section, const struct option_row *row)
{
    return (char *)section->object + option_get_offset(row, section->id);
}

static bool has_choice(const struct section *section, const struct option_row *row, struct str word)
{
    unsigned expected;
    struct value value = {.text = word, .allowed = row->allowed};
    return choice_type.parse(&value, &expected, section->builder->error_message) &&
           expected == *(unsigned *)get_member(section, row);
}

unsigned section_get_key_line(const struct section *section, struct str key)
{
    struct str word = key;
    const struct option_row *row = option_find(section->id, str_trim(str_cut(&word, '=')));
    assert(row);
    unsigned line = section->lines[row - option_rows];
    return line && (!word.data || has_choice(section, row, str_trim(word))) ? line : 0;
}

static bool set_option(struct section *section, const struct option_row *row, struct value value)
{
    struct builder *builder = section->builder;
    if (!value.text.length && !(value.is_quoted && row->type->is_free_text))
        return error_message_set(builder->error_message, "the value is missing");
    value.allowed = row->allowed;
    value.arena = &builder->config->arena;
    void *member = get_member(section, row);
    if (!row->type->parse(&value, member, builder->error_message))
        return false;
    const struct str *path = member;
    if (row->type->is_secret && str_starts_with(*path, STR("/")) &&
        !section_register_name(section, *path))
        return value_append(value.arena, &builder->config->secrets, *path);
    return true;
}

static bool reject_key(struct section *section, const struct ini_entry *entry)
{
    struct builder *builder = section->builder;
    struct name_suggestion suggestion = {.typed = entry->key};
    for (const struct option_row *row = option_rows; row < option_rows + OPTION_COUNT; row++)
        if (option_is_in_section(row, section->id))
            name_suggestion_add_candidate(&suggestion, row->key);
    for (enum section_id id = 0; id < SECTION_KIND_COUNT; id++) {
        const struct option_row *row = option_find(id, entry->key);
        if (row)
            return BUILDER_FAIL(builder, entry->line, "'%s' belongs in a [%s] section, not in [%s]",
                                row->key.data, section_kinds[id].keyword,
                                section_kinds[section->id].keyword);
    }
    BUILDER_FAIL(builder, entry->line, "unknown key '%.*s' in [%s]", STR_PRINTED(entry->key),
                 section_kinds[section->id].keyword);
    return name_suggestion_append(&suggestion, builder->error_message);
}

static struct str get_directory(struct str path)
{
    while (path.length && !str_ends_with(path, STR("/")))
        path.length--;
    return path;
}

static bool apply_entry(struct section *section, const struct ini_entry *entry)
{
    struct builder *builder = section->builder;
    const struct option_row *row = option_find(section->id, entry->key);
    if (!row)
        return reject_key(section, entry);
    unsigned *line = &section->lines[row - option_rows];
    if (*line && !row->type->is_repeatable)
        return BUILDER_FAIL(builder, entry->line, "'%s' is repeated: line %u has already set it",
                            row->key.data, *line);
    *line = entry->line;
    struct value value = {.directory = get_directory(builder->config->path)};
    if (ini_parser_read_value(entry, row->type->is_free_text, &value, builder->error_message) &&
        set_option(section, row, value))
        return true;
    return BUILDER_FAIL(builder, entry->line, "%s: %s", row->key.data,
                        builder->error_message->text);
}

static bool apply_overrides(struct section *section)
{
    struct error_message *error_message = section->builder->error_message;
    struct str rest = section->builder->overrides, directory = overrides_read_directory(&rest);
    for (struct config_override override; overrides_read_next(&rest, &override);) {
        const struct option_row *row = option_find(section->id, str_from(override.key));
        if (!row || (section->id != SECTION_OF_server && !section->lines[row - option_rows]))
            continue;
        struct value value = {
            .text = str_from(override.value), .is_quoted = true, .directory = directory};
        if (!set_option(section, row, value))
            return error_message_set(error_message, "%s: %s", override.origin, error_message->text);
    }
    return true;
}

static bool is_enabled(const struct section *section, struct str key)
{
    const struct option_row *row = option_find(section->id, key);
    if (row && row->type == &switch_type)
        return *(bool *)get_member(section, row);
    return section_get_key_line(section, key) != 0;
}

static bool check_required_keys(struct section *section, const struct option_row *row)
{
    unsigned line = section->lines[row - option_rows];
    if (!line || !row->needs.length)
        return true;
    struct str keys = option_get_required_keys(row, section->id);
    for (struct str rest = keys, key; str_list_next(&rest, &key);)
        if (is_enabled(section, key))
            return true;
    return BUILDER_FAIL(section->builder, line, "'%s' does nothing here: it needs %s%.*s",
                        row->key.data, str_contains(keys, ',') ? "one of " : "", STR_PRINTED(keys));
}

bool section_set_defaults(struct builder *builder, enum section_id id, void *object)
{
    static const struct ini_section empty_section;
    struct section section = {builder, id, &empty_section, object, {0}};
    for (const struct option_row *row = option_rows; row < option_rows + OPTION_COUNT; row++)
        if (option_is_in_section(row, id) && row->default_value.length &&
            !set_option(&section, row, (struct value){.text = row->default_value}))
            return false;
    return true;
}

bool section_fill(struct section *section)
{
    for (const struct ini_entry *entry = section->ini_section->entries; entry; entry = entry->next)
        if (!apply_entry(section, entry))
            return false;
    if (!apply_overrides(section))
        return false;
    for (const struct option_row *row = option_rows; row < option_rows + OPTION_COUNT; row++)
        if (!check_required_keys(section, row))
            return false;
    return !section->builder->config->arena.failed;
}

bool section_check_networks(struct section *section, const struct networks_config *networks)
{
    return !networks->allow.count || !config_networks_include(&networks->deny, &networks->allow) ||
           BUILDER_FAIL(section->builder, section_get_key_line(section, STR("deny")),
                        "deny: it contains every network of 'allow' and takes precedence, so no "
                        "client is admitted; 'allow' alone denies all other clients");
}
