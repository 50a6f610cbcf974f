/* Converts request headers to their HTTP/1.1 equivalent. nghttp2 detects forbidden bytes, and
 * itself rejects connection-specific headers and missing or misplaced pseudo-headers. */
#include "http2/http2_internal.h"
#include "net/listener.h"

static constexpr size_t LINE_OVERHEAD = sizeof ": \r\n" - 1;
/* An oversized header block is read to its end up to this size, in order to respond with 431. */
static constexpr size_t BLOCK_LIMIT = 2 * HEADERS_SIZE_LIMIT;

static int reject_stream(nghttp2_session *nghttp2, int32_t id, nghttp2_error_code code)
{
    return nghttp2_submit_rst_stream(nghttp2, NGHTTP2_FLAG_NONE, id, code) == 0
               ? NGHTTP2_ERR_TEMPORAL_CALLBACK_FAILURE
               : NGHTTP2_ERR_CALLBACK_FAILURE;
}

static int on_begin_headers(nghttp2_session *nghttp2, const nghttp2_frame *frame, void *context)
{
    struct http2_session *session = context;
    session->block_size = 0;
    session->incoming = nullptr;
    if (frame->headers.cat != NGHTTP2_HCAT_REQUEST)
        return 0; /* trailers */
    session->incoming = http2_stream_open(session, frame->hd.stream_id);
    if (!session->incoming)
        return reject_stream(nghttp2, frame->hd.stream_id, NGHTTP2_REFUSED_STREAM);
    session->timeout = HTTP2_TIMEOUT_STALE;
    return 0;
}

static void record_error(struct http2_stream *stream, int status, const char *reason)
{
    if (stream->error_status)
        return;
    stream->error_status = status;
    stream->error_reason = reason;
}

static struct str copy_to_arena(struct http2_stream *stream, struct str text)
{
    char *copy = arena_allocate(&stream->exchange->arena, text.length);
    if (!copy)
        return STR("");
    str_copy_to(copy, text);
    return (struct str){copy, text.length};
}

static void account_header(struct http2_stream *stream, struct str name, struct str value)
{
    size_t memory = name.length + value.length + 4 * sizeof(struct header); /* the array doubles */
    stream->header_memory += memory;
    stream->session->header_memory += memory;
}

static void add_header(struct http2_stream *stream, struct str name, struct str value)
{
    struct exchange *exchange = stream->exchange;
    account_header(stream, name, value);
    headers_add_indexed(&exchange->request.headers, &exchange->arena, name,
                        copy_to_arena(stream, value));
}

static void parse_pseudo_header(struct http2_stream *stream, struct str name, struct str value)
{
    struct request *request = &stream->exchange->request;
    if (str_equal(name, STR(":method"))) {
        request->method_name = copy_to_arena(stream, value);
    } else if (str_equal(name, STR(":path"))) {
        request->target = copy_to_arena(stream, value);
    } else if (str_equal(name, STR(":authority"))) {
        add_header(stream, STR("host"), value);
        stream->has_authority = true;
    } else if (str_equal_nocase(value, STR("https"))) {
        stream->is_https = true;
    } else if (!str_equal_nocase(value, STR("http"))) {
        record_error(stream, 400, "the scheme is neither http nor https");
    }
}

/* RFC 9113, section 8.3.1: a port that is empty, or the scheme's own, makes no difference. */
static struct str strip_default_port(const struct http2_stream *stream, struct str authority)
{
    struct str port = stream->is_https ? STR(":443") : STR(":80");
    authority.length -=
        str_ends_with(authority, port) ? port.length : str_ends_with(authority, STR(":"));
    return authority;
}

static void parse_header(struct http2_stream *stream, struct str name, struct str value)
{
    const struct request *request = &stream->exchange->request;
    if (str_equal(name, STR("cookie")))
        stream->has_cookie = true;
    if (request->headers.all.count >= HEADERS_COUNT_LIMIT)
        record_error(stream, 431, "there are more than 4096 headers");
    else if (!stream->has_authority || !str_equal(name, STR("host")))
        add_header(stream, copy_to_arena(stream, name), value);
    else if (!str_equal_nocase(
                 strip_default_port(stream, value),
                 strip_default_port(stream, request_get_header(request, HEADER_HOST))))
        record_error(stream, 400, "the Host header differs from :authority");
}

