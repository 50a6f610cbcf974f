/* Shared by the parts of the parser: the llhttp interface (http1_parser.c), the header section, the
 * body, and nonconforming responses. */
#pragma once

#include "base/buffer.h"
#include "message/http1_parser.h"

/* The most consecutive bytes of chunk sizes, extensions and trailers. Each chunk adds its size plus
 * FRAMING_PER_CHUNK back to the budget, so framing can never be most of a body. */
static constexpr size_t FRAMING_LIMIT = 32 * KIB;
static constexpr size_t FRAMING_PER_CHUNK = 256;

/* Both reinitialize llhttp. After parser_begin_check it validates bytes and stores nothing. */
void parser_begin(struct http1_parser *parser);
void parser_begin_check(struct http1_parser *parser);

/* False if llhttp reports an error, in which case the message has been rejected. */
bool parser_execute(struct http1_parser *parser, struct str bytes);

enum http1_parser_result parser_reject(struct http1_parser *parser, int status, const char *reason);

/* Returns the length of `input` up to the end of its first line or, setting `error`, up to the
 * first invalid byte. llhttp's callbacks never see line endings, and 8.1 does not validate them. */
static inline size_t parser_scan_line(struct http1_parser *parser, struct str input,
                                      const char **error)
{
    char first = input.data[0];
    size_t length;
    if (parser->previous == '\r') {
        length = first == '\n';
        *error = length ? nullptr : "a CR has no LF after it";
    } else if (parser->previous == '\n' && (first == ' ' || first == '\t' || first == ':')) {
        length = 0;
        *error = "a line starts with white space or a colon";
    } else if (str_starts_with(input, STR("\r\n"))) {
        length = 2;
    } else {
        const char *line_feed = memchr(input.data, '\n', input.length);
        length = line_feed ? (size_t)(line_feed - input.data) : input.length;
        const char *carriage_return = memchr(input.data, '\r', length);
        if (carriage_return)
            length = carriage_return - input.data + 1 + (carriage_return + 1 == line_feed);
        else if (line_feed)
            *error = "an LF has no CR before it";
    }
    if (length)
        parser->previous = input.data[length - 1];
    return length;
}

/* The length of the longest prefix of `text` that is a token (RFC 9110, section 5.6.2). */
size_t parser_measure_token(struct str text);

static inline bool parser_is_control(char byte)
{
    return byte != '\t' && ((unsigned char)byte < ' ' || byte == 0x7f);
}

/* For a response that strict parsing has rejected: once its header section is complete, consumes it
 * from `input` and appends the conforming equivalent to `output`. */
enum http1_parser_result parser_normalize_headers(struct http1_parser *parser, struct str *input,
                                                  struct buffer *output);

/* Reads a response's chunk framing up to the end of the first line in `input`, which is not empty.
 * Returns the number of bytes consumed, or 0 if the message is rejected. */
size_t parser_read_lenient_line(struct http1_parser *parser, struct str input);
