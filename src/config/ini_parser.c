/* inih classifies lines as comments, keys or errors. But it splits a line at 199 bytes, truncates
 * section names, cuts values at " ;" and joins indented lines, and only Debian's build can disable
 * that. So it receives the unindented start of each line, and section headers and values are read
 * in full from the text. */
#include "config/ini_parser.h"

#include <ctype.h>
#include <ini.h>
#include <stdio.h>

struct reader {
    struct str rest, line;
    struct arena *arena;
    struct ini_document *document;
    struct ini_section **next_section;
    struct ini_entry **next_entry;
    struct error_message *error_message;
    bool failed;
};

static bool is_comment_start(struct str text)
{
    return text.length && (text.data[0] == ';' || text.data[0] == '#');
}

static bool is_blank_or_comment(struct str text)
{
    return !str_trim(text).length || is_comment_start(str_trim(text));
}

static size_t get_length_until(struct str text, struct str delimiters)
{
    size_t length = 0;
    while (length < text.length && !str_contains(delimiters, text.data[length]))
        length++;
    return length;
}

/* Text pasted from web pages and word processors has no-break spaces, which look like plain
 * ones. */
static struct str replace_no_break_spaces(struct str line, struct arena *arena)
{
    const struct str no_break = STR("\xc2\xa0");
    if (!memmem(line.data, line.length, no_break.data, no_break.length))
        return line;
    char *start = arena_allocate(arena, line.length), *end = start;
    if (!start)
        return line;
    while (line.length && line.data[0] != '"') {
        bool found = str_starts_with(line, no_break);
        *end++ = found ? ' ' : line.data[0];
        line = str_skip(line, found ? no_break.length : 1);
    }
    return (struct str){start, str_copy_to(end, line) - start};
}

static bool check_bytes(struct str line, struct error_message *error_message)
{
    for (size_t index = 0; index < line.length; index++)
        if (iscntrl((unsigned char)line.data[index]) && line.data[index] != '\t')
            return error_message_set(
                error_message, "the line has a control character (byte 0x%02x)", line.data[index]);
    return true;
}

static bool add_section(struct reader *reader)
{
    struct str line = reader->line;
    size_t end = 1;
    while (end < line.length &&
           !(line.data[end] == ']' && is_blank_or_comment(str_skip(line, end + 1))))
        end++;
    if (end == line.length)
        return error_message_set(reader->error_message,
                                 "a section header must end with ']' and its line");
    struct ini_section *section = arena_allocate_zeroed(reader->arena, sizeof *section);
    if (!section)
        return false;
    struct str inside = str_trim(str_skip(str_prefix(line, end), 1));
    section->line = reader->document->line;
    section->keyword = str_prefix(inside, get_length_until(inside, STR(" \t")));
    struct str name = str_trim(str_skip(inside, section->keyword.length));
    bool is_quoted = name.length > 1 && name.data[0] == '"' && str_ends_with(name, STR("\""));
    section->name = is_quoted ? (struct str){name.data + 1, name.length - 2} : name;
    *reader->next_section = section;
    reader->next_section = &section->next;
    reader->next_entry = &section->entries;
    return true;
}

static bool add_entry(struct reader *reader, const char *key)
{
    if (!reader->next_entry)
        return error_message_set(reader->error_message,
                                 "'%s' is before any section header, such as [server]", key);
    struct ini_entry *entry = arena_allocate_zeroed(reader->arena, sizeof *entry);
    if (!entry)
        return false;
    entry->line = reader->document->line;
    entry->key = str_prefix(reader->line, strlen(key));
    entry->rest = str_skip(reader->line, get_length_until(reader->line, STR("=:")) + 1);
    *reader->next_entry = entry;
    reader->next_entry = &entry->next;
    return true;
}

static char *on_read_line(char *line_buffer, int size, void *context)
{
    struct reader *reader = context;
    if (reader->failed || !reader->rest.length)
        return nullptr;
    reader->document->line++;
    reader->line = str_trim(replace_no_break_spaces(str_cut_line(&reader->rest), reader->arena));
    bool is_header = str_starts_with(reader->line, STR("["));
    if (!is_comment_start(reader->line))
        reader->failed = !check_bytes(reader->line, reader->error_message) ||
                         (is_header && !add_section(reader));
    size_t passed_length = is_header || reader->failed ? 0 : size - sizeof "\r\n";
    snprintf(line_buffer, size, "%.*s\n", STR_PRINTED(str_prefix(reader->line, passed_length)));
    return line_buffer;
}

static int on_entry(void *context, const char *, const char *key, const char *)
{
    struct reader *reader = context;
    reader->failed = !add_entry(reader, key);
    return true;
}

bool ini_parser_read(struct str text, struct arena *arena, struct ini_document *document,
                     struct error_message *error_message)
{
    *document = (struct ini_document){};
    struct reader reader = {.rest = text,
                            .arena = arena,
                            .document = document,
                            .next_section = &document->sections,
                            .error_message = error_message};
    int bad_line = ini_parse_stream(on_read_line, &reader, on_entry, &reader);
    if (bad_line == 0)
        return !reader.failed;
    document->line = MAX(bad_line, 0);
    return error_message_set(error_message,
                             "expected 'key = value', a [section] or a comment after ; or #");
}

/* There are no escapes, and both the value and a comment may contain quotes. Any quote that only a
 * comment follows could be the closing quote, unless it ends a pair inside the value. */
static bool read_quoted(struct str inside, struct value *value, struct error_message *error_message)
{
    size_t quote_count = 0, candidate_count = 0;
    for (struct str rest = inside; str_cut(&rest, '"'), rest.data;) {
        quote_count++;
        bool ends_pair = quote_count % 2 == 0 && str_contains(rest, '"');
        if (!is_blank_or_comment(rest) || ends_pair)
            continue;
        value->text = str_prefix(inside, inside.length - rest.length - 1);
        if (quote_count == 1)
            return true;
        candidate_count++;
    }
    if (candidate_count > 1)
        return error_message_set(error_message,
                                 "it is unclear which quote ends the value, since more than one "
                                 "has only a comment after it");
    return candidate_count ||
           error_message_set(error_message,
                             "a value that starts with a double quote must end with one");
}

static size_t get_length_until_comment(struct str text)
{
    for (size_t index = 1; index < text.length; index++)
        if (isblank((unsigned char)text.data[index - 1]) && is_comment_start(str_skip(text, index)))
            return index;
    return text.length;
}

bool ini_parser_read_value(const struct ini_entry *entry, bool is_free_text, struct value *value,
                           struct error_message *error_message)
{
    struct str trimmed = str_trim(entry->rest);
    value->is_quoted = str_starts_with(trimmed, STR("\""));
    if (value->is_quoted)
        return read_quoted(str_skip(trimmed, 1), value, error_message);
    size_t length = get_length_until_comment(entry->rest);
    if (is_free_text && length < entry->rest.length)
        return error_message_set(
            error_message,
            "' %c' may start a comment or be part of the text: put the value in "
            "double quotes",
            entry->rest.data[length]);
    if (str_starts_with(trimmed, STR("\xe2\x80\x9c")) ||
        (!is_free_text && str_starts_with(trimmed, STR("'"))))
        return error_message_set(error_message, "only straight double quotes (\") quote a value");
    value->text = str_trim(str_prefix(entry->rest, length));
    return true;
}