/* A trailer that cannot be stored resets its stream, so that none is lost silently. */
static int add_trailer(struct http2_session *session, int32_t id, struct str name, struct str value)
{
    struct http2_stream *stream = http2_stream_find(session, id);
    if (!stream)
        return 0;
    struct exchange *exchange = stream->exchange;
    struct request *request = &exchange->request;
    if (session->block_size > HEADERS_SIZE_LIMIT ||
        request->trailers.count >= HEADERS_COUNT_LIMIT ||
        session->header_memory >= 2 * HTTP2_HEADER_MEMORY_LIMIT)
        return reject_stream(session->nghttp2, id, NGHTTP2_ENHANCE_YOUR_CALM);
    account_header(stream, name, value);
    headers_add(&request->trailers, &exchange->arena, copy_to_arena(stream, name),
                copy_to_arena(stream, value));
    return exchange->arena.failed ? reject_stream(session->nghttp2, id, NGHTTP2_INTERNAL_ERROR) : 0;
}

static int on_header(nghttp2_session *nghttp2, const nghttp2_frame *frame, const uint8_t *name_data,
                     size_t name_length, const uint8_t *value_data, size_t value_length, uint8_t,
                     void *context)
{
    struct http2_session *session = context;
    struct http2_stream *stream = session->incoming;
    struct str name = {(const char *)name_data, name_length};
    struct str value = {(const char *)value_data, value_length};
    session->block_size += name.length + value.length + LINE_OVERHEAD;
    if (session->block_size > BLOCK_LIMIT)
        return reject_stream(nghttp2, frame->hd.stream_id, NGHTTP2_ENHANCE_YOUR_CALM);
    if (!stream)
        return add_trailer(session, frame->hd.stream_id, name, value);
    if (session->block_size > HEADERS_SIZE_LIMIT && str_equal(name, STR(":path")))
        record_error(stream, 414, "the target is longer than 64 KiB");
    else if (session->block_size > HEADERS_SIZE_LIMIT)
        record_error(stream, 431, "the header section is larger than 64 KiB");
    else if (name.data[0] == ':')
        parse_pseudo_header(stream, name, value);
    else
        parse_header(stream, name, value);
    return 0;
}

/* RFC 9113, section 8.2.1: a 400 is more informative than a reset. An invalid trailer still causes
 * a reset. */
static int on_invalid_header(nghttp2_session *, const nghttp2_frame *, const uint8_t *,
                             size_t name_length, const uint8_t *, size_t value_length, uint8_t,
                             void *context)
{
    struct http2_session *session = context;
    session->block_size += name_length + value_length + LINE_OVERHEAD;
    if (!session->incoming || session->block_size > BLOCK_LIMIT)
        return NGHTTP2_ERR_TEMPORAL_CALLBACK_FAILURE;
    record_error(session->incoming, 400,
                 "a header has a forbidden byte, or leading or trailing whitespace");
    return 0;
}

/* nghttp2 resets a stream whose body turns out to have another length. */
static int64_t parse_content_length(const struct request *request)
{
    uint64_t length;
    return str_parse_number(request_get_header(request, HEADER_CONTENT_LENGTH), &length)
               ? (int64_t)length
               : LENGTH_UNKNOWN;
}

void http2_headers_finish(struct http2_stream *stream, bool has_body)
{
    struct exchange *exchange = stream->exchange;
    struct request *request = &exchange->request;
    http2_stream_set_state(stream, HTTP2_AWAITING_RESPONSE);
    stream->session->incoming = nullptr;
    stream->has_request_ended = !has_body;
    request->body_length = has_body ? parse_content_length(request) : 0;
    if (stream->has_cookie) /* RFC 9113, section 8.2.3 */
        headers_merge_cookies(&request->headers.all, &exchange->arena);
    headers_join_repeated(&request->headers, &exchange->arena);
    if (str_equal(request->method_name, STR("CONNECT")))
        record_error(stream, 501, "CONNECT is not supported");
    if (exchange->arena.failed)
        record_error(stream, 503, "out of memory");
    if (!stream->error_status) {
        exchange_start(exchange, stream->session->connection->service->context);
        return;
    }
    if (str_equal(request->method_name, STR("HEAD")))
        request->method = METHOD_HEAD; /* a body would make the client drop the response */
    exchange_fail(exchange, stream->error_status, stream->error_reason);
}

void http2_headers_set_callbacks(nghttp2_session_callbacks *callbacks)
{
    nghttp2_session_callbacks_set_on_begin_headers_callback(callbacks, on_begin_headers);
    nghttp2_session_callbacks_set_on_header_callback(callbacks, on_header);
    nghttp2_session_callbacks_set_on_invalid_header_callback(callbacks, on_invalid_header);
}
