/* Parses one HTTP/1.x request or response. llhttp implements the grammar; this module also rejects
 * forms that llhttp accepts and another parser might interpret differently. A nonconforming
 * response with unambiguous framing is normalized instead, and clears `keep_alive`. The result does
 * not depend on how the input is fragmented. */
#pragma once

#include "message/request.h"

#include <llhttp.h>

enum http1_parser_kind {
    PARSER_REQUEST,
    PARSER_RESPONSE,
    PARSER_RESPONSE_TO_HEAD,
};

enum http1_parser_result {
    PARSER_MORE, /* it needs more input */
    PARSER_DONE,
    PARSER_ERROR,
};

enum extension_state {
    EXTENSION_NONE,
    EXTENSION_EXPECTED, /* only whitespace may precede its semicolon */
    EXTENSION_BARE,
    EXTENSION_QUOTED,
    EXTENSION_ESCAPED
};

struct http1_parser {
    /* From the header section. The strings and the headers are in the arena. */
    struct str method, target;
    int status;
    unsigned version;    /* 10 or 11 */
    int64_t body_length; /* LENGTH_UNKNOWN if chunked, or ended by the close */
    bool chunked, keep_alive;
    bool is_lenient; /* the response headers were normalized */

    uint64_t remaining;      /* of the body, or of the current chunk */
    struct headers trailers; /* complete when the body is */

    /* After PARSER_ERROR: the response status, if the message was a request, and the reason. */
    int error_status;
    const char *error;

    /* Private. */
    enum http1_parser_kind kind;
    struct arena *arena;
    struct indexed_headers *headers;
    struct str name;
    size_t scanned, framing_budget;
    char *trailer_line; /* the trailer line in progress, in the arena */
    uint32_t trailer_length, method_length;
    char previous;
    bool line_has_content;
    enum extension_state extension;
    bool headers_complete, last_coding_is_chunked, in_trailers, can_unfold_trailer,
        message_complete;
    llhttp_t llhttp;
};

void http1_parser_init(struct http1_parser *parser, enum http1_parser_kind kind,
                       struct arena *arena, struct indexed_headers *headers);

/* `input` starts at the first byte of the message in every call: nothing is consumed until the
 * header section is complete. */
[[nodiscard]] enum http1_parser_result http1_parser_read_headers(struct http1_parser *parser,
                                                                 struct str *input);

/* Consumes framing and at most one body fragment from `input`. `fragment` points into `input` and
 * may be empty. `input_ended` means that no input will follow. */
[[nodiscard]] enum http1_parser_result http1_parser_read_body(struct http1_parser *parser,
                                                              struct str *input, bool input_ended,
                                                              struct str *fragment);
