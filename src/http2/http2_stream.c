/* The lifetime of a stream, which is that of its exchange. */
#include "http2/http2_internal.h"

#include <errno.h>
#include <stdlib.h>

/* The open streams, plus as many that were reset while a job was running for them. */
static constexpr size_t EXCHANGE_LIMIT = 2 * HTTP2_STREAM_LIMIT;

void http2_stream_schedule(struct http2_stream *stream)
{
    if (!list_is_linked(&stream->ready_link))
        list_append(&stream->session->ready, &stream->ready_link);
    connection_schedule(stream->session->connection);
}

static void on_exchange_change(struct exchange *exchange)
{
    http2_stream_schedule(exchange_get_protocol_data(exchange));
}

void http2_session_free_if_unused(struct http2_session *session)
{
    if (!session->connection && session->exchange_count == 0)
        free(session);
}

static void on_exchange_release(struct exchange *exchange)
{
    const struct http2_stream *stream = exchange_get_protocol_data(exchange);
    struct http2_session *session = stream->session;
    session->exchange_count--;
    session->header_memory -= stream->header_memory;
    http2_session_free_if_unused(session);
}

static struct connection *get_connection(const struct exchange *exchange)
{
    const struct http2_stream *stream = exchange_get_protocol_data(exchange);
    return stream->session->connection;
}

static struct address get_local_address(const struct exchange *exchange)
{
    return connection_get_local_address(get_connection(exchange));
}

static const struct protocol protocol = {
    .on_change = on_exchange_change,
    .on_release = on_exchange_release,
    .get_local_address = get_local_address,
    .get_connection = get_connection,
};

struct http2_stream *http2_stream_open(struct http2_session *session, int32_t id)
{
    if (session->exchange_count >= EXCHANGE_LIMIT ||
        session->header_memory >= HTTP2_HEADER_MEMORY_LIMIT)
        return nullptr;
    struct exchange *exchange = exchange_create(&protocol, sizeof(struct http2_stream));
    if (!exchange)
        return nullptr;
    struct http2_stream *stream = exchange_get_protocol_data(exchange);
    *stream = (struct http2_stream){.exchange = exchange, .session = session, .id = id};
    list_init(&stream->fragments);
    list_append(&session->streams, &stream->link);
    session->exchange_count++;
    nghttp2_session_set_stream_user_data(session->nghttp2, id, stream);

    exchange->request.client = session->connection->peer;
    exchange->request.secure = connection_is_encrypted(session->connection);
    exchange->request.version = 20;
    return stream;
}

void http2_stream_close(struct http2_stream *stream)
{
    if (stream->session->incoming == stream)
        stream->session->incoming = nullptr;
    if (stream->session->last_sender == stream)
        stream->session->last_sender = nullptr;
    list_remove(&stream->link);
    list_remove(&stream->ready_link);

    exchange_close(stream->exchange);
}

struct http2_stream *http2_stream_find(const struct http2_session *session, int32_t id)
{
    if (session->last_sender && session->last_sender->id == id)
        return session->last_sender;
    return nghttp2_session_get_stream_user_data(session->nghttp2, id);
}

void http2_stream_reset(const struct http2_stream *stream, nghttp2_error_code code)
{
    struct http2_session *session = stream->session;
    if (nghttp2_submit_rst_stream(session->nghttp2, NGHTTP2_FLAG_NONE, stream->id, code) != 0)
        connection_fail(session->connection, ENOMEM);
}
