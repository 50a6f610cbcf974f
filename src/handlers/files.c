/* `files = DIR`: selects the file for a request path. file_response.c sends it. */
#include "files/browse.h"
#include "files/route_history.h"
#include "handlers/handlers.h"
#include "message/qvalue.h"

#include <fnmatch.h>

struct files_request {
    struct browse browse;
    struct str directory; /* whose index files are being tried, with its slash */
    size_t next_index;
    bool is_directory_path, is_fallback;
};

static struct exchange *get_exchange(const struct files_request *request)
{
    return request->browse.response.lookup.exchange;
}

static const struct route_config *get_config(const struct files_request *request)
{
    return get_exchange(request)->route->config;
}

static struct files_request *get_request(struct lookup *lookup)
{
    return CONTAINER_OF(lookup, struct files_request, browse.response.lookup);
}

static void look_up_path(struct files_request *request, struct str prefix, struct str suffix,
                         lookup_found_fn *on_found)
{
    struct exchange *exchange = get_exchange(request);
    struct str path =
        suffix.length ? arena_join(&exchange->arena, (struct str[]){prefix, suffix}, 2) : prefix;
    lookup_start(&request->browse.response.lookup, exchange, exchange->route->context, path,
                 on_found);
}

static struct str find_cache_rule(const struct config_pairs *rules, const char *path)
{
    for (size_t index = 0; index < rules->count; index++) {
        struct str pattern = rules->items[index].name;
        if (fnmatch(pattern.data, str_contains(pattern, '/') ? path : basename(path), 0) == 0)
            return rules->items[index].value;
    }
    return (struct str){};
}

static bool has_expires_header(const struct route_config *config)
{
    for (size_t index = 0; index < config->header.count; index++)
        if (config->header.items[index].value.length &&
            str_equal_nocase(config->header.items[index].name, STR("Expires")))
            return true;
    return false;
}

/* The policy is that of the file that is sent, not of the request path. A fallback is never
 * immutable, since the next release may put a real file at its path. Without an explicit lifetime,
 * a cache would derive one from Last-Modified (RFC 9111, section 4.2.2). */
static void send_file(struct files_request *request, const struct cache_entry *file)
{
    const struct route_config *config = get_config(request);
    struct str policy =
        find_cache_rule(&config->files.cache_control, cache_entry_get_path(file).data);
    if (request->is_fallback &&
        (policy.data ? str_list_has(policy, STR("immutable")) : config_route_is_immutable(config)))
        policy = STR("no-cache");
    get_exchange(request)->response.overrides_cache_control = policy.data != nullptr;
    if (!policy.data && (file->is_html || !has_expires_header(config)))
        policy = DEFAULT_CACHE_CONTROL;
    request->browse.response.cache_control = policy;
    request->browse.response.is_fallback = request->is_fallback;
    file_response_start(&request->browse.response);
}

static void on_error_page(struct lookup *lookup, struct cache_entry *file)
{
    struct file_response *response = &get_request(lookup)->browse.response;
    response->cache_control = STR("no-cache");
    if (file->kind == FILE_REGULAR)
        file_response_start(response);
    else
        exchange_fail(lookup->exchange, response->error_status, nullptr);
}

static void send_error(struct files_request *request, int status)
{
    const struct config_pairs *pages = &get_config(request)->files.error_page;
    char digits[STR_NUMBER_SIZE];
    for (size_t index = 0; index < pages->count; index++) {
        if (str_equal(pages->items[index].name, str_format_number(digits, status))) {
            request->browse.response.error_status = status;
            look_up_path(request, pages->items[index].value, STR(""), on_error_page);
            return;
        }
    }
    exchange_fail(get_exchange(request), status, nullptr);
}

/* Browsers accept text/html explicitly only for navigations. A request that states no preference,
 * as from curl or a crawler, counts as a navigation unless its path has an extension. */
static bool is_navigation(const struct request *request)
{
    struct str accept_header = request_get_header(request, HEADER_ACCEPT);
    struct str destination = headers_find(&request->headers.all, STR("Sec-Fetch-Dest"));
    if (destination.data && !str_equal(destination, STR("empty")))
        return str_list_has(STR("document, frame, iframe"), destination);
    if (qvalue_get_weight(accept_header, STR("text/html")))
        return true;
    const char *name = memrchr(request->path.data, '/', request->path.length);
    return !destination.data && (!accept_header.data || str_equal(accept_header, STR("*/*"))) &&
           !str_contains(str_skip(request->path, name - request->path.data), '.');
}

