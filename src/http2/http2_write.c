/* Serializes an exchange's response as HTTP/2 frames. */
#include "base/hop_by_hop.h"
#include "http2/http2_internal.h"
#include "message/date.h"

#include <errno.h>

static constexpr size_t GENERATED_HEADER_COUNT = 4;
static constexpr size_t FRAME_HEADER_SIZE = 9;
static constexpr size_t FRAME_SIZE =
    16 * KIB; /* with its header, so that it fills one TLS record */
/* nghttp2 finishes one response before it starts the next of the same urgency. After this many
 * bytes, a response gets the lowest urgency and is interleaved with others like it. */
static constexpr size_t DEMOTION_THRESHOLD = 256 * KIB;

/* nghttp2 copies the name, to lowercase it. The value need only outlive the stream: nghttp2 drops
 * the queued headers of a closed stream without reading them. */
static nghttp2_nv make_nv(struct str name, struct str value)
{
    return (nghttp2_nv){(uint8_t *)name.data, (uint8_t *)value.data, name.length, value.length,
                        NGHTTP2_NV_FLAG_NO_COPY_VALUE};
}

/* `name` is lowercase and outlives the stream, so nghttp2 copies nothing. */
static nghttp2_nv make_static_nv(struct str name, struct str value)
{
    nghttp2_nv nv = make_nv(name, value);
    nv.flags |= NGHTTP2_NV_FLAG_NO_COPY_NAME;
    return nv;
}

/* A client must reject a message with a connection-specific header (RFC 9113, section 8.2.2). */
static nghttp2_nv *append_headers(nghttp2_nv *end, const struct headers *headers)
{
    for (size_t index = 0; index < headers->count; index++)
        if (hop_by_hop_classify(headers->items[index].name) != HOP_CONNECTION)
            *end++ = make_nv(headers->items[index].name, headers->items[index].value);
    return end;
}

static nghttp2_nv *append_prepared_headers(nghttp2_nv *end, const struct prepared_headers *prepared)
{
    const char *name = prepared->lowercase_names;
    for (size_t index = 0; index < prepared->count; index++) {
        const struct header *item = &prepared->items[index];
        *end++ = make_static_nv((struct str){name, item->name.length}, item->value);
        name += item->name.length;
    }
    return end;
}

/* A header list, with storage for the numbers that it refers to. */
struct header_block {
    char status[STR_NUMBER_SIZE], length[STR_NUMBER_SIZE];
    nghttp2_nv headers[];
};

static struct header_block *allocate_header_block(struct exchange *exchange, size_t header_count)
{
    return arena_allocate(&exchange->arena,
                          sizeof(struct header_block) + header_count * sizeof(nghttp2_nv));
}

static nghttp2_nv make_status_nv(struct header_block *block, int status)
{
    return make_static_nv(STR(":status"),
                          status == 200 ? STR("200") : str_format_number(block->status, status));
}

static int submit_trailers(const struct http2_stream *stream)
{
    const struct headers *trailers = &stream->exchange->response.trailers;
    struct header_block *block = allocate_header_block(stream->exchange, trailers->count);
    if (!block)
        return NGHTTP2_ERR_NOMEM;
    return nghttp2_submit_trailer(stream->session->nghttp2, stream->id, block->headers,
                                  append_headers(block->headers, trailers) - block->headers);
}

/* Bytes that a backend sent before it failed are delivered first. */
static bool should_reset(const struct exchange *exchange)
{
    return exchange_is_aborted(exchange) && !exchange_has_relayed_output(exchange);
}

static ssize_t on_data_read(nghttp2_session *, int32_t, uint8_t *, size_t capacity, uint32_t *flags,
                            nghttp2_data_source *source, void *)
{
    struct http2_stream *stream = source->ptr;
    const struct exchange *exchange = stream->exchange;
    uint64_t length = exchange_get_outgoing(exchange)->length;
    bool is_last = exchange_is_sending_last(exchange);
    if (should_reset(exchange) || (length == 0 && !is_last)) {
        http2_stream_set_state(stream, HTTP2_BODY_DEFERRED);
        return NGHTTP2_ERR_DEFERRED;
    }
    capacity = MIN(capacity, FRAME_SIZE - FRAME_HEADER_SIZE);
    *flags = NGHTTP2_DATA_FLAG_NO_COPY;
    if (!is_last || length > capacity)
        return (ssize_t)MIN(length, capacity);
    *flags |= NGHTTP2_DATA_FLAG_EOF;
    if (exchange->response.trailers.count) {
        *flags |= NGHTTP2_DATA_FLAG_NO_END_STREAM;
        if (submit_trailers(stream) != 0)
            return NGHTTP2_ERR_TEMPORAL_CALLBACK_FAILURE; /* resets the stream */
    }
    return (ssize_t)length;
}

