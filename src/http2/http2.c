/* The HTTP/2 session of a connection: dispatch, timeouts, limits and shutdown. */
#include "http2/http2.h"

#include "base/log.h"
#include "http2/http2_internal.h"

#include <errno.h>
#include <stdlib.h>

/* Body bytes that one dispatch may send before it yields to other connections. */
static constexpr size_t DISPATCH_SEND_LIMIT = 512 * KIB;
/* The rate limit (GCRA) on streams that end in an error, whichever side resets them. */
static constexpr uint64_t RESET_INTERVAL_MS = 10;
static constexpr uint64_t RESET_BURST_MS = 1000 * RESET_INTERVAL_MS;
/* Estimates of nghttp2's memory for a session, a queued frame and an incoming header block. */
static constexpr size_t SESSION_MEMORY = 32 * KIB;
static constexpr size_t FRAME_MEMORY = 192;
static constexpr size_t HEADER_BLOCK_MEMORY = 2 * HEADERS_SIZE_LIMIT;

static struct deadline_queue stall_checks;

/* nghttp2 then ignores all input, and wants neither to read nor to write once GOAWAY is sent. */
static int terminate_for_abuse(struct http2_session *session, const char *reason)
{
    char space[ADDRESS_TEXT_SIZE];
    if (nghttp2_session_want_read(session->nghttp2))
        log_warning("closing an HTTP/2 connection from %s: %s",
                    address_format(&session->connection->peer, space).data, reason);
    return nghttp2_session_terminate_session(session->nghttp2, NGHTTP2_ENHANCE_YOUR_CALM);
}

static int count_reset(struct http2_session *session)
{
    uint64_t now = uv_now(uv_default_loop());
    session->reset_arrival_time_ms = MAX(session->reset_arrival_time_ms, now) + RESET_INTERVAL_MS;
    bool is_excess = session->reset_arrival_time_ms - now > RESET_BURST_MS;
    return is_excess ? terminate_for_abuse(session, "too many of its streams are reset") : 0;
}

/* Request data that was waiting for a slow backend goes to it before the stream closes. */
static void close_stream(struct http2_stream *stream)
{
    struct exchange *exchange = stream->exchange;
    while (!list_is_empty(&stream->fragments) && exchange_is_relaying_input(exchange) &&
           exchange_has_begun_reading(exchange)) {
        exchange_force_read(exchange);
        http2_body_deliver(stream);
    }
    http2_body_free(stream);
    http2_stream_close(stream);
}

static int on_stream_close(nghttp2_session *, int32_t id, uint32_t code, void *context)
{
    struct http2_stream *stream = http2_stream_find(context, id);
    bool is_complete = stream && exchange_is_response_complete(stream->exchange);
    if (stream)
        close_stream(stream);
    /* A failed backend does not count against the client. */
    return is_complete || code == NGHTTP2_INTERNAL_ERROR ? 0 : count_reset(context);
}

static void measure_window_surplus(struct http2_session *session)
{
    nghttp2_session *nghttp2 = session->nghttp2;
    int32_t initial_size =
        (int32_t)nghttp2_session_get_remote_settings(nghttp2, NGHTTP2_SETTINGS_INITIAL_WINDOW_SIZE);
    session->largest_window_surplus = 0;
    list_for_each (struct http2_stream, stream, &session->streams, link) {
        int32_t id = stream->id;
        int32_t surplus = nghttp2_session_get_stream_remote_window_size(nghttp2, id) - initial_size;
        session->largest_window_surplus = MAX(session->largest_window_surplus, surplus);
    }
}

/* RFC 9113, section 6.9.2: a SETTINGS frame that overflows a stream's window is a connection error.
 * nghttp2 1.52 resets only that stream. */
static int check_window_overflow(const struct http2_session *session)
{
    int64_t initial_size =
        nghttp2_session_get_remote_settings(session->nghttp2, NGHTTP2_SETTINGS_INITIAL_WINDOW_SIZE);
    if (initial_size + session->largest_window_surplus <= NGHTTP2_MAX_WINDOW_SIZE)
        return 0;
    return nghttp2_session_terminate_session(session->nghttp2, NGHTTP2_FLOW_CONTROL_ERROR);
}

