/* Rewrites the nonconforming responses that other proxies accept into the strict form, which llhttp
 * then parses. Never applied to a request. Leniency is safe here because the client gets framing
 * that reactord writes, and the backend connection is not reused. */
#include "message/http1_parser_internal.h"

#include <ctype.h>

/* The combined Content-Length and Transfer-Encoding headers of a response. */
struct framing {
    uint64_t content_length;
    bool has_length, has_invalid_length, is_chunked;
};

static bool is_whitespace(char byte)
{
    return byte == ' ' || byte == '\t';
}

static struct str skip_empty_lines(struct str text)
{
    while (text.length && (text.data[0] == '\r' || text.data[0] == '\n'))
        text = str_skip(text, 1);
    return text;
}

static struct str cut_line(struct str *rest)
{
    struct str line = str_cut(rest, '\n');
    while (str_ends_with(line, STR("\r")))
        line.length--;
    return line;
}

/* Joins each obs-fold to its header line with one space (RFC 9112, section 5.2). The result is in
 * `line_buffer`. */
static struct str cut_unfolded_line(struct str *rest, struct buffer *line_buffer)
{
    line_buffer->length = 0;
    buffer_append(line_buffer, cut_line(rest));
    while (rest->length && is_whitespace(rest->data[0])) {
        while (line_buffer->length && is_whitespace(line_buffer->data[line_buffer->length - 1]))
            line_buffer->length--;
        buffer_append(line_buffer, STR(" "));
        buffer_append(line_buffer, str_trim(cut_line(rest)));
    }
    return buffer_get_view(line_buffer);
}

/* The reason phrase and an IIS substatus ("403.1") are dropped; neither is ever forwarded. */
static const char *append_status_line(struct buffer *output, struct str line)
{
    struct str version = str_prefix(line, STR("HTTP/1.1").length);
    struct str rest = str_skip(line, version.length), status = str_prefix(str_trim(rest), 4);
    if (!str_starts_with(version, STR("HTTP/1.")) || status.length < 3 ||
        !isdigit((unsigned char)version.data[version.length - 1]) || !is_whitespace(rest.data[0]) ||
        (status.length == 4 && !str_contains(STR(" \t."), status.data[3])) ||
        str_contains(line, '\r'))
        return "the status line is malformed";
    buffer_append(output, str_ends_with(version, STR("0")) ? STR("HTTP/1.0 ") : STR("HTTP/1.1 "));
    buffer_append(output, str_prefix(status, 3));
    buffer_append(output, STR(" \r\n"));
    return nullptr;
}

/* RFC 9110, section 8.6: a repeated value is valid if every copy is the same number. */
static void merge_content_length(struct framing *framing, struct str values)
{
    do {
        uint64_t length = 0;
        framing->has_invalid_length |=
            !str_parse_number(str_trim(str_cut(&values, ',')), &length) ||
            (framing->has_length && length != framing->content_length);
        framing->has_length = true;
        framing->content_length = length;
    } while (values.data);
}

static const char *merge_transfer_encoding(struct framing *framing, struct str codings)
{
    for (struct str coding; str_list_next(&codings, &coding);) {
        if (!framing->is_chunked && str_equal_nocase(coding, STR("identity")))
            continue;
        if (framing->is_chunked || !str_equal_nocase(coding, STR("chunked")))
            return "Transfer-Encoding is not a single chunked";
        framing->is_chunked = true;
    }
    return nullptr;
}

/* A line with an invalid name is dropped, unless it could be a framing header or binary data. */
static const char *check_dropped_line(struct str name)
{
    for (size_t index = 0; index < name.length; index++)
        if (parser_is_control(name.data[index]))
            return "a header name contains a control character";
    name = str_prefix(name, parser_measure_token(name));
    return str_list_has(STR("Content-Length, Transfer-Encoding"), name)
               ? "a Content-Length or Transfer-Encoding line is malformed"
               : nullptr;
}

/* Removes whitespace before the colon (RFC 9112, section 5.1), and replaces control characters in
 * the value with spaces (RFC 9110, section 5.5). Framing headers go to `framing`, not `output`. */
static const char *append_header(struct buffer *output, struct framing *framing, struct str line)
{
    if (str_contains(line, '\r'))
        return "a CR has no LF after it";
    if (line.length && is_whitespace(line.data[0]))
        return "the first header line starts with whitespace";
    struct str value = line, name = str_trim(str_cut(&value, ':'));
    if (!value.data || name.length == 0 || parser_measure_token(name) < name.length)
        return check_dropped_line(name);
    if (str_equal_nocase(name, STR("Transfer-Encoding")))
        return merge_transfer_encoding(framing, value);
    if (str_equal_nocase(name, STR("Content-Length"))) {
        merge_content_length(framing, value);
        return nullptr;
    }
    buffer_append(output, name);
    buffer_append(output, STR(":"));
    for (size_t index = 0; index < value.length; index++)
        buffer_append(output, parser_is_control(value.data[index])
                                  ? STR(" ")
                                  : str_prefix(str_skip(value, index), 1));
    buffer_append(output, STR("\r\n"));
    return nullptr;
}

