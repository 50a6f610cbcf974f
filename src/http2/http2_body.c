/* Request bodies. The stream window provides back-pressure: it reopens as the handler reads. The
 * connection window reopens immediately, so that a slow handler blocks no other stream. */
#include "base/free_list.h"
#include "http2/http2_internal.h"

#include <errno.h>

static constexpr size_t FRAGMENT_SIZE = 64 * KIB;
/* Enough for 40 MB/s across a round trip of 100 ms. */
static constexpr int64_t WINDOW_GRANT = HTTP2_WINDOW_BUDGET / 4;
static constexpr uint64_t LINGER_MS = 1000;

struct fragment {
    struct list link;
    size_t length;
    char bytes[FRAGMENT_SIZE];
};

static struct free_list free_fragments;
static struct deadline_queue linger_deadlines;

static struct fragment *get_writable_fragment(struct http2_stream *stream)
{
    struct list *last = stream->fragments.previous;
    if (last != &stream->fragments &&
        CONTAINER_OF(last, struct fragment, link)->length < FRAGMENT_SIZE)
        return CONTAINER_OF(last, struct fragment, link);
    struct fragment *fragment = free_list_allocate(&free_fragments, sizeof *fragment);
    if (fragment) {
        fragment->length = 0;
        stream->session->body_memory += sizeof *fragment;
        list_append(&stream->fragments, &fragment->link);
    }
    return fragment;
}

static void free_fragment(struct http2_stream *stream, struct fragment *fragment)
{
    stream->session->body_memory -= sizeof *fragment;
    free_list_release(&free_fragments, fragment);
}

static bool buffer_data(struct http2_stream *stream, struct str bytes)
{
    for (struct fragment *fragment; bytes.length && (fragment = get_writable_fragment(stream));) {
        struct str part = str_prefix(bytes, FRAGMENT_SIZE - fragment->length);
        str_copy_to(fragment->bytes + fragment->length, part);
        fragment->length += part.length;
        bytes = str_skip(bytes, part.length);
    }
    return bytes.length == 0;
}

static void deliver_data(struct http2_stream *stream, struct str bytes, bool last)
{
    struct http2_session *session = stream->session;
    if (!stream->has_request_ended &&
        nghttp2_session_consume_stream(session->nghttp2, stream->id, bytes.length) != 0)
        connection_fail(session->connection, ENOMEM);
    exchange_receive(stream->exchange, bytes, last);
}

static int on_data(nghttp2_session *nghttp2, uint8_t, int32_t id, const uint8_t *data,
                   size_t length, void *context)
{
    struct http2_stream *stream = http2_stream_find(context, id);
    struct str bytes = {(const char *)data, length};
    if (stream && exchange_is_reading(stream->exchange) && list_is_empty(&stream->fragments))
        deliver_data(stream, bytes, false);
    else if (stream && !buffer_data(stream, bytes))
        return NGHTTP2_ERR_CALLBACK_FAILURE;
    return nghttp2_session_consume_connection(nghttp2, length);
}

/* Every stream starts with a small window. It is enlarged for a long body that the handler is
 * reading. */
static void enlarge_window(struct http2_stream *stream)
{
    struct http2_session *session = stream->session;
    int64_t length = stream->exchange->request.body_length;
    if (stream->window_granted || (length >= 0 && length <= NGHTTP2_INITIAL_WINDOW_SIZE))
        return;
    size_t desired_size = length == LENGTH_UNKNOWN ? WINDOW_GRANT : MIN(length, WINDOW_GRANT);
    /* At most half of the remaining budget, so that later streams get a share. */
    size_t grant = MIN(desired_size, (HTTP2_WINDOW_BUDGET - session->window_granted) / 2);
    if (grant < NGHTTP2_INITIAL_WINDOW_SIZE)
        return;
    if (nghttp2_session_set_local_window_size(session->nghttp2, NGHTTP2_FLAG_NONE, stream->id,
                                              NGHTTP2_INITIAL_WINDOW_SIZE + (int32_t)grant) != 0)
        connection_fail(session->connection, ENOMEM);
    stream->window_granted = grant;
    session->window_granted += grant;
}

void http2_body_deliver(struct http2_stream *stream)
{
    const struct exchange *exchange = stream->exchange;
    if (exchange_is_reading(exchange) && !stream->has_request_ended)
        enlarge_window(stream);
    for (struct list *link;
         exchange_is_reading(exchange) && (link = list_shift(&stream->fragments));) {
        struct fragment *fragment = CONTAINER_OF(link, struct fragment, link);
        deliver_data(stream, (struct str){fragment->bytes, fragment->length},
                     stream->has_request_ended && list_is_empty(&stream->fragments));
        free_fragment(stream, fragment);
    }
    if (exchange_is_reading(exchange) && stream->has_request_ended)
        deliver_data(stream, STR(""), true);
}

/* RFC 9113, section 8.1 allows an immediate reset, but curl 7.88 would then drop the response. */
void http2_body_discard(struct http2_stream *stream)
{
    exchange_discard_body(stream->exchange);
    deadline_arm(&linger_deadlines, &stream->linger);
}

static void on_linger_timeout(struct deadline *deadline)
{
    struct http2_stream *stream = CONTAINER_OF(deadline, struct http2_stream, linger);
    http2_stream_reset(stream, NGHTTP2_NO_ERROR);
    connection_schedule(stream->session->connection);
}

void http2_body_init(void)
{
    deadline_queue_init(&linger_deadlines, LINGER_MS, on_linger_timeout);
}

void http2_body_free(struct http2_stream *stream)
{
    deadline_cancel(&stream->linger);
    stream->session->window_granted -= stream->window_granted;
    for (struct list *link; (link = list_shift(&stream->fragments));)
        free_fragment(stream, CONTAINER_OF(link, struct fragment, link));
}

void http2_body_set_callbacks(nghttp2_session_callbacks *callbacks)
{
    nghttp2_session_callbacks_set_on_data_chunk_recv_callback(callbacks, on_data);
}
