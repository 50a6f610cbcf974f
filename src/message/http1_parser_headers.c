/* Parses the start line and the headers, and determines the framing of the body. */
#include "message/http1_parser_internal.h"

#include <ctype.h>

/* llhttp knows only a fixed list of methods, so it parses GET in place of any other token, once
 * that token is complete. CONNECT is passed as it is, because its target has a different grammar.
 * Advances `start` past the method. */
static bool execute_method(struct http1_parser *parser, struct str section, size_t *start)
{
    *start += parser_measure_token(str_skip(section, *start));
    parser->method_length = *start;
    struct str method = str_prefix(section, *start);
    if (method.length == 0 || method.length == section.length)
        return true;
    return parser_execute(parser, str_equal(method, STR("CONNECT")) ? method : STR("GET"));
}

/* Returns the offset of the first non-ASCII byte at or after `start`. If there is none, the result
 * is at least `text.length`. */
static size_t skip_ascii(struct str text, size_t start)
{
    for (uint64_t word; start + sizeof word <= text.length; start += sizeof word) {
        memcpy(&word, text.data + start, sizeof word);
        if (word & 0x8080808080808080)
            break;
    }
    while (start < text.length && isascii(text.data[start]))
        start++;
    return start;
}

/* Parses `section` from offset `start`. curl sends UTF-8 in a query unescaped, which llhttp
 * rejects, so each such byte is replaced by a placeholder that is valid only in a path or query. */
static bool execute_headers(struct http1_parser *parser, struct str section, size_t start)
{
    bool is_in_method =
        start == 0 ? !str_starts_with(section, STR("GET ")) : start <= parser->method_length;
    if (parser->kind == PARSER_REQUEST && is_in_method && !execute_method(parser, section, &start))
        return false;
    struct str rest = section;
    struct str line = parser->kind == PARSER_REQUEST ? str_cut(&rest, '\n') : STR("");
    for (size_t index; (index = skip_ascii(line, start)) < line.length;) {
        if (!parser_execute(parser, str_skip(str_prefix(section, index), start)) ||
            !parser_execute(parser, STR("|")))
            return false;
        start = index + 1;
    }
    return parser_execute(parser, str_skip(section, start));
}

static bool scan_headers(struct http1_parser *parser, struct str input, const char **error)
{
    while (parser->scanned < input.length && !*error) {
        parser->scanned += parser_scan_line(parser, str_skip(input, parser->scanned), error);
        if (str_ends_with(str_prefix(input, parser->scanned), STR("\r\n\r\n")))
            return true;
    }
    return false;
}

/* llhttp accepts RTSP, ICE, extra spaces and a missing version. */
static enum http1_parser_result check_request_line(struct http1_parser *parser, struct str section)
{
    parser->method = str_prefix(section, parser->target.data - section.data - 1);
    struct str after = str_skip(section, parser->method.length + 1 + parser->target.length);
    if (str_ends_with(parser->method, STR(" ")) || !str_starts_with(after, STR(" HTTP/")))
        return parser_reject(parser, 400, "the request line is malformed");
    if (parser->llhttp.method == HTTP_CONNECT)
        return parser_reject(parser, 501, "CONNECT is not supported");
    return PARSER_DONE;
}

/* llhttp accepts RTSP here too, and a status that does not have three digits. */
static bool is_status_line(struct str section)
{
    return str_starts_with(section, STR("HTTP/")) &&
           strspn(section.data + STR("HTTP/1.1 ").length, "0123456789") == 3;
}

static bool may_have_body(const struct http1_parser *parser)
{
    if (parser->kind != PARSER_RESPONSE)
        return parser->kind == PARSER_REQUEST;
    return parser->status >= 200 && parser->status != 204 && parser->status != 304;
}

/* RFC 9112, section 6.3. llhttp has rejected an invalid or repeated Content-Length. It parses the
 * chunks, so it must agree that the body is chunked. */
static enum http1_parser_result determine_framing(struct http1_parser *parser)
{
    struct str coding = headers_get(parser->headers, HEADER_TRANSFER_ENCODING);
    bool has_length = parser->headers->present & HEADER_BIT(HEADER_CONTENT_LENGTH);
    if (coding.data && (parser->version == 10 || has_length))
        return parser_reject(
            parser, 400, "Transfer-Encoding cannot be combined with HTTP/1.0 or Content-Length");
    if (coding.data && !parser->last_coding_is_chunked)
        return parser_reject(parser, 400, "the last transfer coding is not chunked");
    if (coding.data && !str_equal_nocase(coding, STR("chunked")))
        return parser_reject(parser, 501, "the only transfer coding supported is a single chunked");
    if (parser->remaining > INT64_MAX)
        return parser_reject(parser, 400, "Content-Length is too large");
    if (!may_have_body(parser))
        parser->remaining = 0;
    else if (coding.data)
        parser->chunked = true;
    else if (!has_length && parser->kind == PARSER_RESPONSE)
        parser->remaining = UINT64_MAX;
    bool until_close = parser->remaining == UINT64_MAX;
    parser->body_length =
        parser->chunked || until_close ? LENGTH_UNKNOWN : (int64_t)parser->remaining;
    struct str options = headers_get(parser->headers, HEADER_CONNECTION);
    parser->keep_alive = !until_close && !str_list_has(options, STR("close")) &&
                         (parser->version == 11 || str_list_has(options, STR("keep-alive")));
    return PARSER_DONE;
}

