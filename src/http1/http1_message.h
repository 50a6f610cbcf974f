/* The request in progress on a connection, shared by the files of this directory. */
#pragma once

#include "http/protocol.h"
#include "message/http1_parser.h"
#include "net/connection.h"

#include <assert.h>

enum http1_state : uint8_t {
    HTTP1_NEW,
    HTTP1_PARTIAL_HEADERS, /* header_timeout is armed */
    HTTP1_AWAITING_RESPONSE,
    HTTP1_WRITING_BODY,
    HTTP1_WRITING_CHUNK, /* between a chunk's size line and its CRLF */
    HTTP1_RESPONSE_WRITTEN,
};

/* Private to http1_probe.c. */
enum http1_probe_state : uint8_t {
    HTTP1_PROBE_NONE,
    HTTP1_PROBE_SCHEDULED,
    HTTP1_PROBE_IN_STATUS_LINE, /* the first byte of the next status line has been sent */
    HTTP1_PROBE_IN_CHUNK_SIZE,  /* likewise for the next chunk size */
    HTTP1_PROBE_DONE,
};

/* The connection's `owner`, and the exchange's protocol data. */
struct http1_message {
    struct exchange *exchange;
    struct connection *connection;
    enum http1_state state;
    bool is_chunked, keep_alive; /* the response's framing */
    enum http1_probe_state probe;
    struct http1_parser parser;
};

static inline void http1_message_set_state(struct http1_message *message, enum http1_state next)
{
    static constexpr uint8_t predecessors[] = {
        [HTTP1_PARTIAL_HEADERS] = 1 << HTTP1_NEW,
        [HTTP1_AWAITING_RESPONSE] = 1 << HTTP1_NEW | 1 << HTTP1_PARTIAL_HEADERS,
        [HTTP1_WRITING_BODY] = 1 << HTTP1_AWAITING_RESPONSE | 1 << HTTP1_WRITING_CHUNK,
        [HTTP1_WRITING_CHUNK] = 1 << HTTP1_WRITING_BODY,
        [HTTP1_RESPONSE_WRITTEN] = 1 << HTTP1_WRITING_BODY,
    };
    assert(predecessors[next] & 1 << message->state);
    message->state = next;
}

/* Writes as much of the pending response as the connection accepts. */
void http1_write(struct http1_message *message);
