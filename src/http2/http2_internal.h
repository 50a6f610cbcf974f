/* Shared by the session (http2.c), streams (http2_stream.c), request headers (http2_headers.c),
 * request bodies (http2_body.c) and responses (http2_write.c). nghttp2 is called only during the
 * connection's dispatch or from a deadline. */
#pragma once

#include "http/protocol.h"
#include "net/connection.h"

#include <assert.h>
#include <nghttp2/nghttp2.h>

static constexpr size_t HTTP2_STREAM_LIMIT = 128;
/* Frames queued for a client that sends requests and does not read. */
static constexpr size_t HTTP2_QUEUE_LIMIT = 16 * HTTP2_STREAM_LIMIT;
/* The limit on the total enlargement of one connection's stream windows, and so on its buffered
 * bodies. */
static constexpr size_t HTTP2_WINDOW_BUDGET = 16 * MIB;
/* HPACK lets a few bytes expand to a large header block, again on every stream. */
static constexpr size_t HTTP2_HEADER_MEMORY_LIMIT = 6 * MIB;

enum http2_timeout {
    HTTP2_TIMEOUT_STALE, /* a stream was opened, so the armed timeout no longer applies */
    HTTP2_TIMEOUT_IDLE,
    HTTP2_TIMEOUT_HEADERS,
    HTTP2_TIMEOUT_NONE,
};

/* Freed when its connection is closed and its last exchange is released. */
struct http2_session {
    nghttp2_session *nghttp2;
    struct connection *connection;    /* nullptr once it is closed */
    struct list streams;              /* open streams */
    struct list ready;                /* streams whose exchange has changed */
    struct http2_stream *incoming;    /* the stream whose headers are arriving */
    struct http2_stream *last_sender; /* of a DATA frame, while open; saves two lookups by ID */
    size_t block_size;                /* of the incoming headers or trailers */

    /* Counted until the exchange is released, which a job can defer past a reset. */
    unsigned exchange_count;
    size_t header_memory;

    int32_t largest_window_surplus; /* over the initial size, when a SETTINGS frame began */
    size_t window_granted, body_memory;
    uint64_t bytes_sent, bytes_sent_at_check; /* bytes of bodies */
    uint64_t reset_arrival_time_ms;
    struct deadline stall_check;
    enum http2_timeout timeout;
    bool is_send_paused, has_shutdown_notice;
};

/* The progress of a stream's response. Its request body ends independently. */
enum http2_stream_state : uint8_t {
    HTTP2_RECEIVING_HEADERS,
    HTTP2_AWAITING_RESPONSE,
    HTTP2_HEADERS_QUEUED, /* in nghttp2, where a reset would overtake them */
    HTTP2_SENDING_BODY,
    HTTP2_BODY_DEFERRED, /* nghttp2 reads no data until nghttp2_session_resume_data */
    HTTP2_RESPONSE_SENT,
};

/* Allocated in its exchange's arena; it is the exchange's `protocol_data`. */
struct http2_stream {
    struct exchange *exchange;
    struct http2_session *session;
    struct list link, ready_link;
    int32_t id;
    enum http2_stream_state state;
    size_t header_memory;
    bool is_https, has_authority, has_cookie;
    int error_status; /* the response once all headers have arrived, or 0 */
    const char *error_reason;

    struct list fragments; /* body data that the handler has not read */
    size_t window_granted;
    struct deadline linger;
    bool has_request_ended;

    uint64_t bytes_sent, bytes_sent_at_check;
    bool is_demoted, was_blocked_at_check;
};

static inline void http2_stream_set_state(struct http2_stream *stream, enum http2_stream_state next)
{
    static constexpr uint8_t predecessors[] = {
        [HTTP2_AWAITING_RESPONSE] = 1 << HTTP2_RECEIVING_HEADERS,
        [HTTP2_HEADERS_QUEUED] = 1 << HTTP2_AWAITING_RESPONSE,
        [HTTP2_SENDING_BODY] = 1 << HTTP2_HEADERS_QUEUED | 1 << HTTP2_BODY_DEFERRED,
        [HTTP2_BODY_DEFERRED] = 1 << HTTP2_SENDING_BODY,
        [HTTP2_RESPONSE_SENT] = 1 << HTTP2_SENDING_BODY,
    };
    assert(predecessors[next] & 1 << stream->state);
    stream->state = next;
}

/* Recycles the small blocks that nghttp2 allocates for every request. */
extern nghttp2_mem http2_allocator;

/* Returns nullptr if the session is at a limit, or if out of memory. */
[[nodiscard]] struct http2_stream *http2_stream_open(struct http2_session *session, int32_t id);
void http2_stream_close(struct http2_stream *stream);

/* Returns nullptr for a closed or rejected stream. */
struct http2_stream *http2_stream_find(const struct http2_session *session, int32_t id);

/* Appends `stream` to the `ready` list and schedules the connection. */
void http2_stream_schedule(struct http2_stream *stream);

void http2_stream_reset(const struct http2_stream *stream, nghttp2_error_code code);

/* Frees a session that has no connection and no exchange; otherwise does nothing. */
void http2_session_free_if_unused(struct http2_session *session);

void http2_body_init(void);

/* Each file registers its own callbacks. */
void http2_headers_set_callbacks(nghttp2_session_callbacks *callbacks);
void http2_body_set_callbacks(nghttp2_session_callbacks *callbacks);
void http2_write_set_callbacks(nghttp2_session_callbacks *callbacks);

/* Starts the exchange. */
void http2_headers_finish(struct http2_stream *stream, bool has_body);

/* Delivers buffered data while the handler reads, and returns the window credit. */
void http2_body_deliver(struct http2_stream *stream);

/* Discards the remaining body of a request whose response is complete. */
void http2_body_discard(struct http2_stream *stream);
void http2_body_free(struct http2_stream *stream);

/* Submits the pending parts of the response to nghttp2. */
void http2_write(struct http2_stream *stream);

/* Call when a HEADERS or DATA frame has been written to the connection. */
void http2_write_on_frame_sent(struct http2_stream *stream, const nghttp2_frame *frame);

/* Call once per write_timeout: resets the streams whose window stayed closed for that long. */
void http2_write_check_stalls(struct http2_session *session);
