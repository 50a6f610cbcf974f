#include "message/http1_parser_internal.h"

#include <ctype.h>

static struct http1_parser *get_parser(llhttp_t *llhttp)
{
    return CONTAINER_OF(llhttp, struct http1_parser, llhttp);
}

static int on_url(llhttp_t *llhttp, const char *data, size_t length)
{
    struct str *target = &get_parser(llhttp)->target;
    *target = (struct str){target->data ? target->data : data, target->length + length};
    return 0;
}

/* The header section is parsed in one call, so a header is never fragmented. */
static int on_header_field(llhttp_t *llhttp, const char *data, size_t length)
{
    get_parser(llhttp)->name = (struct str){data, length};
    return 0;
}

static int on_header_value(llhttp_t *llhttp, const char *data, size_t length)
{
    struct http1_parser *parser = get_parser(llhttp);
    if (!parser->headers_complete && parser->headers->all.count <= HEADERS_COUNT_LIMIT)
        headers_add_indexed(parser->headers, parser->arena, parser->name,
                            str_trim((struct str){data, length}));
    return 0;
}

static int on_headers_complete(llhttp_t *llhttp)
{
    struct http1_parser *parser = get_parser(llhttp);
    parser->headers_complete = true;
    parser->remaining = llhttp->content_length;
    parser->version = 10 * llhttp->http_major + llhttp->http_minor;
    parser->status = llhttp->status_code;
    /* llhttp 9 completes a 204 or a 304 after its headers, and clears the flags. */
    parser->last_coding_is_chunked = llhttp->flags & F_CHUNKED;
    return 0;
}

static int on_chunk_header(llhttp_t *llhttp)
{
    struct http1_parser *parser = get_parser(llhttp);
    parser->remaining = llhttp->content_length;
    parser->in_trailers = parser->remaining == 0;
    return 0;
}

static int on_message_complete(llhttp_t *llhttp)
{
    struct http1_parser *parser = get_parser(llhttp);
    parser->message_complete = true;
    if (!parser->chunked || !(llhttp->flags & F_CONTENT_LENGTH))
        return 0;
    parser->error = "a trailer has Content-Length";
    return -1;
}

static const llhttp_settings_t collecting_settings = {
    .on_url = on_url,
    .on_header_field = on_header_field,
    .on_header_value = on_header_value,
    .on_headers_complete = on_headers_complete,
    .on_chunk_header = on_chunk_header,
    .on_message_complete = on_message_complete,
};

static void restart_llhttp(struct http1_parser *parser, const llhttp_settings_t *settings)
{
    llhttp_init(&parser->llhttp, parser->kind == PARSER_REQUEST ? HTTP_REQUEST : HTTP_RESPONSE,
                settings);
}

void parser_begin(struct http1_parser *parser)
{
    restart_llhttp(parser, &collecting_settings);
}

void parser_begin_check(struct http1_parser *parser)
{
    static const llhttp_settings_t no_callbacks = {};
    restart_llhttp(parser, &no_callbacks);
}

void http1_parser_init(struct http1_parser *parser, enum http1_parser_kind kind,
                       struct arena *arena, struct indexed_headers *headers)
{
    memset(parser, 0, offsetof(struct http1_parser, llhttp));
    parser->kind = kind;
    parser->arena = arena;
    parser->headers = headers;
    parser->framing_budget = FRAMING_LIMIT;
}

enum http1_parser_result parser_reject(struct http1_parser *parser, int status, const char *reason)
{
    parser->error_status = status;
    parser->error = reason;
    return PARSER_ERROR;
}

bool parser_execute(struct http1_parser *parser, struct str bytes)
{
    llhttp_errno_t error = llhttp_execute(&parser->llhttp, bytes.data, bytes.length);
    /* It pauses only after the message, and each message has a new parser. */
    if (error == HPE_OK || error == HPE_PAUSED_UPGRADE)
        return true;
    const char *reason = llhttp_get_error_reason(&parser->llhttp);
    /* Only the reason text distinguishes an unknown version from a malformed one. */
    int status = strcmp(reason, "Invalid HTTP version") == 0 ? 505 : 400;
    parser_reject(parser, status, parser->error ? parser->error : reason);
    return false;
}

size_t parser_measure_token(struct str text)
{
    size_t length = 0;
    while (length < text.length && (isalnum((unsigned char)text.data[length]) ||
                                    str_contains(STR("!#$%&'*+-.^_`|~"), text.data[length])))
        length++;
    return length;
}
