#include "files/file_response.h"

#include "files/checksum.h"
#include "files/compressed_variants.h"
#include "files/date_wait.h"
#include "files/file_stream.h"
#include "files/promote.h"
#include "message/digest_headers.h"
#include "message/preconditions.h"

#include <errno.h>
#include <inttypes.h>

static void add_selected_headers(struct file_response *response, struct str names)
{
    const struct prepared_headers *headers = &response->representation->headers;
    for (const struct header *item = headers->items; item < headers->items + headers->count; item++)
        if (str_list_has(names, item->name))
            exchange_add_header(response->lookup.exchange, item->name, item->value);
}

/* Adds the representation's headers without its default Cache-Control. */
static void add_headers_without_policy(struct file_response *response)
{
    struct exchange *exchange = response->lookup.exchange;
    struct prepared_headers *headers = arena_allocate(&exchange->arena, sizeof *headers);
    if (!headers)
        return; /* exchange_respond reports the failed allocation */
    *headers = headers_omit_last(response->representation->headers);
    exchange_add_prepared_headers(exchange, headers);
}

static bool send_headers(struct file_response *response, uint64_t length)
{
    struct exchange *exchange = response->lookup.exchange;
    bool needs_cache_control = response->cache_control.data != nullptr;
    if (response->error_status) {
        add_selected_headers(response, STR("Content-Type,Content-Encoding,Vary"));
    } else if (response->status == 304) {
        exchange_add_header(exchange, STR("ETag"),
                            representation_get_etag(response->representation));
        if (response->lookup.file->is_compressible)
            exchange_add_header(exchange, STR("Vary"), STR("Accept-Encoding"));
    } else if (response->multipart_type.data) {
        add_selected_headers(response, STR("ETag,Last-Modified,Vary,Accept-Ranges"));
        exchange_add_header(exchange, STR("Content-Type"), response->multipart_type);
    } else if (str_equal(response->cache_control, DEFAULT_CACHE_CONTROL)) {
        exchange_add_prepared_headers(exchange, &response->representation->headers);
        needs_cache_control = false;
    } else {
        add_headers_without_policy(response);
    }
    if (response->content_range.data)
        exchange_add_header(exchange, STR("Content-Range"), response->content_range);
    if (response->digest.data)
        exchange_add_header(exchange, STR("Repr-Digest"), response->digest);
    if (needs_cache_control)
        exchange_add_header(exchange, STR("Cache-Control"), response->cache_control);
    return exchange_respond(exchange, response->status, (int64_t)length);
}

static void start_stream(struct file_response *response)
{
    if (send_headers(response, file_stream_get_length(response->stream)))
        file_stream_send_next(response->stream);
}

static void on_opened(struct exchange *exchange, void *context, struct job *)
{
    struct file_response *response = context;
    int error = response->stream->error;
    if (!error) {
        start_stream(response);
    } else if (error == ESTALE) {
        file_stream_close(response->stream);
        response->stream = nullptr;
        response->content_range = response->multipart_type = (struct str){};
        lookup_retry(&response->lookup);
    } else {
        exchange_fail(exchange, error == EIO ? 500 : 503, "the file is temporarily unavailable");
    }
}

static void open_stream(struct exchange *, void *context)
{
    struct file_response *response = context;
    if (response->representation->body.data)
        start_stream(response);
    else
        file_stream_fetch(response->stream, on_opened, response);
}

static void send_parts(struct file_response *response, struct body_part *parts, size_t count)
{
    struct exchange *exchange = response->lookup.exchange;
    const struct cached_body *body = &response->representation->body;
    if (!exchange->arena.failed)
        response->stream = file_stream_create(exchange, response->lookup.file, body, parts, count);
    if (!response->stream) {
        exchange_fail(exchange, 503, "out of memory");
        return;
    }
    struct timed_wait *promotion =
        body->data
            ? nullptr
            : promote_record_download(response->lookup.file, response->stream->remaining_bytes);
    if (!exchange_wait_join(&response->lookup.wait, exchange, promotion, open_stream, response))
        open_stream(exchange, response);
}

static void send_range(struct file_response *response, struct range range)
{
    struct exchange *exchange = response->lookup.exchange;
    const struct cached_body *body = &response->representation->body;
    if (body->data || exchange->request.method == METHOD_HEAD) {
        /* A small body is stored inline in its entry, so the cache cannot reject or evict it. */
        if (!response->lookup.file->is_cached && body->data && !body->offset)
            exchange->handler_usage.bytes = body->length;
        if (send_headers(response, range.length))
            exchange_send(exchange, cached_body_get_chunk(body, range.start, range.length), true);
        return;
    }
    struct body_part *part = arena_allocate(&exchange->arena, sizeof *part);
    if (part)
        *part = (struct body_part){.range = range};
    send_parts(response, part, 1);
}

static struct str format_content_range(struct file_response *response, struct range range)
{
    return arena_printf(&response->lookup.exchange->arena, "bytes %" PRIu64 "-%" PRIu64 "/%zu",
                        range.start, range.start + range.length - 1,
                        response->representation->body.length);
}