static void try_indexes(struct files_request *request, struct str directory);

static void try_fallback(struct files_request *request)
{
    struct exchange *exchange = get_exchange(request);
    if (get_config(request)->files.spa && !request->is_fallback) {
        exchange_add_vary(exchange, STR("Accept, Sec-Fetch-Dest"));
        request->is_fallback = true;
        if (is_navigation(&exchange->request)) {
            try_indexes(request, STR("/"));
            return;
        }
    }
    send_error(request, 404);
}

static void on_directory_without_index(struct lookup *lookup, struct cache_entry *file)
{
    if (file->kind == FILE_DIRECTORY)
        browse_send_listing(&get_request(lookup)->browse);
    else
        try_fallback(get_request(lookup));
}

static void on_index(struct lookup *lookup, struct cache_entry *file)
{
    struct files_request *request = get_request(lookup);
    const struct config_strings *names = &get_config(request)->files.index;
    if (file->kind == FILE_REGULAR)
        send_file(request, file);
    else if (file->kind == FILE_HIDDEN || file->kind == FILE_FORBIDDEN)
        send_error(request, lookup_get_error_status(file));
    else if (request->next_index < names->count)
        look_up_path(request, request->directory, names->items[request->next_index++], on_index);
    else if (get_config(request)->directory.listing && !request->is_fallback)
        look_up_path(request, str_prefix(request->directory, request->directory.length - 1),
                     STR(""), on_directory_without_index);
    else
        try_fallback(request);
}

static void try_indexes(struct files_request *request, struct str directory)
{
    request->directory = directory;
    request->next_index = 1;
    look_up_path(request, directory, get_config(request)->files.index.items[0], on_index);
}

static void on_final_candidate(struct lookup *lookup, struct cache_entry *file)
{
    struct files_request *request = get_request(lookup);
    if (file->kind == FILE_REGULAR)
        send_file(request, file);
    else if (request->is_directory_path)
        browse_redirect_to_directory(lookup->exchange);
    else if (file->kind == FILE_MISSING || file->kind == FILE_DIRECTORY)
        try_fallback(request);
    else
        send_error(request, lookup_get_error_status(file));
}

/* Site generators write about.html next to a directory named about, so the page takes precedence.
 */
static void on_path(struct lookup *lookup, struct cache_entry *file)
{
    struct files_request *request = get_request(lookup);
    struct str path = lookup->exchange->path_suffix;
    request->is_directory_path = file->kind == FILE_DIRECTORY;
    if ((request->is_directory_path || file->kind == FILE_MISSING) &&
        get_config(request)->files.clean_urls && path.length)
        look_up_path(request, path, STR(".html"), on_final_candidate);
    else
        on_final_candidate(lookup, file);
}

static void on_start(struct exchange *exchange, void *state)
{
    struct files_request *request = state;
    request->browse.response.lookup.exchange = exchange;
    if (browse_handle_checksum_query(&request->browse, exchange, exchange->route->context))
        return;
    if (str_ends_with(exchange->path_suffix, STR("/")))
        try_indexes(request, exchange->path_suffix);
    else
        look_up_path(request, exchange->path_suffix, STR(""), on_path);
}

static void on_sent(struct exchange *, void *state)
{
    struct files_request *request = state;
    browse_on_sent(&request->browse);
}

static void on_dispose(void *state)
{
    struct files_request *request = state;
    browse_dispose(&request->browse);
}

static bool open_route(struct route *route, const struct config *config,
                       struct error_message *error_message)
{
    const struct route_config *route_config = route->config;
    struct document_root_options options = {
        .path = route_config->files.directory,
        .dotfiles = route_config->files.dotfiles,
        .outside_symlinks = route_config->files.outside_symlinks,
        .compress = route_config->files.compress,
        .media_types = route_config->directory.media_type,
        .excluded_paths = route_config->excluded_paths,
        .minimum_date = route_history_get_change_time(route_config)};
    route->context = document_root_open(&options, config, error_message);
    return route->context && (!route_config->directory.checksums || digests_init(error_message));
}

static void close_route(struct route *route)
{
    document_root_close(route->context);
}

const struct handler files_handler = {
    .methods = METHOD_GET | METHOD_HEAD,
    .state_size = sizeof(struct files_request),
    .open = open_route,
    .close = close_route,
    .start = on_start,
    .on_sent = on_sent,
    .dispose = on_dispose,
};
