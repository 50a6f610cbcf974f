#include "files/route_history.h"

#include "base/shared_resource.h"

#include <stdlib.h>
#include <xxhash.h>

#define RESOURCE_NAME STR("route history 1")

/* The shared resource is an array of these, sorted by `key`. */
struct record {
    uint64_t key; /* a hash of the route's name and directory */
    time_t change_time;
};

static struct str get_directory(const struct route_config *route)
{
    return route->files.directory.length ? route->files.directory : route->store.directory;
}

static uint64_t get_key(const struct route_config *route)
{
    struct str directory = get_directory(route);
    return XXH3_64bits_withSeed(directory.data, directory.length,
                                XXH3_64bits(route->name.data, route->name.length));
}

static int compare_records(const void *left, const void *right)
{
    return memcmp(left, right, sizeof(uint64_t));
}

time_t route_history_get_change_time(const struct route_config *route)
{
    const struct shared_resource *resource = shared_resource_find(RESOURCE_NAME);
    if (!resource)
        return 0;
    struct record record = {get_key(route), time(nullptr)};
    size_t count = resource->bytes.length / sizeof record;
    const void *match =
        count ? bsearch(&record, resource->bytes.data, count, sizeof record, compare_records)
              : nullptr;
    if (match) /* the bytes may be unaligned */
        memcpy(&record, match, sizeof record);
    return record.change_time;
}

bool route_history_publish(const struct config *config, struct error_message *error_message)
{
    struct record *records = calloc(config->route_count + 1, sizeof *records);
    if (!records)
        return error_message_set(error_message, "out of memory");
    size_t count = 0;
    for (size_t index = 0; index < config->route_count; index++) {
        const struct route_config *route = &config->routes[index];
        if (get_directory(route).length)
            records[count++] =
                (struct record){get_key(route), route_history_get_change_time(route)};
    }
    qsort(records, count, sizeof *records, compare_records);
    bool is_set = shared_resource_set_bytes(
        RESOURCE_NAME, (struct str){(const char *)records, count * sizeof *records});
    free(records);
    return is_set || error_message_set(error_message, "out of memory");
}