/* The boundary is the ETag's digits, a hash that the content practically cannot contain. */
static void send_multipart(struct file_response *response, const struct ranges *ranges)
{
    struct arena *arena = &response->lookup.exchange->arena;
    struct str type = response->representation->items[REPRESENTATION_TYPE_INDEX].value;
    struct str boundary = {representation_get_etag(response->representation).data + 1,
                           ETAG_LENGTH - 2};
    struct body_part *parts = arena_allocate_zeroed(arena, (ranges->count + 1) * sizeof *parts);
    for (size_t index = 0; parts && index < ranges->count; index++) {
        struct str range = format_content_range(response, ranges->items[index]);
        parts[index].range = ranges->items[index];
        parts[index].text = arena_printf(
            arena, "%s--%.*s\r\nContent-Type: %.*s\r\nContent-Range: %.*s\r\n\r\n",
            index ? "\r\n" : "", STR_PRINTED(boundary), STR_PRINTED(type), STR_PRINTED(range));
    }
    if (parts)
        parts[ranges->count].text = arena_printf(arena, "\r\n--%.*s--\r\n", STR_PRINTED(boundary));
    response->multipart_type =
        arena_printf(arena, "multipart/byteranges; boundary=%.*s", STR_PRINTED(boundary));
    send_parts(response, parts, ranges->count + 1);
}

static void send_ranges(struct file_response *response, struct str range_header)
{
    struct exchange *exchange = response->lookup.exchange;
    size_t size = response->representation->body.length;
    struct ranges ranges;
    response->status = range_parse(range_header, size, &ranges);
    if (response->lookup.file->is_gzipped && ranges.count > 1)
        response->status = 200; /* Content-Encoding would apply to the multipart body */
    if (response->status == 200) {
        send_range(response, (struct range){0, size});
    } else if (response->status == 416) {
        exchange_add_header(exchange, STR("Content-Range"),
                            arena_printf(&exchange->arena, "bytes */%zu", size));
        exchange_fail(exchange, 416, nullptr);
    } else if (ranges.count == 1) {
        response->content_range = format_content_range(response, ranges.items[0]);
        send_range(response, ranges.items[0]);
    } else {
        send_multipart(response, &ranges);
    }
}

/* All codings have the same Last-Modified, so a date cannot show that the client has the identity
 * coding. */
static bool is_range_allowed(const struct file_response *response, struct validators current)
{
    const struct request *request = &response->lookup.exchange->request;
    if (compressed_variants_may_apply(response->lookup.file,
                                      request_get_header(request, HEADER_ACCEPT_ENCODING)))
        current.shares_date = true;
    return preconditions_allow_range(request, current);
}

/* Returns true if a precondition or a Range header determined the response. */
static bool handle_conditions_and_ranges(struct file_response *response)
{
    struct exchange *exchange = response->lookup.exchange;
    const struct request *request = &exchange->request;
    struct str range = request_get_header(request, HEADER_RANGE);
    if (response->error_status || (!range.data && !preconditions_are_present(request)))
        return false;
    const struct cache_entry *file = response->lookup.file;
    struct validators current = {representation_get_etag(response->representation), file->date,
                                 file->shares_date || response->is_fallback};
    response->status = preconditions_evaluate(request, current);
    if (response->status == 304)
        send_headers(response, 0);
    else if (response->status)
        exchange_fail(exchange, response->status, nullptr);
    else if (range.data && request->method == METHOD_GET && is_range_allowed(response, current))
        send_ranges(response, range);
    else
        return false;
    return true;
}

static void send_file(struct file_response *response);

static void on_variant_wait_end(struct exchange *, void *response)
{
    send_file(response);
}

/* Returns nullptr if it suspended the exchange. Inlined, `pending` would add a stack canary to
 * every response. */
[[gnu::noinline]] static const struct representation *select_variant(struct file_response *response,
                                                                     struct str accept_header)
{
    struct lookup *lookup = &response->lookup;
    struct timed_wait *pending = nullptr;
    const struct representation *best =
        compressed_variants_select(lookup->file, accept_header, &pending);
    bool is_suspended = pending && exchange_wait_join(&lookup->wait, lookup->exchange, pending,
                                                      on_variant_wait_end, response);
    return is_suspended ? nullptr : best;
}

/* Ranges apply only to the identity coding, so a resumed download cannot mix representations. */
static const struct representation *select_representation(struct file_response *response)
{
    struct cache_entry *file = response->lookup.file;
    const struct request *request = &response->lookup.exchange->request;
    if (!file->is_compressible || response->digest.data ||
        request_get_header(request, HEADER_RANGE).data)
        return &file->plain;
    struct str accept_header = request_get_header(request, HEADER_ACCEPT_ENCODING);
    return accept_header.data ? select_variant(response, accept_header) : &file->plain;
}

static void send_file(struct file_response *response)
{
    response->representation = select_representation(response);
    if (!response->representation || handle_conditions_and_ranges(response))
        return;
    response->status = response->error_status ? response->error_status : 200;
    send_range(response, (struct range){0, response->representation->body.length});
}

static void on_digest(struct lookup *lookup, const struct digest_value *value)
{
    struct file_response *response = CONTAINER_OF(lookup, struct file_response, lookup);
    response->digest = digest_headers_format(&lookup->exchange->arena, value);
    send_file(response);
}

void file_response_start(struct file_response *response)
{
    const struct exchange *exchange = response->lookup.exchange;
    struct str want_digest = request_get_header(&exchange->request, HEADER_WANT_REPR_DIGEST);
    enum digest_algorithm algorithm;
    if (response->lookup.file->shares_date && date_wait_start(&response->lookup))
        return;
    response->digest = (struct str){};
    if (want_digest.data && exchange->route->config->directory.checksums &&
        !response->error_status && digest_headers_choose(want_digest, &algorithm))
        checksum_start(&response->lookup, algorithm, on_digest);
    else
        send_file(response);
}

void file_response_on_sent(struct file_response *response)
{
    file_stream_send_next(response->stream);
}

void file_response_dispose(struct file_response *response)
{
    if (response->stream)
        file_stream_close(response->stream);
    lookup_end(&response->lookup);
}