static int on_begin_frame(nghttp2_session *nghttp2, const nghttp2_frame_hd *header, void *context)
{
    /* RFC 9113, section 6.3. With NO_RFC7540_PRIORITIES, nghttp2 checks only the frame's length. */
    if (header->type == NGHTTP2_PRIORITY && header->stream_id == 0)
        return nghttp2_session_terminate_session(nghttp2, NGHTTP2_PROTOCOL_ERROR);
    if (header->type == NGHTTP2_SETTINGS)
        measure_window_surplus(context);
    bool is_flood = nghttp2_session_get_outbound_queue_size(nghttp2) > HTTP2_QUEUE_LIMIT;
    return is_flood ? terminate_for_abuse(context, "its outbound frame queue is full") : 0;
}

/* Streams that the client opens after this GOAWAY are ignored, and it may retry them. */
static int submit_final_goaway(struct http2_session *session)
{
    int32_t last = nghttp2_session_get_last_proc_stream_id(session->nghttp2);
    return nghttp2_submit_goaway(session->nghttp2, NGHTTP2_FLAG_NONE, last, NGHTTP2_NO_ERROR,
                                 nullptr, 0);
}

static int on_frame_received(nghttp2_session *, const nghttp2_frame *frame, void *context)
{
    struct http2_session *session = context;
    if (frame->hd.type == NGHTTP2_PING && frame->hd.flags & NGHTTP2_FLAG_ACK &&
        session->has_shutdown_notice)
        return submit_final_goaway(session);
    if (frame->hd.type == NGHTTP2_SETTINGS)
        return check_window_overflow(session);
    if (frame->hd.type != NGHTTP2_HEADERS && frame->hd.type != NGHTTP2_DATA)
        return 0;
    bool ends_stream = frame->hd.flags & NGHTTP2_FLAG_END_STREAM;
    struct http2_stream *stream = session->incoming;
    if (stream && stream->id == frame->hd.stream_id) {
        http2_headers_finish(stream, !ends_stream);
    } else if (ends_stream && (stream = http2_stream_find(session, frame->hd.stream_id))) {
        stream->has_request_ended = true;
        http2_stream_schedule(stream);
    }
    return 0;
}

/* A new connection may still send its first request. */
static void submit_shutdown_notice(struct http2_session *session)
{
    if (session->has_shutdown_notice ||
        nghttp2_session_get_last_proc_stream_id(session->nghttp2) == 0)
        return;
    session->has_shutdown_notice = true;
    if (nghttp2_is_fatal(nghttp2_submit_shutdown_notice(session->nghttp2)))
        connection_fail(session->connection, ENOMEM);
}

/* RFC 9113, section 6.8: when a PING that follows the shutdown notice is acknowledged, every
 * request sent before the notice has arrived. If both were submitted together, nghttp2 would send
 * the PING first. */
static int on_frame_sent(nghttp2_session *nghttp2, const nghttp2_frame *frame, void *context)
{
    if (frame->hd.type == NGHTTP2_GOAWAY && frame->goaway.last_stream_id == INT32_MAX)
        return nghttp2_submit_ping(nghttp2, NGHTTP2_FLAG_NONE, nullptr);
    if (frame->hd.type != NGHTTP2_HEADERS && frame->hd.type != NGHTTP2_DATA)
        return 0;
    struct http2_stream *stream = http2_stream_find(context, frame->hd.stream_id);
    if (stream)
        http2_write_on_frame_sent(stream, frame);
    return 0;
}

static void serve_ready_streams(struct http2_session *session)
{
    for (struct list *link; (link = list_shift(&session->ready));) {
        struct http2_stream *stream = CONTAINER_OF(link, struct http2_stream, ready_link);
        http2_body_deliver(stream);
        http2_write(stream);
    }
}

