/* The predicates of config.h, which both the builder and the other layers use. */
#include "config/config.h"

bool config_route_has_listener(const struct route_config *route,
                               const struct listener_config *listener)
{
    for (size_t index = 0; index < route->listeners.count; index++)
        if (str_equal(route->listeners.items[index], listener->name))
            return true;
    return route->listeners.count == 0 && !listener->tcp;
}

bool config_route_is_immutable(const struct route_config *route)
{
    const struct config_headers *headers = &route->header;
    for (size_t index = 0; index < headers->count; index++)
        if (str_equal_nocase(headers->items[index].name, STR("Cache-Control")) &&
            str_list_has(headers->items[index].value, STR("immutable")))
            return true;
    return false;
}

bool config_networks_include(const struct cidr_list *wider, const struct cidr_list *narrower)
{
    for (size_t index = 0; index < narrower->count; index++)
        if (!cidr_list_encloses(wider, &narrower->items[index]))
            return false;
    return true;
}

bool config_routes_share_backend(const struct route_config *left, const struct route_config *right)
{
    for (size_t index = 0; index < left->upstream.backends.count; index++)
        for (size_t other = 0; other < right->upstream.backends.count; other++)
            if (str_equal(left->upstream.backends.items[index].key,
                          right->upstream.backends.items[other].key))
                return true;
    return false;
}