/* RFC 9112, section 6.3: Transfer-Encoding overrides Content-Length. HTTP/1.0 defines only the
 * latter, so there the pair is ambiguous. */
static const char *append_framing(struct buffer *output, const struct framing *framing)
{
    if (framing->is_chunked && str_starts_with(buffer_get_view(output), STR("HTTP/1.0"))) {
        if (framing->has_length)
            return "an HTTP/1.0 response has both Transfer-Encoding and Content-Length";
        str_copy_to(output->data, STR("HTTP/1.1"));
    }
    if (framing->is_chunked)
        buffer_append(output, STR("Transfer-Encoding: chunked\r\n"));
    else if (framing->has_invalid_length)
        return "Content-Length is not a number, or has different values";
    else if (framing->has_length)
        buffer_printf(output, "Content-Length: %ju\r\n", (uintmax_t)framing->content_length);
    buffer_append(output, STR("\r\n"));
    return nullptr;
}

/* `section` ends with its empty line. */
static enum http1_parser_result normalize_section(struct http1_parser *parser, struct str section,
                                                  struct buffer *output)
{
    struct buffer line_buffer = {};
    struct framing framing = {};
    const char *error = append_status_line(output, cut_line(&section));
    while (!error && section.length)
        error = append_header(output, &framing, cut_unfolded_line(&section, &line_buffer));
    if (!error)
        error = append_framing(output, &framing);
    parser->arena->failed |= output->failed || line_buffer.failed;
    buffer_free(&line_buffer);
    if (parser->arena->failed)
        return parser_reject(parser, 503, "out of memory");
    return error ? parser_reject(parser, 400, error) : PARSER_DONE;
}

/* Advances `scanned` past complete lines. True once it is past the empty line that ends the
 * headers, which starts at offset `start`. */
static bool scan_headers(struct http1_parser *parser, struct str input, size_t start)
{
    parser->scanned = MAX(parser->scanned, start);
    for (struct str rest = str_skip(input, parser->scanned); rest.length;) {
        struct str line = cut_line(&rest);
        if (!rest.data)
            break;
        parser->scanned = input.length - rest.length;
        if (line.length == 0)
            return true;
    }
    return false;
}

enum http1_parser_result parser_normalize_headers(struct http1_parser *parser, struct str *input,
                                                  struct buffer *output)
{
    struct str window = str_prefix(*input, HEADERS_SIZE_LIMIT), section = skip_empty_lines(window);
    if (!str_starts_with(section, str_prefix(STR("HTTP/1."), section.length)))
        return parser_reject(parser, 400, "the status line does not start with HTTP/1.");
    size_t start = window.length - section.length;
    if (scan_headers(parser, window, start)) {
        *input = str_skip(*input, parser->scanned);
        return normalize_section(parser, str_prefix(section, parser->scanned - start), output);
    }
    return window.length < HEADERS_SIZE_LIMIT
               ? PARSER_MORE
               : parser_reject(parser, 431, "the header section is larger than 64 KiB");
}

/* Consumes one byte that llhttp does not see: padding, a chunk extension or a trailer. False if it
 * is invalid at this position. */
static bool skip_framing_byte(struct http1_parser *parser, char byte)
{
    if (byte == '\r') {
        parser->keep_alive &= parser->previous != '\r';
        return true;
    }
    if (parser->previous == '\r')
        return false;
    if (parser->extension == EXTENSION_BARE) {
        parser->keep_alive &= !parser_is_control(byte);
        return true;
    }
    if (parser->in_trailers) { /* in the name; the value is skipped as an extension is */
        bool ends_name = byte == ':' && parser->line_has_content;
        parser->keep_alive &= ends_name || parser_measure_token((struct str){&byte, 1});
        parser->extension = ends_name ? EXTENSION_BARE : EXTENSION_EXPECTED;
        parser->line_has_content = true;
        return true;
    }
    parser->extension = byte == ';' ? EXTENSION_BARE : EXTENSION_EXPECTED;
    return parser->line_has_content && (byte == ';' || is_whitespace(byte));
}

static bool finish_framing_line(struct http1_parser *parser)
{
    bool is_trailer = parser->in_trailers && parser->line_has_content;
    parser->keep_alive &= parser->previous == '\r' && parser->extension != EXTENSION_EXPECTED;
    parser->previous = '\n';
    parser->extension = EXTENSION_NONE;
    parser->line_has_content = false;
    return is_trailer || parser_execute(parser, STR("\r\n"));
}

size_t parser_read_lenient_line(struct http1_parser *parser, struct str input)
{
    size_t length = 0;
    if (!parser->in_trailers && parser->extension == EXTENSION_NONE && parser->previous != '\r')
        while (length < input.length && isxdigit((unsigned char)input.data[length]))
            length++;
    if (length && !parser_execute(parser, str_prefix(input, length)))
        return 0;
    parser->line_has_content |= length > 0;
    for (; length < input.length; parser->previous = input.data[length++]) {
        if (input.data[length] == '\n')
            return finish_framing_line(parser) ? length + 1 : 0;
        if (!skip_framing_byte(parser, input.data[length])) {
            parser_reject(parser, 400, "a chunk size or line terminator is malformed");
            return 0;
        }
    }
    return length;
}
