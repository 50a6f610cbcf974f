#include "config/route_index.h"

#include "base/buffer.h"
#include "config/path_segments.h"

struct bucket {
    struct hash_table_link link;
    struct route_entry *first, **tail;
};

static struct bucket *find_bucket(const struct route_index *index, struct str key)
{
    struct hash_table_link *link = hash_table_find(&index->table, key);
    return link ? CONTAINER_OF(link, struct bucket, link) : nullptr;
}

void route_index_add(struct route_index *index, struct str key, struct route_config *route)
{
    struct route_entry *entry = arena_allocate(index->arena, sizeof *entry);
    if (index->arena->failed)
        return;
    struct bucket *bucket = find_bucket(index, key);
    if (!bucket) {
        bucket = arena_allocate(index->arena, sizeof *bucket);
        if (!bucket || !hash_table_insert(&index->table, &bucket->link, key)) {
            index->arena->failed = true;
            return;
        }
        bucket->tail = &bucket->first;
    }
    *entry = (struct route_entry){.route = route};
    *bucket->tail = entry;
    bucket->tail = &entry->next;
}

const struct route_entry *route_index_get(const struct route_index *index, struct str key)
{
    const struct bucket *bucket = find_bucket(index, key);
    return bucket ? bucket->first : nullptr;
}

void route_index_build(struct route_index *index, const struct config *config)
{
    for (size_t position = 0; position < config->route_count; position++) {
        struct route_config *route = &config->routes[position];
        struct str parts[] = {route_index_get_host_key(route->host), route->prefix};
        route_index_add(index, arena_join(index->arena, parts, COUNT_OF(parts)), route);
    }
}

bool route_index_widen_host(struct str *host)
{
    if (!host->length)
        return false;
    const char *dot = memchr(host->data + 1, '.', host->length - 1);
    *host = str_skip(*host, dot ? (size_t)(dot - host->data) : host->length);
    return true;
}

static bool advance_pattern(struct route_matches *matches)
{
    if (matches->is_started && path_remove_last_segment(&matches->prefix))
        return true;
    matches->prefix = matches->path;
    if (matches->is_started)
        return route_index_widen_host(&matches->host);
    matches->host = route_index_get_host_key(matches->host);
    matches->is_started = true;
    return true;
}

struct route_config *route_matches_next(struct route_matches *matches)
{
    if (matches->entry)
        matches->entry = matches->entry->next;
    struct buffer key = {};
    while (!matches->entry && advance_pattern(matches)) {
        key.length = 0;
        buffer_append(&key, matches->host);
        buffer_append(&key, matches->prefix);
        matches->entry = route_index_get(matches->index, buffer_get_view(&key));
    }
    matches->index->arena->failed |= key.failed;
    buffer_free(&key);
    return matches->entry ? matches->entry->route : nullptr;
}

struct route_config *route_index_find(const struct route_index *index,
                                      const struct listener_config *listener, struct str host,
                                      struct str path)
{
    struct route_matches matches = {.index = index, .host = host, .path = path};
    for (struct route_config *route; (route = route_matches_next(&matches));)
        if (config_route_has_listener(route, listener))
            return route;
    return nullptr;
}
