/* A reference HTTP/1.1 parser, written from RFC 9112 and sharing no parsing code with the daemon,
 * to check what the daemon accepts and sends. All results are in `fuzz_arena`. */
#pragma once

#include "fuzz.h"

enum message_state {
    MESSAGE_INCOMPLETE, /* well formed so far */
    MESSAGE_COMPLETE,
    MESSAGE_MALFORMED,
};

struct message {
    enum message_state state;
    bool has_headers;
    bool is_lenient;           /* read by message_read_backend_response */
    struct str method, target; /* of a request */
    int status;                /* of a response */
    struct headers headers, trailers;
    struct str body;
};

/* Each message_read function consumes one message from `input`. */
struct message message_read_request(struct str *input);

/* Skips interim responses. After a 101, the rest is the body. The end of `input` is EOF. */
struct message message_read_response(struct str *input, struct str method);

/* The same, with the leniency that the RFCs allow a proxy, or that other proxies have. It accepts
 * more than the daemon does, but never two different framings. */
struct message message_read_backend_response(struct str *input, struct str method);

/* Ignores the Date, ETag and Last-Modified headers. */
bool message_is_same_response(const struct message *first, const struct message *second);

/* A % without two hex digits after it is copied unchanged. */
struct str message_percent_decode(struct str text);

/* Returns the decoded path of `target` without dot segments, or null if it leaves the root. */
struct str message_resolve_path(struct str target);