static int submit_response(struct http2_stream *stream)
{
    const struct response *response = &stream->exchange->response;
    size_t prepared_count = response->prepared ? response->prepared->count : 0;
    struct header_block *block = allocate_header_block(
        stream->exchange, GENERATED_HEADER_COUNT + prepared_count + response->headers.count);
    if (!block)
        return NGHTTP2_ERR_NOMEM;
    nghttp2_nv *end = block->headers;
    *end++ = make_status_nv(block, response->status);
    if (!response->has_server)
        *end++ = make_static_nv(STR("server"), STR("reactord"));
    if (!response->has_date)
        *end++ = make_static_nv(STR("date"), date_get_current());
    if (response->prepared)
        end = append_prepared_headers(end, response->prepared);
    end = append_headers(end, &response->headers);
    if (response->length != LENGTH_UNKNOWN)
        *end++ = make_static_nv(STR("content-length"),
                                str_format_number(block->length, response->length));
    nghttp2_data_provider body = {.source.ptr = stream, .read_callback = on_data_read};
    http2_stream_set_state(stream, HTTP2_HEADERS_QUEUED);
    return nghttp2_submit_response(stream->session->nghttp2, stream->id, block->headers,
                                   end - block->headers, response->has_body ? &body : nullptr);
}

static int submit_interim(const struct http2_stream *stream, const struct interim_response *interim)
{
    struct header_block *block =
        allocate_header_block(stream->exchange, 1 + interim->headers.count);
    if (!block)
        return NGHTTP2_ERR_NOMEM;
    block->headers[0] = make_status_nv(block, interim->status);
    nghttp2_nv *end = append_headers(block->headers + 1, &interim->headers);
    return nghttp2_submit_headers(stream->session->nghttp2, NGHTTP2_FLAG_NONE, stream->id, nullptr,
                                  block->headers, end - block->headers, nullptr);
}

static int submit_pending_headers(struct http2_stream *stream)
{
    struct exchange *exchange = stream->exchange;
    for (const struct interim_response *interim; (interim = exchange_pop_interim(exchange));) {
        /* 1xx responses are advisory, and must not make the client look like a flood. */
        if (nghttp2_session_get_outbound_queue_size(stream->session->nghttp2) >
            HTTP2_QUEUE_LIMIT / 2)
            continue;
        int result = submit_interim(stream, interim);
        if (result != 0)
            return result;
    }
    if (exchange_has_response(exchange))
        return submit_response(stream);
    return exchange_pop_continue(exchange)
               ? submit_interim(stream, &(struct interim_response){.status = 100})
               : 0;
}

static int continue_body(struct http2_stream *stream)
{
    static const nghttp2_extpri lowest = {.urgency = NGHTTP2_EXTPRI_URGENCY_LOW, .inc = 1};
    nghttp2_session *nghttp2 = stream->session->nghttp2;
    if (stream->bytes_sent >= DEMOTION_THRESHOLD && !stream->is_demoted) {
        stream->is_demoted = true;
        connection_limit_unsent(stream->session->connection);
        int result =
            nghttp2_session_change_extpri_stream_priority(nghttp2, stream->id, &lowest, true);
        if (nghttp2_is_fatal(result))
            return result;
    }
    if (stream->state != HTTP2_BODY_DEFERRED || !exchange_is_sending(stream->exchange))
        return 0;
    http2_stream_set_state(stream, HTTP2_SENDING_BODY);
    return nghttp2_session_resume_data(nghttp2, stream->id);
}

