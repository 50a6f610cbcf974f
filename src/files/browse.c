#include "files/browse.h"

#include "base/escape.h"
#include "files/checksum.h"
#include "files/listing.h"
#include "message/preconditions.h"
#include "message/qvalue.h"
#include "message/request_target.h"

#include <assert.h>

/* A directory's checksum lines are sent after this many bytes are hashed, so that the client sees
 * progress, and the event loop is not blocked when all checksums are cached. */
static constexpr size_t BATCH_BYTES = 4 * MIB;
static constexpr size_t BYTES_PER_ENTRY = 64 * KIB;

#define PLAIN_TEXT STR("text/plain; charset=utf-8")

static struct browse *get_browse(struct lookup *lookup)
{
    return CONTAINER_OF(lookup, struct browse, response.lookup);
}

/* The route's `header` option takes precedence, unless it declares the response immutable. */
static void add_cache_control(struct exchange *exchange)
{
    exchange_add_header(exchange, STR("Cache-Control"), STR("no-cache"));
    exchange->response.overrides_cache_control = config_route_is_immutable(exchange->route->config);
}

/* The Location is relative, so it is also correct behind a proxy that strips a prefix. The name is
 * escaped, so it cannot be read as a scheme or a host. */
void browse_redirect_to_directory(struct exchange *exchange)
{
    const struct request *request = &exchange->request;
    const char *slash = memrchr(request->path.data, '/', request->path.length);
    struct buffer path = {};
    escape_path(&path, str_skip(request->path, slash + 1 - request->path.data));
    exchange->arena.failed |= path.failed;
    struct str parts[] = {buffer_get_view(&path), request->query.data ? STR("/?") : STR("/"),
                          request->query};
    exchange_add_header(exchange, STR("Location"),
                        arena_join(&exchange->arena, parts, COUNT_OF(parts)));
    buffer_free(&path);
    add_cache_control(exchange);
    exchange_respond(exchange, 301, 0);
}

static void on_listing(struct lookup *lookup, struct listing *listing)
{
    struct exchange *exchange = lookup->exchange;
    struct validators current = {.etag = {listing->etag, ETAG_LENGTH}};
    int status = preconditions_evaluate(&exchange->request, current);
    get_browse(lookup)->listing = listing;
    exchange_add_header(exchange, STR("Vary"), STR("Accept"));
    if (status == 412) {
        exchange_fail(exchange, status, nullptr);
        return;
    }
    exchange_add_header(exchange, STR("ETag"), current.etag);
    add_cache_control(exchange);
    if (status)
        exchange_respond(exchange, status, 0);
    else
        exchange_respond_with_body(exchange, 200,
                                   listing->style.format == LISTING_JSON
                                       ? STR("application/json")
                                       : STR("text/html; charset=utf-8"),
                                   buffer_get_view(&listing->text));
}

void browse_send_listing(struct browse *browse)
{
    struct lookup *lookup = &browse->response.lookup;
    struct str accept_header = request_get_header(&lookup->exchange->request, HEADER_ACCEPT);
    bool prefers_json = qvalue_get_weight(accept_header, STR("application/json")) >
                        qvalue_get_weight(accept_header, STR("text/html"));
    listing_start(lookup, prefers_json ? LISTING_JSON : LISTING_HTML, on_listing);
}

static bool respond_with_checksums(struct exchange *exchange, int64_t length)
{
    add_cache_control(exchange);
    if (exchange_respond_if_conditional(exchange))
        return false;
    exchange_add_header(exchange, STR("Content-Type"), PLAIN_TEXT);
    return exchange_respond(exchange, 200, length);
}

static void append_line(struct lookup *lookup, const struct digest_value *value)
{
    const char *slash = memrchr(lookup->path.data, '/', lookup->path.length);
    checksum_append_line(&get_browse(lookup)->text, value,
                         str_skip(lookup->path, slash + 1 - lookup->path.data));
}

static void on_file_checksum(struct lookup *lookup, const struct digest_value *value)
{
    struct buffer *text = &get_browse(lookup)->text;
    append_line(lookup, value);
    lookup->exchange->arena.failed |= text->failed;
    if (respond_with_checksums(lookup->exchange, (int64_t)text->length))
        exchange_send(lookup->exchange, chunk_from_memory(buffer_get_view(text)), true);
}

static void continue_directory(struct browse *browse);

