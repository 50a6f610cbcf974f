#include "message.h"

#include "grammar.h"

#include <ctype.h>
#include <stdlib.h>

static bool mark_malformed(struct message *message)
{
    message->state = MESSAGE_MALFORMED;
    return false;
}

static bool is_token(struct str text)
{
    for (size_t index = 0; index < text.length; index++)
        if (!isalnum((uint8_t)text.data[index]) &&
            !str_contains(STR("!#$%&'*+-.^_`|~"), text.data[index]))
            return false;
    return text.length > 0;
}

static bool read_line(struct str *input, struct str *line, struct message *message)
{
    struct str rest = *input;
    *line = str_cut(&rest, '\n');
    if (!rest.data)
        return false;
    if (!message->is_lenient && !str_ends_with(*line, STR("\r")))
        return mark_malformed(message);
    line->length -= !message->is_lenient;
    while (message->is_lenient && str_ends_with(*line, STR("\r")))
        line->length--;
    *input = rest;
    return !str_contains(*line, '\r') || mark_malformed(message);
}

static struct str replace_control_characters(struct str text)
{
    char *copy = (char *)arena_copy(&fuzz_arena, text).data;
    for (size_t index = 0; index < text.length; index++)
        if (iscntrl((uint8_t)copy[index]) && copy[index] != '\t')
            copy[index] = ' ';
    return str_trim((struct str){copy, text.length});
}

static bool read_lenient_headers(struct str *input, struct headers *headers,
                                 struct message *message)
{
    for (struct str line, fold; read_line(input, &line, message);) {
        if (line.length == 0)
            return true;
        while (input->length && isblank((uint8_t)input->data[0])) {
            if (!read_line(input, &fold, message))
                return false;
            struct str parts[] = {str_trim(line), STR(" "), str_trim(fold)};
            line = arena_join(&fuzz_arena, parts, COUNT_OF(parts));
        }
        struct str name = str_trim(str_cut(&line, ':'));
        if (line.data && is_token(name))
            headers_add(headers, &fuzz_arena, name, replace_control_characters(line));
    }
    return false;
}

static bool read_headers(struct str *input, struct headers *headers, struct message *message)
{
    if (message->is_lenient)
        return read_lenient_headers(input, headers, message);
    for (struct str line; read_line(input, &line, message);) {
        if (line.length == 0)
            return true;
        struct str name = str_cut(&line, ':');
        if (!line.data || !is_token(name) || str_contains(line, '\0'))
            return mark_malformed(message);
        headers_add(headers, &fuzz_arena, name, str_trim(line));
    }
    return false;
}

static bool parse_chunk_size(struct str line, uint64_t *size)
{
    struct str digits = str_trim(str_cut(&line, ';'));
    *size = 0;
    for (size_t index = 0; index < digits.length; index++) {
        char digit = str_lower(digits.data[index]);
        if (!isxdigit((uint8_t)digit) || *size >> 60)
            return false;
        *size = *size << 4 | (digit <= '9' ? digit - '0' : digit - 'a' + 10);
    }
    return digits.length > 0;
}

static bool read_chunks(struct str *input, struct buffer *body, struct message *message)
{
    for (struct str line; read_line(input, &line, message);) {
        uint64_t size;
        if (!parse_chunk_size(line, &size))
            return mark_malformed(message);
        if (size == 0)
            return read_headers(input, &message->trailers, message);
        buffer_append(body, str_prefix(*input, size));
        *input = str_skip(*input, MIN(size, input->length));
        if (!read_line(input, &line, message))
            return false;
        if (line.length)
            return mark_malformed(message);
    }
    return false;
}

static bool read_fixed_length_body(struct str *input, uint64_t size, struct message *message)
{
    message->body = str_prefix(*input, size);
    *input = str_skip(*input, message->body.length);
    return message->body.length == size;
}

/* Reduces both lists to the one value that frames the body, if there is such a value. */
static void reduce_framing(struct str *coding, struct str *length)
{
    struct str codings = *coding, lengths = *length;
    *coding = (struct str){};
    for (struct str item; str_list_next(&codings, &item);)
        if (coding->data || !str_equal_nocase(item, STR("identity")))
            *coding = coding->data ? STR("several") : item;
    *length = coding->data || !lengths.data ? (struct str){} : str_trim(str_cut(&lengths, ','));
    for (uint64_t first, second; length->data && lengths.data;)
        if (!str_parse_number(str_trim(str_cut(&lengths, ',')), &second) ||
            !str_parse_number(*length, &first) || first != second)
            *length = STR("several");
}

/* RFC 9112, section 6.3. Without Transfer-Encoding and Content-Length, the body has `size` bytes.
 */
static bool read_body(struct str *input, uint64_t size, struct message *message)
{
    struct str coding =
        headers_join(&message->headers, &fuzz_arena, STR("Transfer-Encoding"), STR(","));
    struct str length =
        headers_join(&message->headers, &fuzz_arena, STR("Content-Length"), STR(","));
    if (message->is_lenient)
        reduce_framing(&coding, &length);
    if (coding.data ? length.data || !str_equal_nocase(coding, STR("chunked"))
                    : length.data && !str_parse_number(length, &size))
        return mark_malformed(message);
    message->has_headers = true;
    if (!coding.data)
        return read_fixed_length_body(input, size, message);
    struct buffer body = {};
    bool is_complete = read_chunks(input, &body, message);
    message->body = fuzz_move_to_arena(&body);
    return is_complete;
}