/* Returns false if no frame was pending. */
static bool send_frame(struct http2_session *session)
{
    const uint8_t *bytes;
    session->is_send_paused = false;
    ssize_t length = nghttp2_session_mem_send(session->nghttp2, &bytes);
    if (length < 0)
        connection_fail(session->connection, ENOMEM);
    else if (length > 0)
        connection_write(session->connection, (struct str){(const char *)bytes, length});
    return length > 0 || session->is_send_paused;
}

static void send_frames(struct http2_session *session)
{
    uint64_t limit = session->bytes_sent + DISPATCH_SEND_LIMIT;
    do {
        serve_ready_streams(session);
        if (session->bytes_sent >= limit)
            connection_yield(session->connection);
    } while (connection_flush_if_full(session->connection) &&
             (send_frame(session) || !list_is_empty(&session->ready)));
}

/* Reads even while writing is blocked, so that a reset or a new request is not delayed by a long
 * download. Parsing all requests before responding to any is cheaper than alternating. */
static void receive_frames(struct http2_session *session)
{
    struct connection *connection = session->connection;
    struct str input = connection->input;
    if (input.length &&
        nghttp2_session_mem_recv(session->nghttp2, (const uint8_t *)input.data, input.length) < 0)
        connection_fail(connection, EPROTO);
    connection_consume(connection, input.length);
}

static void end_session(struct http2_session *session, void (*end)(struct connection *))
{
    while (!list_is_empty(&session->streams))
        close_stream(CONTAINER_OF(session->streams.next, struct http2_stream, link));
    deadline_cancel(&session->stall_check);
    nghttp2_session_del(session->nghttp2);
    end(session->connection);
    session->connection = nullptr;
    http2_session_free_if_unused(session);
}

/* A stream that is still sending after the dispatch is blocked by the client's window or socket. */
static void account_usage(const struct http2_session *session)
{
    struct connection *connection = session->connection;
    size_t frames = nghttp2_session_get_outbound_queue_size(session->nghttp2);
    size_t bytes = SESSION_MEMORY + frames * FRAME_MEMORY + session->body_memory;
    connection->owner_usage =
        (struct resource_usage){.bytes = bytes + (session->incoming ? HEADER_BLOCK_MEMORY : 0)};
    connection->awaits_peer = false;
    list_for_each (struct http2_stream, stream, &session->streams, link) {
        const struct exchange *exchange = stream->exchange;
        exchange_account_usage(exchange, &connection->owner_usage);
        connection->awaits_peer |=
            exchange_is_sending(exchange) || exchange_is_waiting_for_body(exchange);
    }
}

/* Frames that open no stream do not extend a timeout. */
static void update_timeouts(struct http2_session *session)
{
    struct connection *connection = session->connection;
    enum http2_timeout timeout = session->incoming                  ? HTTP2_TIMEOUT_HEADERS
                                 : list_is_empty(&session->streams) ? HTTP2_TIMEOUT_IDLE
                                                                    : HTTP2_TIMEOUT_NONE;
    account_usage(session);
    if (timeout != HTTP2_TIMEOUT_IDLE && !deadline_is_armed(&session->stall_check))
        deadline_arm(&stall_checks, &session->stall_check);
    connection->read_size = session->window_granted ? CONNECTION_BULK_READ : CONNECTION_SMALL_READ;
    if (timeout == session->timeout)
        return;
    session->timeout = timeout;
    if (timeout == HTTP2_TIMEOUT_HEADERS)
        connection_set_header_timeout(connection);
    else if (timeout == HTTP2_TIMEOUT_IDLE)
        connection_set_idle_timeout(connection);
    else
        connection_clear_timeout(connection);
}

static bool has_relayed_input(const struct http2_session *session)
{
    list_for_each (struct http2_stream, stream, &session->streams, link)
        if (exchange_is_relaying_input(stream->exchange))
            return true;
    return false;
}

/* A client that is still reading sends window updates, and the TCP reset that they would cause
 * discards its unread data. The connection therefore lingers unless all output was delivered. */
