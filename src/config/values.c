/* Words, lists, text and paths. */
#include "config/values.h"

#include "config/name_suggestion.h"

#include <ctype.h>
#include <sys/un.h>

void *value_grow_array(struct arena *arena, void *items, size_t count, size_t item_size)
{
    bool is_full = (count & (count - 1)) == 0;
    if (!is_full)
        return items;
    void *larger = arena_allocate(arena, MAX(2 * count, 1) * item_size);
    return larger && count ? memcpy(larger, items, count * item_size) : larger;
}

bool value_append(struct arena *arena, struct config_strings *strings, struct str item)
{
    strings->items = value_grow_array(arena, strings->items, strings->count, sizeof item);
    if (strings->items)
        strings->items[strings->count++] = item;
    return !arena->failed;
}

bool value_next_item(struct str *list, struct str *item)
{
    while (list->length) {
        size_t length = 0;
        while (length < list->length && !str_contains(STR(", \t"), list->data[length]))
            length++;
        *item = str_prefix(*list, length);
        *list = str_skip(*list, MAX(length, 1));
        if (length)
            return true;
    }
    return false;
}

bool value_has_only(struct str text, const char *others)
{
    for (size_t index = 0; index < text.length; index++)
        if (!isalnum((unsigned char)text.data[index]) &&
            !str_contains(str_from(others), text.data[index]))
            return false;
    return true;
}

static bool parse_switch(const struct value *value, void *member,
                         struct error_message *error_message)
{
    bool is_on = str_list_has(STR("on, yes, true, 1"), value->text);
    if (!is_on && !str_list_has(STR("off, no, false, 0"), value->text))
        return error_message_set(error_message, "'%.*s' is neither on nor off",
                                 STR_PRINTED(value->text));
    *(bool *)member = is_on;
    return true;
}

const struct value_type switch_type = {
    .name = "switch",
    .help = "`on`, `yes`, `true` or `1`; `off`, `no`, `false` or `0`.",
    .parse = parse_switch,
};

static bool parse_choice(const struct value *value, void *member,
                         struct error_message *error_message)
{
    struct str words = value->allowed, word;
    for (unsigned index = 0; str_list_next(&words, &word); index++) {
        if (str_equal_nocase(word, value->text)) {
            *(unsigned *)member = index;
            return true;
        }
    }
    struct name_suggestion suggestion = {.typed = value->text};
    for (words = value->allowed; str_list_next(&words, &word);)
        name_suggestion_add_candidate(&suggestion, word);
    error_message_set(error_message, "'%.*s' is not one of %.*s", STR_PRINTED(value->text),
                      STR_PRINTED(value->allowed));
    return name_suggestion_append(&suggestion, error_message);
}

const struct value_type choice_type = {
    .name = "choice",
    .help = "One of the words listed with the key, in any letter case.",
    .parse = parse_choice,
};

static bool parse_text(const struct value *value, void *member, struct error_message *)
{
    *(struct str *)member = arena_copy(value->arena, value->text);
    return true;
}

const struct value_type text_type = {
    .name = "text",
    .help = "Anything on one line; `\"\"` is the empty text.",
    .parse = parse_text,
    .is_free_text = true,
};

static bool has_white_space(struct str text)
{
    return str_contains(text, ' ') || str_contains(text, '\t');
}

static bool parse_word(const struct value *value, void *member, struct error_message *error_message)
{
    if (has_white_space(value->text))
        return error_message_set(error_message, "'%.*s' is more than one word",
                                 STR_PRINTED(value->text));
    return parse_text(value, member, error_message);
}

const struct value_type word_type = {
    .name = "name",
    .help = "One word, whose letter case matters.",
    .parse = parse_word,
};

