/* `store = DIR`: serves files without index files or fallbacks, and accepts PUT and DELETE. */
#include "files/browse.h"
#include "files/route_history.h"
#include "handlers/handlers.h"
#include "store/upload.h"
#include "store/write_operation.h"

struct store_request {
    union {
        struct browse browse;
        struct upload *upload;
        struct write_operation deletion;
    };
    enum method method;
};

/* An uploader is not trusted as the site's author, so a page is sandboxed: it runs no script and
 * has an opaque origin. A file can be replaced or deleted at any time. */
static void send_file(struct file_response *response)
{
    struct exchange *exchange = response->lookup.exchange;
    struct str policy = STR("Content-Security-Policy");
    if (!headers_find(&exchange->response.headers, policy).data) { /* a lookup can be retried */
        exchange_add_header(exchange, policy, STR("sandbox"));
        exchange_add_header(exchange, STR("X-Content-Type-Options"), STR("nosniff"));
    }
    response->cache_control = STR("no-cache");
    file_response_start(response);
}

static void on_found(struct lookup *lookup, struct cache_entry *file)
{
    struct browse *browse = CONTAINER_OF(lookup, struct browse, response.lookup);
    struct exchange *exchange = lookup->exchange;
    bool has_slash = str_ends_with(exchange->path_suffix, STR("/"));
    if (file->kind == FILE_REGULAR && !has_slash)
        send_file(&browse->response);
    else if (file->kind != FILE_DIRECTORY || !exchange->route->config->directory.listing)
        exchange_fail(exchange, lookup_get_error_status(file), nullptr);
    else if (has_slash)
        browse_send_listing(browse);
    else
        browse_redirect_to_directory(exchange);
}

static void on_start(struct exchange *exchange, void *state)
{
    struct store_request *request = state;
    struct store *store = exchange->route->context;
    struct str path = exchange->path_suffix;
    path.length -= str_ends_with(path, STR("/"));
    request->method = exchange->request.method;
    if (request->method == METHOD_PUT)
        request->upload = upload_start(store, exchange);
    else if (request->method == METHOD_DELETE)
        write_operation_delete(&request->deletion, store, exchange);
    else if (!browse_handle_checksum_query(&request->browse, exchange, store->root))
        lookup_start(&request->browse.response.lookup, exchange, store->root, path, on_found);
}

static void on_body(struct exchange *, void *state, struct str fragment, bool is_last)
{
    upload_on_body(((struct store_request *)state)->upload, fragment, is_last);
}

static void on_dispose(void *state)
{
    struct store_request *request = state;
    if (request->method & (METHOD_GET | METHOD_HEAD))
        browse_dispose(&request->browse);
    else if (request->method == METHOD_PUT && request->upload)
        upload_end(request->upload);
}

static void on_sent(struct exchange *, void *state)
{
    struct store_request *request = state;
    browse_on_sent(&request->browse);
}

static bool open_route(struct route *route, const struct config *config,
                       struct error_message *error_message)
{
    const struct route_config *route_config = route->config;
    struct document_root_options options = {.path = route_config->store.directory,
                                            .is_writable = true,
                                            .media_types = route_config->directory.media_type,
                                            .excluded_paths = route_config->excluded_paths,
                                            .minimum_date =
                                                route_history_get_change_time(route_config)};
    struct document_root *root = document_root_open(&options, config, error_message);
    route->context = root ? store_open(route_config, root, config, error_message) : nullptr;
    return route->context != nullptr;
}

static void close_route(struct route *route)
{
    store_close(route->context);
}

const struct handler store_handler = {
    .methods = METHOD_GET | METHOD_HEAD | METHOD_PUT | METHOD_DELETE,
    .state_size = sizeof(struct store_request),
    .open = open_route,
    .close = close_route,
    .start = on_start,
    .on_body = on_body,
    .on_sent = on_sent,
    .dispose = on_dispose,
};
