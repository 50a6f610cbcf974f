#include "config/excluded_paths.h"

#include "config/path_segments.h"
#include "config/values.h"

#include <stdlib.h>
#include <strings.h>

static int compare_paths(const void *left_pointer, const void *right_pointer)
{
    const struct str *left = left_pointer, *right = right_pointer;
    if (left->length != right->length)
        return left->length < right->length ? -1 : 1;
    return strncasecmp(left->data, right->data, left->length);
}

bool excluded_paths_contain(const struct config_strings *excluded_paths, struct str path)
{
    for (; excluded_paths->count && path.length; path_remove_last_segment(&path))
        if (bsearch(&path, excluded_paths->items, excluded_paths->count, sizeof path,
                    compare_paths))
            return true;
    return false;
}

/* Whether `inner` receives every request below its prefix that would otherwise go to `outer`, which
 * matches that prefix. */
static bool is_shadowing(const struct config *config, const struct route_config *inner,
                         const struct route_config *outer)
{
    if (inner->prefix.length == outer->prefix.length || !str_equal(inner->host, outer->host))
        return false;
    for (size_t index = 0; index < config->listener_count; index++) {
        const struct listener_config *listener = &config->listeners[index];
        if (config_route_has_listener(outer, listener) &&
            !config_route_has_listener(inner, listener))
            return false;
    }
    return true;
}

void excluded_paths_build(struct config *config, const struct route_index *routes)
{
    for (size_t index = 0; index < config->route_count; index++) {
        const struct route_config *inner = &config->routes[index];
        if (!inner->store.directory.data &&
            !(inner->files.directory.data && config_route_is_private(inner)))
            continue;
        struct route_matches matches = {
            .index = routes, .host = inner->host, .path = inner->prefix};
        for (struct route_config *outer; (outer = route_matches_next(&matches));)
            if (config_route_get_directory(outer).data && is_shadowing(config, inner, outer) &&
                !value_append(&config->arena, &outer->excluded_paths,
                              str_skip(inner->prefix, outer->prefix.length)))
                return;
    }
    for (size_t index = 0; index < config->route_count; index++) {
        struct config_strings *excluded_paths = &config->routes[index].excluded_paths;
        if (excluded_paths->count)
            qsort(excluded_paths->items, excluded_paths->count, sizeof *excluded_paths->items,
                  compare_paths);
    }
}