static void on_entry_checksum(struct lookup *lookup, const struct digest_value *value)
{
    append_line(lookup, value);
    get_browse(lookup)->batch_bytes += lookup->file->metadata.size;
    continue_directory(get_browse(lookup));
}

/* A file that was removed since the listing, or that cannot be downloaded, is skipped. */
static void on_entry_found(struct lookup *lookup, struct cache_entry *file)
{
    if (file->kind == FILE_REGULAR)
        checksum_start(lookup, get_browse(lookup)->algorithm, on_entry_checksum);
    else
        continue_directory(get_browse(lookup));
}

static void process_next_entry(struct browse *browse)
{
    struct lookup *lookup = &browse->response.lookup;
    struct exchange *exchange = lookup->exchange;
    if (browse->text.failed) {
        exchange_fail(exchange, 503, "out of memory");
    } else if (browse->names.length == 0 || browse->batch_bytes >= BATCH_BYTES) {
        exchange_send(exchange, chunk_from_memory(buffer_get_view(&browse->text)),
                      browse->names.length == 0);
    } else {
        struct str name = str_prefix(str_cut(&browse->names, '\0'), NAME_MAX);
        char *end = str_copy_to(browse->path + exchange->path_suffix.length, name);
        browse->batch_bytes += BYTES_PER_ENTRY;
        lookup_start(lookup, exchange, lookup->root, (struct str){browse->path, end - browse->path},
                     on_entry_found);
    }
}

/* A trampoline: entries that complete synchronously do not grow the stack. */
static void continue_directory(struct browse *browse)
{
    assert(browse->trampoline != TRAMPOLINE_REPEAT);
    if (browse->trampoline == TRAMPOLINE_RUNNING) {
        browse->trampoline = TRAMPOLINE_REPEAT;
        return;
    }
    do {
        browse->trampoline = TRAMPOLINE_RUNNING;
        process_next_entry(browse);
    } while (browse->trampoline == TRAMPOLINE_REPEAT);
    browse->trampoline = TRAMPOLINE_IDLE;
}

static void on_names(struct lookup *lookup, struct listing *listing)
{
    struct browse *browse = get_browse(lookup);
    struct exchange *exchange = lookup->exchange;
    browse->listing = listing;
    browse->names = buffer_get_view(&listing->text);
    browse->path = arena_allocate(&exchange->arena, exchange->path_suffix.length + NAME_MAX);
    if (!respond_with_checksums(exchange, LENGTH_UNKNOWN))
        return;
    str_copy_to(browse->path, exchange->path_suffix);
    continue_directory(browse);
}

static void on_target_found(struct lookup *lookup, struct cache_entry *file)
{
    struct exchange *exchange = lookup->exchange;
    bool has_slash = str_ends_with(exchange->path_suffix, STR("/"));
    if (file->kind == FILE_REGULAR && !has_slash)
        checksum_start(lookup, get_browse(lookup)->algorithm, on_file_checksum);
    else if (file->kind != FILE_DIRECTORY || !exchange->route->config->directory.listing)
        exchange_fail(exchange, lookup_get_error_status(file), nullptr);
    else if (has_slash)
        listing_start(lookup, LISTING_NAMES, on_names);
    else
        browse_redirect_to_directory(exchange);
}

bool browse_handle_checksum_query(struct browse *browse, struct exchange *exchange,
                                  struct document_root *root)
{
    struct str query = exchange->request.query, name, path = exchange->path_suffix;
    if (!exchange->route->config->directory.checksums ||
        !request_target_next_parameter(&query, STR("checksum"), &exchange->arena, &name))
        return false;
    path.length -= str_ends_with(path, STR("/"));
    if (digest_find(name, &browse->algorithm))
        lookup_start(&browse->response.lookup, exchange, root, path, on_target_found);
    else
        exchange_fail(exchange, 400, "the checksum parameter must be one of " DIGEST_NAMES);
    return true;
}

void browse_on_sent(struct browse *browse)
{
    if (!browse->listing) {
        file_response_on_sent(&browse->response);
        return;
    }
    browse->text.length = browse->batch_bytes = 0;
    continue_directory(browse);
}

void browse_dispose(struct browse *browse)
{
    listing_release(browse->listing);
    if (browse->text.data)
        buffer_free(&browse->text);
    file_response_dispose(&browse->response);
}
