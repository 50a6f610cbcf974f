#include "raw_http2.h"

#include <ctype.h>

static void append_integer(struct buffer *bytes, uint64_t number, unsigned size)
{
    while (size--)
        buffer_append(bytes, (struct str){&(char){(char)(number >> 8 * size)}, 1});
}

/* RFC 7541, section 5.1, with a prefix of seven bits. */
static void append_prefixed_integer(struct buffer *bytes, uint8_t first_bit, uint64_t number)
{
    append_integer(bytes, first_bit | MIN(number, 127), 1);
    if (number < 127)
        return;
    for (number -= 127; number >= 128; number >>= 7)
        append_integer(bytes, 128 | number, 1);
    append_integer(bytes, number, 1);
}

static void append_literal(struct buffer *bytes, struct str text)
{
    append_prefixed_integer(bytes, 0, text.length);
    buffer_append(bytes, text);
}

static void append_headers(struct buffer *bytes, struct str text)
{
    while (text.length) {
        struct str value = str_cut(&text, '|');
        uint64_t index;
        if (str_parse_number(value, &index)) {
            append_prefixed_integer(bytes, 128, index);
            continue;
        }
        append_integer(bytes, 64, 1); /* literal with incremental indexing */
        append_literal(bytes, str_cut(&value, ' '));
        append_literal(bytes, value);
    }
}

static void append_numbers(struct buffer *bytes, struct str text, bool as_settings)
{
    for (size_t index = 0; text.length; index++) {
        uint64_t number;
        if (str_parse_number(str_cut(&text, ' '), &number))
            append_integer(bytes, number, as_settings && index % 2 == 0 ? 2 : 4);
    }
}

static struct str build_payload(char type, uint8_t flags, struct str text)
{
    struct buffer bytes = {};
    bool allows_padding = type == 'H' || type == 'D', is_padded = allows_padding && flags & 8;
    append_integer(&bytes, 3, is_padded);
    append_integer(&bytes, 16, type == 'H' && flags & 32 ? 5 : 0);
    if (type == 'H' || type == 'C')
        append_headers(&bytes, text);
    else if (type == 'D' || !isupper(type))
        buffer_append(&bytes, text);
    else
        append_numbers(&bytes, text, type == 'S');
    append_integer(&bytes, 0, is_padded ? 3 : type == 'P');
    return fuzz_move_to_arena(&bytes);
}

static int find_type(char letter)
{
    static const char letters[] = "DHPRSUIGWC", digits[] = "0123456789abcdef";
    const char *names = isupper((uint8_t)letter) ? letters : digits;
    const char *found = letter ? strchr(names, letter) : nullptr;
    return found ? (int)(found - names) : -1;
}

struct cursor {
    uint32_t stream, newest;
};

static uint8_t read_options(struct str options, struct cursor *cursor)
{
    uint8_t flags = 0;
    uint32_t number = 0;
    for (size_t index = 0; index < options.length; index++) {
        char letter = options.data[index];
        if (isdigit((uint8_t)letter))
            cursor->stream = number = 10 * number + letter - '0';
        else if (letter == '+')
            cursor->stream = cursor->newest += 2;
        flags |=
            (letter == 'e') | (letter == 'h') << 2 | (letter == 'p') << 3 | (letter == 'r') << 5;
    }
    return flags;
}

static void append_line(struct buffer *bytes, struct str line, struct cursor *cursor)
{
    int type = line.length ? find_type(line.data[0]) : -1;
    if (type < 0) {
        buffer_append(bytes, line);
        return;
    }
    struct str word = str_cut(&line, ' ');
    uint8_t flags = read_options(str_skip(word, 1), cursor);
    struct str payload = build_payload(word.data[0], flags, line);
    append_integer(bytes, payload.length << 16 | type << 8 | flags, 5);
    append_integer(bytes, cursor->stream, 4);
    buffer_append(bytes, payload);
}

struct str raw_http2_build_frames(struct str script)
{
    struct buffer bytes = {};
    struct cursor cursor = {.newest = -1};
    buffer_append(&bytes, RAW_HTTP2_PREFACE);
    append_line(&bytes, STR("S0"), &cursor);
    while (script.length)
        append_line(&bytes, str_cut(&script, '\n'), &cursor);
    return fuzz_move_to_arena(&bytes);
}