static void on_ready(struct connection *connection)
{
    struct http2_session *session = connection->owner;
    if (connection->error && has_relayed_input(session)) {
        connection_read_remaining(connection);
        receive_frames(session);
    } else if (!connection->error) {
        receive_frames(session);
    }
    bool has_timed_out = connection->timed_out && session->timeout != HTTP2_TIMEOUT_STALE &&
                         (session->incoming || session->timeout == HTTP2_TIMEOUT_IDLE);
    bool can_close_now = has_timed_out && connection_is_delivered(connection);
    if (has_timed_out)
        submit_final_goaway(session);
    else if (connections_are_draining() && !connection->error)
        submit_shutdown_notice(session);
    if (!connection->error)
        send_frames(session);
    if (connection->error)
        end_session(session, connection_abort);
    else if (can_close_now || connection_has_input_ended(connection))
        end_session(session, connection_close);
    else if (has_timed_out || (!nghttp2_session_want_read(session->nghttp2) &&
                               !nghttp2_session_want_write(session->nghttp2)))
        end_session(session, connection_linger);
    else
        update_timeouts(session);
}

static void on_stall_check(struct deadline *deadline)
{
    struct http2_session *session = CONTAINER_OF(deadline, struct http2_session, stall_check);
    http2_write_check_stalls(session);
    connection_schedule(session->connection);
}

void http2_init(const struct server_config *config)
{
    deadline_queue_init(&stall_checks, config->write_timeout, on_stall_check);
    http2_body_init();
}

static void set_callbacks(nghttp2_session_callbacks *callbacks)
{
    nghttp2_session_callbacks_set_on_begin_frame_callback(callbacks, on_begin_frame);
    nghttp2_session_callbacks_set_on_frame_recv_callback(callbacks, on_frame_received);
    nghttp2_session_callbacks_set_on_frame_send_callback(callbacks, on_frame_sent);
    nghttp2_session_callbacks_set_on_stream_close_callback(callbacks, on_stream_close);
    http2_headers_set_callbacks(callbacks);
    http2_body_set_callbacks(callbacks);
    http2_write_set_callbacks(callbacks);
}

static void set_options(nghttp2_option *options)
{
    nghttp2_option_set_no_auto_window_update(options, true);
    nghttp2_option_set_no_closed_streams(options, true);
    /* The default would silently drop the largest header block that a backend may send. */
    nghttp2_option_set_max_send_header_block_length(options, MIB);
}

static bool start_nghttp2(struct http2_session *session)
{
    nghttp2_session_callbacks *callbacks = nullptr;
    nghttp2_option *options = nullptr;
    if (nghttp2_session_callbacks_new(&callbacks) == 0 && nghttp2_option_new(&options) == 0) {
        set_callbacks(callbacks);
        set_options(options);
        if (nghttp2_session_server_new3(&session->nghttp2, callbacks, session, options,
                                        &http2_allocator) != 0)
            session->nghttp2 = nullptr;
    }
    nghttp2_session_callbacks_del(callbacks);
    nghttp2_option_del(options);
    return session->nghttp2 != nullptr;
}

static bool submit_settings(nghttp2_session *nghttp2)
{
    static const nghttp2_settings_entry settings[] = {
        {NGHTTP2_SETTINGS_MAX_CONCURRENT_STREAMS, HTTP2_STREAM_LIMIT},
        {NGHTTP2_SETTINGS_NO_RFC7540_PRIORITIES, true},
    };
    return nghttp2_submit_settings(nghttp2, NGHTTP2_FLAG_NONE, settings, COUNT_OF(settings)) == 0 &&
           nghttp2_session_set_local_window_size(nghttp2, NGHTTP2_FLAG_NONE, 0,
                                                 2 * HTTP2_WINDOW_BUDGET) == 0;
}

/* The first-byte timeout stays armed until the first request. */
void http2_start_session(struct connection *connection)
{
    struct http2_session *session = malloc(sizeof *session);
    if (!session) {
        connection_abort(connection);
        return;
    }
    *session = (struct http2_session){.connection = connection, .timeout = HTTP2_TIMEOUT_IDLE};
    list_init(&session->streams);
    list_init(&session->ready);
    if (!start_nghttp2(session) || !submit_settings(session->nghttp2))
        connection_fail(connection, ENOMEM);
    connection->owner = session;
    connection->on_ready = on_ready;
    on_ready(connection);
}
