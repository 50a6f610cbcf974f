#include "cli/commands.h"
#include "config/options.h"
#include "config/values.h"
#include "docgen.h"
#include "stats/metric.h"

#include <ctype.h>

static void append_code_list(struct buffer *output, struct str list)
{
    struct str word;
    for (bool is_first = true; str_list_next(&list, &word); is_first = false) {
        const char *separator = is_first ? "" : list.length ? ", " : " or ";
        buffer_printf(output, "%s`%.*s`", separator, STR_PRINTED(word));
    }
}

static void append_key(struct buffer *output, const struct option_row *row, enum section_id section)
{
    buffer_printf(output, "| `%s` | ", row->key.data);
    if (row->type == &choice_type)
        append_code_list(output, row->allowed);
    else
        buffer_printf(output, "%s%s%s", row->type->name, row->allowed.length ? ", " : "",
                      row->allowed.data);
    if (row->default_value.length)
        buffer_printf(output, " | `%s` | %s", row->default_value.data, row->help);
    else
        buffer_printf(output, " | | %s", row->help);
    if (row->needs.length) {
        buffer_append(output, STR(" Only with "));
        append_code_list(output, option_get_required_keys(row, section));
        buffer_append(output, STR("."));
    }
    buffer_append(output, STR(" |\n"));
}

/* The options of one section type that another embeds are listed under the first only. */
static bool is_documented_in(const struct option_row *row, enum section_id section)
{
    unsigned scope = row->scope;
    return scope < SECTION_KIND_COUNT ? scope == section : option_is_in_section(row, section);
}

static void append_keys(struct buffer *output)
{
    for (enum section_id id = 0; id < SECTION_KIND_COUNT; id++) {
        const struct section_kind *kind = &section_kinds[id];
        buffer_printf(output, "\n## `[%s%s%s]`\n\n%s\n\n", kind->keyword, kind->name ? " " : "",
                      kind->name ? kind->name : "", kind->help);
        buffer_append(output, STR("| Key | Value | Default | Meaning |\n|---|---|---|---|\n"));
        for (const struct option_row *row = option_rows; row < option_rows + OPTION_COUNT; row++)
            if (is_documented_in(row, id))
                append_key(output, row, id);
    }
}

static void append_types(struct buffer *output)
{
    buffer_append(output, STR("| Value | Forms |\n|---|---|\n"));
    for (const struct option_row *row = option_rows; row < option_rows + OPTION_COUNT; row++) {
        const struct option_row *first_row = option_rows;
        while (first_row->type != row->type)
            first_row++;
        if (row == first_row && row->type != &choice_type)
            buffer_printf(output, "| %s | %s |\n", row->type->name, row->type->help);
    }
}

static void append_synopsis(struct buffer *output)
{
    buffer_append(output, STR("```\n"));
    for (const struct command *command = commands; command < commands + COMMAND_COUNT; command++) {
        command_append_synopsis(output, command);
        buffer_append(output, STR("\n"));
    }
    buffer_append(output, STR("```\n"));
}

static void append_sentence(struct buffer *output, const char *summary)
{
    buffer_printf(output, "%c%s.", toupper((unsigned char)summary[0]), summary + 1);
}

static void append_commands(struct buffer *output)
{
    buffer_append(output, STR("| Command | Purpose |\n|---|---|\n"));
    for (const struct command *command = commands; command < commands + COMMAND_COUNT; command++) {
        buffer_printf(output, "| `reactord%s%s` | ", *command->word ? " " : "", command->word);
        append_sentence(output, command->summary);
        buffer_printf(output, " %s |\n", command->details);
    }
}

static void append_flags(struct buffer *output)
{
    buffer_append(output, STR("| Flag | Meaning |\n|---|---|\n"));
    for (const struct flag *flag = flags; flag < flags + FLAG_COUNT; flag++) {
        buffer_printf(output, "| `-%c`, `--%s%s%s` | ", flag->letter, flag->name,
                      *flag->argument ? " " : "", flag->argument);
        append_sentence(output, flag->summary);
        buffer_append(output, STR(" |\n"));
    }
}

static void append_metrics(struct buffer *output)
{
    buffer_append(output, STR("| Metric | Type | Labels | Meaning |\n|---|---|---|---|\n"));
    for (const struct metric *metric = metrics; metric < metrics + METRIC_COUNT; metric++) {
        struct str values = metric->variants, variant_label = metric->variant_label;
        buffer_printf(output, "| `%s` | %s | ", metric->name.data, metric_get_type_name(metric));
        append_code_list(output, metric->label);
        if (variant_label.length)
            buffer_printf(output, "%s`%.*s`: ", metric->label.length ? "; " : "",
                          STR_PRINTED(variant_label));
        append_code_list(output, values);
        buffer_printf(output, " | %s |\n", metric->help.data);
    }
}

static bool append_region(struct buffer *output, struct str marker)
{
    static const struct {
        const char *start;
        void (*append)(struct buffer *);
    } regions[] = {
        {"<!-- keys:", append_keys},         {"<!-- types:", append_types},
        {"<!-- synopsis:", append_synopsis}, {"<!-- commands:", append_commands},
        {"<!-- flags:", append_flags},       {"<!-- metrics:", append_metrics},
    };
    for (size_t index = 0; index < COUNT_OF(regions); index++)
        if (str_starts_with(marker, str_from(regions[index].start))) {
            regions[index].append(output);
            buffer_append(output, STR("\n"));
            return true;
        }
    return false;
}

bool regions_fill(struct buffer *output, struct str markdown)
{
    bool is_in_region = false;
    while (markdown.length) {
        struct str line = str_cut(&markdown, '\n');
        bool is_end = str_equal(line, STR("<!-- end -->"));
        bool is_start = !is_end && str_starts_with(line, STR("<!--"));
        if (!is_in_region || is_end)
            buffer_printf(output, "%.*s\n", STR_PRINTED(line));
        if (is_start && (is_in_region || !append_region(output, line)))
            return false;
        is_in_region = is_start || (is_in_region && !is_end);
    }
    return !is_in_region;
}
