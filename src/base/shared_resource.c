#include "base/shared_resource.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

struct list shared_resources = LIST_INITIALIZER(shared_resources);
static struct hash_table by_name;
static uint64_t latest_version;

struct shared_resource *shared_resource_find(struct str name)
{
    struct hash_table_link *link = hash_table_find(&by_name, name);
    return link ? CONTAINER_OF(link, struct shared_resource, table_link) : nullptr;
}

static struct shared_resource *find_or_add_resource(struct str name)
{
    struct shared_resource *resource = shared_resource_find(name);
    if (resource || !(resource = calloc(1, sizeof *resource + name.length + 1)))
        return resource;
    str_copy_to((char *)(resource + 1), name);
    resource->name = (struct str){(char *)(resource + 1), name.length};
    resource->descriptor = -1;
    if (hash_table_insert(&by_name, &resource->table_link, resource->name))
        return resource;
    free(resource);
    return nullptr;
}

static void clear_value(struct shared_resource *resource)
{
    if (resource->bytes.data) {
        explicit_bzero((char *)resource->bytes.data, resource->bytes.length);
        free((char *)resource->bytes.data);
    }
    if (resource->descriptor >= 0)
        close(resource->descriptor);
    list_remove(&resource->link);
}

static bool set_value(struct str name, struct str bytes, int descriptor)
{
    struct shared_resource *resource = find_or_add_resource(name);
    if (!resource)
        return false;
    clear_value(resource);
    resource->bytes = bytes;
    resource->descriptor = descriptor;
    resource->version = ++latest_version;
    list_append(&shared_resources, &resource->link);
    if (resource->on_change)
        resource->on_change(resource);
    return true;
}

bool shared_resource_set_bytes(struct str name, struct str bytes)
{
    const struct shared_resource *resource = shared_resource_find(name);
    if (resource && !resource->bytes.data == !bytes.data && str_equal(resource->bytes, bytes))
        return true;
    char *copy = nullptr;
    if (bytes.data) {
        if (!(copy = malloc(bytes.length + 1)))
            return false;
        *str_copy_to(copy, bytes) = '\0';
    }
    if (set_value(name, (struct str){copy, bytes.length}, -1))
        return true;
    free(copy);
    return false;
}

bool shared_resource_set_descriptor(struct str name, int descriptor)
{
    if (set_value(name, (struct str){}, descriptor))
        return true;
    close(descriptor);
    return false;
}

/* Sealed, or one worker could truncate it and crash every other process. */
static bool create_shared_memory(struct str name, size_t size)
{
    int descriptor = memfd_create("reactord", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    if (descriptor < 0)
        return false;
    if (ftruncate(descriptor, size) == 0 &&
        fcntl(descriptor, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) == 0)
        return shared_resource_set_descriptor(name, descriptor);
    close(descriptor);
    return false;
}

void *shared_resource_map(struct str name, size_t size)
{
    if (!shared_resource_find(name) && !create_shared_memory(name, size))
        return nullptr;
    int descriptor = shared_resource_find(name)->descriptor;
    void *memory = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0);
    return memory == MAP_FAILED ? nullptr : memory;
}

void shared_resource_remove(struct shared_resource *resource)
{
    clear_value(resource);
    hash_table_remove(&by_name, &resource->table_link);
    free(resource);
}

uint64_t shared_resources_get_version(void)
{
    return latest_version;
}