void http2_write(struct http2_stream *stream)
{
    struct exchange *exchange = stream->exchange;
    int result = 0;
    if (stream->state == HTTP2_AWAITING_RESPONSE)
        result = submit_pending_headers(stream);
    else if (stream->state > HTTP2_HEADERS_QUEUED && should_reset(exchange))
        http2_stream_reset(stream, NGHTTP2_INTERNAL_ERROR);
    else
        result = continue_body(stream);
    if (nghttp2_is_fatal(result))
        connection_fail(stream->session->connection, ENOMEM);
    if (exchange_is_sending(exchange) && !exchange_is_sending_last(exchange) &&
        exchange_get_outgoing(exchange)->length == 0)
        exchange_complete_send(exchange);
}

/* The body goes from the handler's memory straight into the connection's output. */
static int on_data_send(nghttp2_session *, nghttp2_frame *, const uint8_t *header, size_t length,
                        nghttp2_data_source *source, void *context)
{
    struct http2_session *session = context;
    struct http2_stream *stream = source->ptr;
    const struct chunk *outgoing = exchange_get_outgoing(stream->exchange);
    char *end = connection_reserve(session->connection, FRAME_HEADER_SIZE + length);
    if (!end)
        return NGHTTP2_ERR_CALLBACK_FAILURE;
    end = mempcpy(end, header, FRAME_HEADER_SIZE);
    connection_commit(session->connection, str_copy_to(end, (struct str){outgoing->data, length}));
    exchange_consume_outgoing(stream->exchange, length);
    stream->bytes_sent += length;
    session->bytes_sent += length;
    session->last_sender = stream;
    if ((outgoing->length == 0 && !exchange_is_sending_last(stream->exchange)) ||
        (stream->bytes_sent >= DEMOTION_THRESHOLD && !stream->is_demoted))
        http2_stream_schedule(stream);
    session->is_send_paused = true;
    return NGHTTP2_ERR_PAUSE; /* so that send_frames checks for congestion */
}

/* Before the body, every HEADERS frame starts with :status. */
static bool is_interim(const nghttp2_frame *frame)
{
    return frame->headers.nva[0].value[0] == '1';
}

void http2_write_on_frame_sent(struct http2_stream *stream, const nghttp2_frame *frame)
{
    if (stream->state == HTTP2_HEADERS_QUEUED && !is_interim(frame))
        http2_stream_set_state(stream, HTTP2_SENDING_BODY);
    if (exchange_is_aborted(stream->exchange)) {
        http2_stream_schedule(stream);
    } else if (frame->hd.flags & NGHTTP2_FLAG_END_STREAM) {
        http2_stream_set_state(stream, HTTP2_RESPONSE_SENT);
        exchange_complete_send(stream->exchange);
        if (!stream->has_request_ended)
            http2_body_discard(stream);
    }
}

/* A stream that is blocked only by the connection window has not stalled if other streams use that
 * window. */
static bool has_stalled(const struct http2_stream *stream)
{
    const struct http2_session *session = stream->session;
    bool is_window_closed =
        nghttp2_session_get_stream_remote_window_size(session->nghttp2, stream->id) <= 0;
    uint64_t progress = is_window_closed ? stream->bytes_sent - stream->bytes_sent_at_check
                                         : session->bytes_sent - session->bytes_sent_at_check;
    return progress < CONNECTION_MINIMUM_PROGRESS;
}

/* A full socket is covered by the connection's write timeout. */
void http2_write_check_stalls(struct http2_session *session)
{
    bool is_writable = !connection_is_congested(session->connection);
    list_for_each (struct http2_stream, stream, &session->streams, link) {
        bool is_blocked = is_writable && exchange_is_sending(stream->exchange) &&
                          !list_is_linked(&stream->ready_link);
        if (is_blocked && stream->was_blocked_at_check && has_stalled(stream))
            http2_stream_reset(stream, NGHTTP2_CANCEL);
        stream->was_blocked_at_check = is_blocked;
        stream->bytes_sent_at_check = stream->bytes_sent;
    }
    session->bytes_sent_at_check = session->bytes_sent;
}

void http2_write_set_callbacks(nghttp2_session_callbacks *callbacks)
{
    nghttp2_session_callbacks_set_send_data_callback(callbacks, on_data_send);
}
