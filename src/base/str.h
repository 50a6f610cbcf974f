/* A view of bytes that it does not own. It need not be NUL-terminated. */
#pragma once

#include <stddef.h>
#include <stdint.h>
#include <string.h>

struct str {
    const char *data; /* nullptr means absent, which differs from empty */
    size_t length;
};

/* clang-format off */
#define STR_INITIALIZER(literal) {"" literal, sizeof(literal) - 1}
/* clang-format on */
#define STR(literal) ((struct str)STR_INITIALIZER(literal))
/* The arguments for printf's "%.*s". */
#define STR_PRINTED(text) (int)(text).length, ((text).data ? (text).data : "")

static inline struct str str_from(const char *text)
{
    return (struct str){text, text ? strlen(text) : 0};
}

/* NOLINTBEGIN(clang-analyzer-core.NonNull*): the analyzer cannot know that an absent string has no
 * length. */
static inline bool str_equal(struct str left, struct str right)
{
    return left.length == right.length &&
           (left.length == 0 || memcmp(left.data, right.data, left.length) == 0);
}

/* The first `count` bytes, or all of them if there are fewer. */
static inline struct str str_prefix(struct str text, size_t count)
{
    return (struct str){text.data, count < text.length ? count : text.length};
}

/* All but the first `count` bytes, of which there must be that many. */
static inline struct str str_skip(struct str text, size_t count)
{
    return count ? (struct str){text.data + count, text.length - count} : text;
}

static inline bool str_starts_with(struct str text, struct str prefix)
{
    return str_equal(str_prefix(text, prefix.length), prefix);
}

static inline bool str_ends_with(struct str text, struct str suffix)
{
    return text.length >= suffix.length &&
           str_equal(str_skip(text, text.length - suffix.length), suffix);
}

static inline bool str_contains(struct str text, char byte)
{
    return text.length > 0 && memchr(text.data, byte, text.length) != nullptr;
}

/* Copies `text` to `destination` and returns the address after the copy. */
static inline char *str_copy_to(char *destination, struct str text)
{
    return text.length ? mempcpy(destination, text.data, text.length) : destination;
}
/* NOLINTEND(clang-analyzer-core.NonNull*) */

static inline char str_lower(char byte)
{
    return byte >= 'A' && byte <= 'Z' ? (char)(byte | 0x20) : byte;
}

static inline bool str_equal_nocase(struct str left, struct str right)
{
    if (left.length != right.length)
        return false;
    for (size_t index = 0; index < left.length; index++) {
        char left_byte = left.data[index], right_byte = right.data[index];
        if (left_byte != right_byte && str_lower(left_byte) != str_lower(right_byte))
            return false;
    }
    return true;
}

/* Orders as strcmp does. */
int str_compare(struct str left, struct str right);

static inline bool str_is_blank(char byte)
{
    return byte == ' ' || byte == '\t';
}

/* Removes spaces and tabs from both ends. */
static inline struct str str_trim(struct str text)
{
    while (text.length && str_is_blank(text.data[0]))
        text = str_skip(text, 1);
    while (text.length && str_is_blank(text.data[text.length - 1]))
        text.length--;
    return text;
}

/* Returns what precedes the first `separator` and leaves what follows it in `rest`. Without a
 * separator it returns everything and leaves `rest` absent. */
struct str str_cut(struct str *rest, char separator);

/* Consumes a line of a text file, without its LF, CRLF or CR and without any byte order mark. */
struct str str_cut_line(struct str *rest);

/* Consumes the next trimmed, non-empty item of a comma-separated list; false at its end. */
bool str_list_next(struct str *list, struct str *item);

/* Whether a comma-separated list holds `item`, in any letter case. */
bool str_list_has(struct str list, struct str item);

/* Accepts decimal digits only, and fails on overflow. */
bool str_parse_number(struct str text, uint64_t *number);

static constexpr size_t STR_NUMBER_SIZE = 20;

/* Writes `number` in decimal into the end of `storage`. */
struct str str_format_number(char storage[STR_NUMBER_SIZE], uint64_t number);

/* Writes two lower-case digits a byte, and no NUL. */
struct str str_format_hex(char *storage, const void *bytes, size_t count);