/* Trailing whitespace is not part of a value (RFC 9112, section 5.1), but llhttp 8.1 treats a
 * trailing tab as part of a length or a coding. `section` is complete, and is a private copy. */
static void blank_trailing_tabs(struct str section)
{
    str_cut(&section, '\n');
    for (char *tab; (tab = memchr(section.data, '\t', section.length));) {
        size_t count = 1;
        while (tab[count] == ' ' || tab[count] == '\t')
            count++;
        if (tab[count] == '\r')
            memset(tab, ' ', count);
        section = str_skip(section, tab + count - section.data);
    }
}

/* `bytes` is a complete header section whose lines all end in CRLF. */
static enum http1_parser_result parse_section(struct http1_parser *parser, struct str bytes)
{
    struct str section = arena_copy(parser->arena, bytes);
    if (section.data && str_contains(section, '\t'))
        blank_trailing_tabs(section);
    parser_begin(parser);
    if (section.data && !execute_headers(parser, section, 0))
        return PARSER_ERROR;
    headers_join_repeated(parser->headers, parser->arena);
    if (!section.data || parser->arena->failed)
        return parser_reject(parser, 503, "out of memory");
    if (!parser->headers_complete)
        return parser_reject(parser, 400, "the start line is malformed");
    if (parser->kind == PARSER_REQUEST && check_request_line(parser, section) == PARSER_ERROR)
        return PARSER_ERROR;
    if (parser->kind != PARSER_REQUEST && !is_status_line(section))
        return parser_reject(parser, 400, "the start line is malformed");
    if (parser->version != 10 && parser->version != 11)
        return parser_reject(parser, 505, "this connection supports only HTTP/1.0 and HTTP/1.1");
    if (parser->headers->all.count > HEADERS_COUNT_LIMIT)
        return parser_reject(parser, 431, "there are more than 4096 headers");
    return determine_framing(parser);
}

/* A fragmented header section is validated incrementally, so that invalid input is rejected at
 * once, and is parsed when complete. Validation stops at a tab, which may be trailing whitespace.
 */
static bool check_partial_headers(struct http1_parser *parser, struct str input, size_t checked)
{
    if (checked == 0)
        parser_begin_check(parser);
    struct str rest = str_prefix(input, parser->scanned), start = str_cut(&rest, '\t');
    return checked > start.length || execute_headers(parser, start, checked);
}

static enum http1_parser_result read_strict_headers(struct http1_parser *parser, struct str *input)
{
    size_t checked = parser->scanned;
    const char *error = nullptr;
    if (scan_headers(parser, str_prefix(*input, HEADERS_SIZE_LIMIT), &error)) {
        struct str section = str_prefix(*input, parser->scanned);
        *input = str_skip(*input, section.length);
        return parse_section(parser, section);
    }
    if (!check_partial_headers(parser, *input, checked))
        return PARSER_ERROR;
    if (error)
        return parser_reject(parser, 400, error);
    if (parser->scanned < HEADERS_SIZE_LIMIT)
        return PARSER_MORE;
    if (!str_contains(str_prefix(*input, HEADERS_SIZE_LIMIT), '\n'))
        return parser_reject(parser, 414, "the request line is longer than 64 KiB");
    return parser_reject(parser, 431, "the header section is larger than 64 KiB");
}

/* Without a version it is HTTP/0.9, whose client sends no blank line and waits. */
static bool lacks_version(struct str section)
{
    struct str line = str_cut(&section, '\n');
    return section.data &&
           memchr(line.data, ' ', line.length) == memrchr(line.data, ' ', line.length);
}

/* Strict parsing comes first, so that a conforming response has no overhead from leniency. */
static enum http1_parser_result read_response_headers(struct http1_parser *parser,
                                                      struct str *input)
{
    if (!parser->is_lenient) {
        struct str original = *input;
        enum http1_parser_result result = read_strict_headers(parser, input);
        if (result != PARSER_ERROR)
            return result;
        *input = original;
        *parser->headers = (struct indexed_headers){};
        http1_parser_init(parser, parser->kind, parser->arena, parser->headers);
        parser->is_lenient = true;
    }
    struct buffer normalized = {};
    enum http1_parser_result result = parser_normalize_headers(parser, input, &normalized);
    if (result == PARSER_DONE)
        result = parse_section(parser, buffer_get_view(&normalized));
    parser->keep_alive = false;
    buffer_free(&normalized);
    return result;
}

/* A request line without a version is validated alone, regardless of the bytes after it. */
enum http1_parser_result http1_parser_read_headers(struct http1_parser *parser, struct str *input)
{
    if (parser->kind != PARSER_REQUEST)
        return read_response_headers(parser, input);
    struct str section = *input;
    enum http1_parser_result result = read_strict_headers(parser, input);
    if (result == PARSER_DONE || !lacks_version(str_prefix(section, parser->scanned)))
        return result;
    parser->error = nullptr;
    parser_begin_check(parser);
    if (!execute_headers(parser, str_cut(&section, '\n'), 0))
        return PARSER_ERROR;
    return parser_reject(parser, 400, "the request line is malformed");
}
