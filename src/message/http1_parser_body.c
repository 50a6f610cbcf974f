/* Parses a body that has a Content-Length, is chunked, or is delimited by the connection close. */
#include "message/http1_parser_internal.h"

static bool is_size_delimiter(char byte)
{
    return byte == ';' || byte == ' ' || byte == '\t';
}

static bool skip_extension_byte(struct http1_parser *parser, char byte)
{
    if (parser->extension == EXTENSION_EXPECTED) {
        parser->extension = byte == ';' ? EXTENSION_BARE : EXTENSION_EXPECTED;
        return is_size_delimiter(byte);
    }
    if (parser->extension == EXTENSION_ESCAPED)
        parser->extension = EXTENSION_QUOTED;
    else if (byte == '"')
        parser->extension = parser->extension == EXTENSION_BARE ? EXTENSION_QUOTED : EXTENSION_BARE;
    else if (byte == '\\' && parser->extension == EXTENSION_QUOTED)
        parser->extension = EXTENSION_ESCAPED;
    return !parser_is_control(byte);
}

/* llhttp 8.1 rejects `;a=b;c=d`, and whitespace before it. Chunk extensions are ignored, so llhttp
 * gets a placeholder instead. */
static bool execute_size_line(struct http1_parser *parser, struct str line)
{
    if (parser->extension == EXTENSION_NONE) {
        size_t length = 0;
        while (length < line.length && !is_size_delimiter(line.data[length]))
            length++;
        if (!parser_execute(parser, str_prefix(line, length)))
            return false;
        line = str_skip(line, length);
        if (line.length == 0)
            return true;
        parser->extension = EXTENSION_EXPECTED;
        if (!parser_execute(parser, STR(";x")))
            return false;
    }
    for (; line.length; line = str_skip(line, 1)) {
        if (line.data[0] == '\r' && parser->extension == EXTENSION_BARE) {
            parser->extension = EXTENSION_NONE;
            return parser_execute(parser, line);
        }
        if (!skip_extension_byte(parser, line.data[0])) {
            parser_reject(parser, 400, "a chunk extension is malformed");
            return false;
        }
    }
    return true;
}

/* Joins an obs-fold line (RFC 9112, section 5.2) to the trailer that precedes it in memory. */
static void unfold_trailer(struct http1_parser *parser, struct str continuation)
{
    struct str *value = &parser->trailers.items[parser->trailers.count - 1].value;
    char *end = (char *)value->data + value->length;
    *end = ' ';
    memmove(end + 1, continuation.data, continuation.length);
    *value = str_trim((struct str){value->data, value->length + 1 + continuation.length});
}

/* A nonconforming trailer is dropped, as are those beyond HEADERS_COUNT_LIMIT. Only a response can
 * have them: a request is rejected. */
static void add_trailer(struct http1_parser *parser, struct str line)
{
    while (str_ends_with(line, STR("\n")) || str_ends_with(line, STR("\r")))
        line.length--;
    bool is_valid = parser->kind == PARSER_REQUEST || parser->trailers.count < HEADERS_COUNT_LIMIT;
    for (size_t index = 0; index < line.length; index++)
        is_valid &= !parser_is_control(line.data[index]);
    if (parser->can_unfold_trailer && str_trim(line).data != line.data) {
        if (is_valid)
            unfold_trailer(parser, str_trim(line));
        return;
    }
    struct str value = line, name = str_cut(&value, ':');
    parser->can_unfold_trailer =
        is_valid && value.data && name.length && parser_measure_token(name) == name.length;
    if (parser->can_unfold_trailer)
        headers_add(&parser->trailers, parser->arena, name, str_trim(value));
}

/* `part` is a trailer line, or a fragment of one. One allocation holds all of a message's trailers,
 * since `framing_budget` bounds their size. */
static bool collect_trailer(struct http1_parser *parser, struct str part)
{
    if (parser->message_complete || (!parser->trailer_line && str_equal(part, STR("\r"))))
        return true;
    if (!parser->trailer_line)
        parser->trailer_line = arena_allocate(parser->arena, parser->framing_budget);
    if (!parser->trailer_line)
        return false;
    str_copy_to(parser->trailer_line + parser->trailer_length, part);
    parser->trailer_length += part.length;
    if (!str_ends_with(part, STR("\n")))
        return true;
    add_trailer(parser, (struct str){parser->trailer_line, parser->trailer_length});
    parser->trailer_line += parser->trailer_length;
    parser->trailer_length = 0;
    return !parser->arena->failed;
}

/* The counterpart of parser_read_lenient_line for a request. */
static size_t read_strict_line(struct http1_parser *parser, struct str input)
{
    const char *error = nullptr;
    struct str line = str_prefix(input, parser_scan_line(parser, input, &error));
    if (!(parser->in_trailers ? parser_execute(parser, line) : execute_size_line(parser, line)))
        return 0;
    if (error)
        parser_reject(parser, 400, error);
    return error ? 0 : line.length;
}

/* Returns the number of bytes consumed, or 0 if the message is rejected. */
static size_t read_framing_line(struct http1_parser *parser, struct str input)
{
    bool is_trailer = parser->in_trailers;
    size_t length = parser->kind == PARSER_REQUEST ? read_strict_line(parser, input)
                                                   : parser_read_lenient_line(parser, input);
    if (length == 0 || !is_trailer)
        return length;
    if (!collect_trailer(parser, str_prefix(input, length)))
        parser_reject(parser, 503, "out of memory");
    else if (parser->trailers.count > HEADERS_COUNT_LIMIT)
        parser_reject(parser, 400, "there are more than 4096 trailers");
    else
        return length;
    return 0;
}

/* A line at a time, so that llhttp stops just where a chunk's data or the next message starts. */
static enum http1_parser_result read_framing(struct http1_parser *parser, struct str *input)
{
    while (input->length && parser->remaining == 0 && !parser->message_complete) {
        if (parser->framing_budget == 0)
            return parser_reject(parser, 400, "chunk sizes, extensions or trailers are too long");
        size_t length = read_framing_line(parser, str_prefix(*input, parser->framing_budget));
        if (length == 0)
            return PARSER_ERROR;
        *input = str_skip(*input, length);
        parser->framing_budget -= length;
        if (parser->remaining) {
            size_t budget_increase = FRAMING_PER_CHUNK + MIN(parser->remaining, FRAMING_LIMIT);
            parser->framing_budget = MIN(parser->framing_budget + budget_increase, FRAMING_LIMIT);
            parser->previous = '\0';
        }
    }
    return parser->message_complete ? PARSER_DONE : PARSER_MORE;
}

enum http1_parser_result http1_parser_read_body(struct http1_parser *parser, struct str *input,
                                                bool input_ended, struct str *fragment)
{
    *fragment = STR("");
    enum http1_parser_result result = parser->chunked ? read_framing(parser, input) : PARSER_MORE;
    if (result != PARSER_MORE)
        return result;
    if (input->length) {
        *fragment = str_prefix(*input, MIN(parser->remaining, input->length));
        *input = str_skip(*input, fragment->length);
        parser->remaining -= fragment->length;
    }
    if (parser->chunked && !parser_execute(parser, *fragment))
        return PARSER_ERROR;
    if (!parser->chunked && parser->remaining == 0)
        return PARSER_DONE;
    if (!input_ended || fragment->length)
        return PARSER_MORE;
    if (!parser->chunked && parser->body_length == LENGTH_UNKNOWN)
        return PARSER_DONE;
    return parser_reject(parser, 400, "the body ended early");
}