static bool parse_names(const struct value *value, void *member,
                        struct error_message *error_message)
{
    struct config_strings names = {};
    for (struct str rest = value->text, name; str_list_next(&rest, &name);) {
        if (str_contains(name, '"'))
            return error_message_set(error_message,
                                     "put quotes around the whole list, not around each name");
        if (has_white_space(name) && !value->is_quoted)
            return error_message_set(
                error_message,
                "put commas between the names in '%.*s', or, if that is one name, "
                "double quotes around the whole value",
                STR_PRINTED(name));
        if (!value_append(value->arena, &names, arena_copy(value->arena, name)))
            return false;
    }
    *(struct config_strings *)member = names;
    return names.count > 0 || error_message_set(error_message, "the list has no names in it");
}

const struct value_type names_type = {
    .name = "names",
    .help =
        "One or more names with commas between them. Quote the whole list if a name has a space.",
    .parse = parse_names,
};

static char *write_segments(char *end, struct str path)
{
    while (path.length) {
        struct str segment = str_cut(&path, '/');
        if (segment.length && !str_equal(segment, STR(".")))
            end = str_copy_to(str_copy_to(end, STR("/")), segment);
    }
    return end;
}

struct str value_join_path(struct arena *arena, struct str directory, struct str path)
{
    char *start = arena_allocate(arena, directory.length + path.length + sizeof "//");
    if (!start)
        return (struct str){};
    char *end = str_starts_with(path, STR("/")) ? start : write_segments(start, directory);
    end = write_segments(end, path);
    if (end == start)
        *end++ = '/';
    *end = '\0';
    return (struct str){start, end - start};
}

static bool parse_path(const struct value *value, void *member, struct error_message *error_message)
{
    if (str_starts_with(value->text, STR("~")) && !value->is_quoted)
        return error_message_set(error_message, "only a shell expands '~': write the whole path");
    if (!str_starts_with(value->text, STR("/")) && !value->directory.length)
        return error_message_set(error_message,
                                 "'%.*s' is relative, and there is no base directory",
                                 STR_PRINTED(value->text));
    struct str path = value_join_path(value->arena, value->directory, value->text);
    if (path.length >= PATH_MAX)
        return error_message_set(error_message, "a path can have at most %d bytes", PATH_MAX - 1);
    *(struct str *)member = path;
    return path.data != nullptr;
}

const struct value_type path_type = {
    .name = "path",
    .help = "A relative path starts at the ini file's directory. `~` and `$NAME` are not expanded.",
    .parse = parse_path,
};

const struct value_type secret_type = {
    .name = "private path",
    .help = "A path to a file that no route will serve, even one whose directory contains it. Nor "
            "are its "
            "backup copies in the same directory served, such as `NAME.bak` and `NAME~`.",
    .parse = parse_path,
    .is_secret = true,
};

static bool parse_log(const struct value *value, void *member, struct error_message *error_message)
{
    if (str_list_has(STR("off, no, false, 0, none"), value->text))
        *(struct str *)member = STR("off");
    else if (str_list_has(STR("stdout, /dev/stdout, -"), value->text))
        *(struct str *)member = STR("stdout");
    else if (str_list_has(STR("on, yes, true, 1, stderr, syslog, journal, json"), value->text))
        return error_message_set(error_message,
                                 "write off, stdout or a path; a file of that name is ./%.*s",
                                 STR_PRINTED(value->text));
    else
        return parse_path(value, member, error_message);
    return true;
}

const struct value_type log_type = {
    .name = "log",
    .help = "`off`, `stdout`, or the path of a file, which no route will serve.",
    .parse = parse_log,
    .is_secret = true,
};

static bool parse_socket(const struct value *value, void *member,
                         struct error_message *error_message)
{
    const size_t max_length = sizeof((struct sockaddr_un *)0)->sun_path - 1;
    const struct str *path = member;
    if (!parse_path(value, member, error_message))
        return false;
    return path->length <= max_length ||
           error_message_set(error_message,
                             "a socket's path can have at most %zu bytes, and %s has %zu",
                             max_length, path->data, path->length);
}

const struct value_type socket_type = {
    .name = "socket path",
    .help = "A path of at most 107 bytes once it is absolute, which is the kernel's limit.",
    .parse = parse_socket,
};
