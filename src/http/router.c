/* Routes are stored in a trie whose first level is the host and whose other levels are path
 * segments, so the cost of a lookup depends on the path's depth and not on the number of routes. */
#include "http/router.h"

#include "http/route_rules.h"

#include <stdlib.h>

struct node {
    struct str key; /* a segment; or a host, ".example.com" for a wildcard */
    const struct route_link *routes;
    struct node *children; /* sorted by key */
    size_t count;
};

struct tree {
    struct node hosts, any_host;
};

struct router {
    const struct listener_config *listener;
    struct tree exact, folded; /* the second has every prefix in lower case */
    struct arena arena;        /* those prefixes, and the links */
    bool has_access_rules;
};

/* Returns the index of `key`, or the index at which to insert it. */
static size_t search_children(const struct node *parent, struct str key, bool *found)
{
    size_t low = 0, high = parent->count;
    *found = false;
    while (low < high) {
        size_t middle = (low + high) / 2;
        int order = str_compare(key, parent->children[middle].key);
        if (order == 0) {
            *found = true;
            return middle;
        }
        if (order < 0)
            high = middle;
        else
            low = middle + 1;
    }
    return low;
}

static const struct node *find_child(const struct node *parent, struct str key)
{
    bool found;
    size_t index = search_children(parent, key, &found);
    return found ? &parent->children[index] : nullptr;
}

static struct node *find_or_add_child(struct node *parent, struct str key)
{
    bool found;
    size_t index = search_children(parent, key, &found);
    if (found)
        return &parent->children[index];
    struct node *children = reallocarray(parent->children, parent->count + 1, sizeof *children);
    if (!children)
        return nullptr;
    parent->children = children;
    memmove(children + index + 1, children + index, (parent->count++ - index) * sizeof *children);
    children[index] = (struct node){.key = key};
    return &children[index];
}

static bool add_to_tree(struct tree *tree, const struct route *route, struct str prefix,
                        struct arena *arena)
{
    struct str host = route->config->host;
    struct node *node = &tree->any_host;
    if (host.length)
        node = find_or_add_child(&tree->hosts, str_skip(host, host.data[0] == '*'));
    str_cut(&prefix, '/');
    while (node && prefix.length)
        node = find_or_add_child(node, str_cut(&prefix, '/'));
    struct route_link *link = arena_allocate(arena, sizeof *link);
    if (!node || !link)
        return false;
    *link = (struct route_link){route, node->routes};
    node->routes = link;
    return true;
}

static bool add_route(struct router *router, const struct route *route)
{
    struct str prefix = route->config->prefix;
    char *folded = arena_allocate(&router->arena, prefix.length);
    for (size_t index = 0; folded && index < prefix.length; index++)
        folded[index] = str_lower(prefix.data[index]);
    router->has_access_rules |= route_rules_are_present(route->config);
    return folded && add_to_tree(&router->exact, route, prefix, &router->arena) &&
           add_to_tree(&router->folded, route, (struct str){folded, prefix.length}, &router->arena);
}

struct router *router_create(const struct route *routes, size_t count,
                             const struct listener_config *listener)
{
    struct router *router = calloc(1, sizeof *router);
    if (router)
        router->listener = listener;
    for (size_t index = 0; router && index < count; index++)
        if (config_route_has_listener(routes[index].config, listener) &&
            !add_route(router, &routes[index])) {
            router_free(router);
            return nullptr;
        }
    return router;
}

static const struct route_link *find_longest_prefix(const struct node *node, struct str path)
{
    const struct route_link *routes = nullptr;
    for (path = str_skip(path, 1); node; node = find_child(node, str_cut(&path, '/'))) {
        if (node->routes)
            routes = node->routes;
        if (node->count == 0 || path.length == 0)
            break;
    }
    return routes;
}

static const struct route_link *find_in_tree(const struct tree *tree, struct str host,
                                             struct str path)
{
    /* Tries the exact host, then each shorter suffix that starts with a dot. */
    while (tree->hosts.count && host.length) {
        const struct route_link *routes = find_longest_prefix(find_child(&tree->hosts, host), path);
        if (routes)
            return routes;
        const char *dot = memchr(host.data + 1, '.', host.length - 1);
        host = str_skip(host, dot ? (size_t)(dot - host.data) : host.length);
    }
    return find_longest_prefix(&tree->any_host, path);
}

const struct route *router_find(const struct router *router, struct str host, struct str path)
{
    const struct route_link *link = find_in_tree(&router->exact, host, path);
    return link ? link->route : nullptr;
}

const struct route_link *router_find_folded(const struct router *router, struct str host,
                                            struct str path)
{
    return find_in_tree(&router->folded, host, path);
}

bool router_has_access_rules(const struct router *router)
{
    return router->has_access_rules;
}

const struct listener_config *router_get_listener(const struct router *router)
{
    return router->listener;
}

static void free_children(struct node *node)
{
    for (size_t index = 0; index < node->count; index++)
        free_children(&node->children[index]);
    free(node->children);
}

static void free_tree(struct tree *tree)
{
    free_children(&tree->hosts);
    free_children(&tree->any_host);
}

void router_free(struct router *router)
{
    if (!router)
        return;
    free_tree(&router->exact);
    free_tree(&router->folded);
    arena_free(&router->arena);
    free(router);
}
