#include "base/escape.h"

#include <ctype.h>

#define REPLACEMENT_CHARACTER STR("\xef\xbf\xbd")

size_t utf8_get_character_length(struct str text)
{
    const unsigned char *bytes = (const unsigned char *)text.data;
    if (bytes[0] < 0x80)
        return 1;
    size_t length = bytes[0] >= 0xf0 ? 4 : bytes[0] >= 0xe0 ? 3 : 2;
    if (bytes[0] < 0xc2 || bytes[0] > 0xf4 || text.length < length)
        return 0;
    unsigned lowest = bytes[0] == 0xe0 ? 0xa0 : bytes[0] == 0xf0 ? 0x90 : 0x80;
    unsigned highest = bytes[0] == 0xed ? 0x9f : bytes[0] == 0xf4 ? 0x8f : 0xbf;
    if (bytes[1] < lowest || bytes[1] > highest)
        return 0;
    for (size_t index = 2; index < length; index++)
        if ((bytes[index] & 0xc0) != 0x80)
            return 0;
    return length;
}

/* The length of the prefix that is printable ASCII other than the quote and the backslash. */
static size_t count_plain_bytes(struct str text)
{
    typedef signed char block [[gnu::vector_size(16)]];
    size_t count = 0;
    for (; text.length - count >= sizeof(block); count += sizeof(block)) {
        block bytes;
        uint64_t halves[2];
        memcpy(&bytes, text.data + count, sizeof bytes);
        bytes = (bytes < ' ') | (bytes == 0x7f) | (bytes == '"') | (bytes == '\\');
        memcpy(halves, &bytes, sizeof halves);
        if (halves[0] | halves[1])
            break;
    }
    for (; count < text.length; count++) {
        signed char byte = (signed char)text.data[count];
        if (byte < ' ' || byte == 0x7f || byte == '"' || byte == '\\')
            break;
    }
    return count;
}

static struct str append_plain_prefix(struct buffer *output, struct str text)
{
    size_t count = count_plain_bytes(text);
    buffer_append(output, str_prefix(text, count));
    return str_skip(text, count);
}

/* `replace` gets each special character whole, and `invalid` each byte that is not UTF-8. */
static void escape_text(struct buffer *output, struct str text, bool (*is_special)(struct str),
                        void (*replace)(struct buffer *, struct str),
                        void (*invalid)(struct buffer *, struct str))
{
    size_t plain = 0;
    while (plain < text.length) {
        size_t length = utf8_get_character_length(str_skip(text, plain));
        struct str character = {text.data + plain, MAX(length, 1)};
        if (length && !is_special(character)) {
            plain += length;
            continue;
        }
        buffer_append(output, str_prefix(text, plain));
        (length ? replace : invalid)(output, character);
        text = str_skip(text, plain + character.length);
        plain = 0;
    }
    buffer_append(output, text);
}

/* C0, DEL and C1: a terminal interprets all of them. */
static bool is_control(struct str character)
{
    const unsigned char *bytes = (const unsigned char *)character.data;
    return bytes[0] < ' ' || bytes[0] == 0x7f || (bytes[0] == 0xc2 && bytes[1] < 0xa0);
}

static bool is_special_in_json(struct str character)
{
    return is_control(character) || character.data[0] == '"' || character.data[0] == '\\';
}

static bool is_special_in_html(struct str character)
{
    char byte = character.data[0];
    return byte == '<' || byte == '>' || byte == '&' || byte == '"' || byte == '\'';
}

static bool is_special_in_label(struct str character)
{
    return character.data[0] == '\n' || character.data[0] == '"' || character.data[0] == '\\';
}

static void append_replacement(struct buffer *output, struct str)
{
    buffer_append(output, REPLACEMENT_CHARACTER);
}

/* Below U+00C0, a character's last byte is its code point. */
static void append_json_escape(struct buffer *output, struct str character)
{
    char digits[2];
    buffer_append(output, STR("\\u00"));
    buffer_append(output, str_format_hex(digits, character.data + character.length - 1, 1));
}

static void append_html_escape(struct buffer *output, struct str character)
{
    buffer_printf(output, "&#%d;", character.data[0]);
}

static void append_label_escape(struct buffer *output, struct str character)
{
    buffer_append(output, STR("\\"));
    buffer_append(output, character.data[0] == '\n' ? STR("n") : character);
}

static void append_byte_escapes(struct buffer *output, struct str bytes)
{
    for (size_t index = 0; index < bytes.length; index++) {
        char digits[2];
        buffer_append(output, STR("\\x"));
        buffer_append(output, str_format_hex(digits, bytes.data + index, 1));
    }
}

void escape_json(struct buffer *output, struct str text)
{
    text = append_plain_prefix(output, text);
    if (text.length)
        escape_text(output, text, is_special_in_json, append_json_escape, append_replacement);
}

void escape_html(struct buffer *output, struct str text)
{
    escape_text(output, text, is_special_in_html, append_html_escape, append_replacement);
}

void escape_label(struct buffer *output, struct str text)
{
    escape_text(output, text, is_special_in_label, append_label_escape, append_replacement);
}

void escape_line(struct buffer *output, struct str text)
{
    escape_text(output, text, is_control, append_byte_escapes, append_byte_escapes);
}

void escape_quoted(struct buffer *output, struct str text)
{
    for (; (text = append_plain_prefix(output, text)).length; text = str_skip(text, 1))
        append_byte_escapes(output, str_prefix(text, 1));
}

static bool is_plain_in_path(unsigned char byte)
{
    return isalnum(byte) || byte == '/' || byte == '-' || byte == '.' || byte == '_' || byte == '~';
}

static void percent_encode(struct buffer *output, struct str path, bool (*is_plain)(unsigned char))
{
    static const char digits[] = "0123456789ABCDEF";
    char *end = buffer_reserve(output, 3 * path.length);
    for (size_t index = 0; end && index < path.length; index++) {
        unsigned char byte = path.data[index];
        if (is_plain(byte))
            *end++ = (char)byte;
        else
            end = mempcpy(end, (char[]){'%', digits[byte >> 4], digits[byte & 15]}, 3);
    }
    if (end)
        output->length = end - output->data;
}

void escape_path(struct buffer *output, struct str path)
{
    percent_encode(output, path, is_plain_in_path);
}

static bool is_plain_in_raw_path(unsigned char byte)
{
    return byte < 0x80 && byte != '\\';
}

void escape_raw_path(struct buffer *output, struct str path)
{
    percent_encode(output, path, is_plain_in_raw_path);
}