static bool is_version(struct str text)
{
    return str_equal(text, STR("HTTP/1.1")) || str_equal(text, STR("HTTP/1.0"));
}

static bool read_request_line(struct str *input, struct message *message)
{
    struct str line;
    while (str_starts_with(*input, STR("\r\n")))
        *input = str_skip(*input, 2);
    /* The method alone determines whether the response has a body, even if the rest is malformed.
     */
    message->method = str_starts_with(*input, STR("HEAD ")) ? STR("HEAD") : STR("");
    if (!read_line(input, &line, message))
        return false;
    if (!str_contains(line, ' '))
        return mark_malformed(message);
    message->method = str_cut(&line, ' ');
    message->target = str_cut(&line, ' ');
    for (size_t index = 0; index < message->target.length; index++)
        if ((uint8_t)message->target.data[index] < ' ')
            return mark_malformed(message);
    return (is_token(message->method) && message->target.length && is_version(line)) ||
           mark_malformed(message);
}

struct message message_read_request(struct str *input)
{
    struct message message = {};
    if (read_request_line(input, &message) && read_headers(input, &message.headers, &message) &&
        read_body(input, 0, &message))
        message.state = MESSAGE_COMPLETE;
    return message;
}

static bool read_status_and_headers(struct str *input, struct message *message)
{
    struct str line;
    uint64_t status;
    *message = (struct message){.is_lenient = message->is_lenient};
    while (message->is_lenient && input->length && str_contains(STR("\r\n"), input->data[0]))
        *input = str_skip(*input, 1);
    if (!read_line(input, &line, message))
        return false;
    struct match match;
    if (message->is_lenient &&
        grammar_matches("HTTP/1\\.[0-9][ \t]+([0-9]{3})([ \t.].*)?", line, &match))
        line = arena_printf(&fuzz_arena, "HTTP/1.1 %.*s", STR_PRINTED(match.groups[1]));
    struct str version = str_cut(&line, ' '), digits = str_cut(&line, ' ');
    if (!is_version(version) || digits.length != 3 || !str_parse_number(digits, &status))
        return mark_malformed(message);
    message->status = (int)status;
    return read_headers(input, &message->headers, message);
}

static struct message read_response(struct str *input, struct str method, bool is_lenient)
{
    struct message message = {.is_lenient = is_lenient};
    do {
        if (!read_status_and_headers(input, &message))
            return message;
    } while (message.status < 200 && message.status != 101);
    bool is_bodiless =
        str_equal(method, STR("HEAD")) || message.status == 204 || message.status == 304;
    message.has_headers = is_bodiless || message.status == 101;
    if (message.has_headers
            ? read_fixed_length_body(input, message.status == 101 ? input->length : 0, &message)
            : read_body(input, input->length, &message))
        message.state = MESSAGE_COMPLETE;
    return message;
}

struct message message_read_response(struct str *input, struct str method)
{
    return read_response(input, method, false);
}

struct message message_read_backend_response(struct str *input, struct str method)
{
    return read_response(input, method, true);
}

static struct str format_stable_headers(const struct message *message)
{
    struct buffer text = {};
    for (size_t index = 0; index < message->headers.count; index++) {
        struct header header = message->headers.items[index];
        if (!str_list_has(STR("Date, ETag, Last-Modified"), header.name))
            buffer_printf(&text, "%.*s: %.*s\n", STR_PRINTED(header.name),
                          STR_PRINTED(header.value));
    }
    return fuzz_move_to_arena(&text);
}

bool message_is_same_response(const struct message *first, const struct message *second)
{
    if (first->status != second->status || first->state != second->state)
        return false;
    /* The boundary is random. */
    if (str_starts_with(headers_find(&first->headers, STR("Content-Type")), STR("multipart/byter")))
        return first->body.length == second->body.length;
    return str_equal(format_stable_headers(first), format_stable_headers(second)) &&
           str_equal(first->body, second->body);
}

struct str message_percent_decode(struct str text)
{
    char *start = arena_allocate(&fuzz_arena, text.length), *end = start;
    while (end = str_copy_to(end, str_cut(&text, '%')), text.data) {
        if (text.length < 2 || !isxdigit((uint8_t)text.data[0]) ||
            !isxdigit((uint8_t)text.data[1])) {
            *end++ = '%';
            continue;
        }
        *end++ = (char)strtol((char[]){text.data[0], text.data[1], '\0'}, nullptr, 16);
        text = str_skip(text, 2);
    }
    return (struct str){start, end - start};
}

struct str message_resolve_path(struct str target)
{
    struct str path = str_cut(&target, '?');
    if (!str_starts_with(path, STR("/")))
        for (int slash = 0; slash < 3; slash++)
            str_cut(&path, '/');
    struct str rest = message_percent_decode(path), segment = {};
    char *start = arena_allocate(&fuzz_arena, rest.length + 2), *end = start;
    while (rest.data) {
        segment = str_cut(&rest, '/');
        if (str_equal(segment, STR("..")))
            end = memrchr(start, '/', end - start);
        if (!end)
            return (struct str){};
        if (!str_starts_with(STR(".."), segment))
            end = str_copy_to(str_copy_to(end, STR("/")), segment);
    }
    if (str_starts_with(STR(".."), segment))
        *end++ = '/';
    return (struct str){start, end - start};
}
