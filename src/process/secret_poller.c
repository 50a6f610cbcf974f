#include "process/secret_poller.h"

#include "base/arena.h"
#include "base/log.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>
#include <xxhash.h>

struct watch {
    struct list link;
    struct hash_table_link table_link;
    struct arena arena;
    struct secret secret;
    unsigned reference_count;
    /* Hashes of the contents, or of the error message if the read failed. */
    uint64_t last_hash, published_hash;
};

/* The result of reading a secret's files once. */
struct snapshot {
    struct buffer bytes;
    bool is_complete;
    bool is_resource_exhausted; /* memory or descriptors */
    struct error_message error_message;
};

static struct list watches = LIST_INITIALIZER(watches);
static struct hash_table by_name;

static bool read_file(const char *path, struct buffer *content, struct error_message *error_message)
{
    /* O_NONBLOCK, or opening a FIFO would wait for a writer. */
    int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
    if (descriptor < 0)
        return error_message_set(error_message, "cannot read %s: %s", path, strerror(errno));
    struct stat status;
    bool is_regular = fstat(descriptor, &status) == 0 && S_ISREG(status.st_mode);
    int error = is_regular ? buffer_read(content, descriptor, SECRET_MAX_FILE_SIZE) : 0;
    close(descriptor);
    if (!is_regular)
        return error_message_set(error_message, "%s is not a file", path);
    if (error == EFBIG)
        return error_message_set(error_message, "%s is larger than %d MiB", path,
                                 SECRET_MAX_FILE_SIZE / MIB);
    return !error || error_message_set(error_message, "cannot read %s: %s", path, strerror(error));
}

/* Returns a hash of the result. */
static uint64_t read_files(const struct secret *secret, struct snapshot *snapshot)
{
    *snapshot = (struct snapshot){.is_complete = true};
    errno = 0;
    for (size_t index = 0;
         snapshot->is_complete && index < SECRET_MAX_FILES && secret->paths[index].data; index++) {
        struct buffer content = {};
        snapshot->is_complete =
            read_file(secret->paths[index].data, &content, &snapshot->error_message);
        secret_append_content(&snapshot->bytes, buffer_get_view(&content));
        buffer_free(&content);
    }
    if (snapshot->bytes.failed)
        snapshot->is_complete = error_message_set(&snapshot->error_message, "out of memory");
    snapshot->is_resource_exhausted =
        snapshot->bytes.failed || (!snapshot->is_complete && error_is_resource_exhaustion(errno));
    struct str result = snapshot->is_complete ? buffer_get_view(&snapshot->bytes)
                                              : str_from(snapshot->error_message.text);
    return XXH3_64bits(result.data, result.length);
}

static bool validate_snapshot(const struct secret *secret, struct snapshot *snapshot)
{
    struct str contents[SECRET_MAX_FILES];
    return snapshot->is_complete &&
           secret_split_contents(buffer_get_view(&snapshot->bytes), contents) &&
           secret->kind->check(secret, contents, &snapshot->error_message);
}

bool secret_poller_validate(const struct secret *secret, struct error_message *error_message)
{
    struct snapshot snapshot;
    read_files(secret, &snapshot);
    bool is_valid = validate_snapshot(secret, &snapshot);
    buffer_free(&snapshot.bytes);
    if (!is_valid)
        *error_message = snapshot.error_message;
    return is_valid;
}

static bool publish_snapshot(struct watch *watch, struct snapshot *snapshot)
{
    const struct secret *secret = &watch->secret;
    struct str name = watch->table_link.key;
    const struct shared_resource *resource = shared_resource_find(name);
    errno = 0;
    if (validate_snapshot(secret, snapshot)) {
        if (resource && !str_equal(resource->bytes, buffer_get_view(&snapshot->bytes)))
            log_info("using the new %s in %s", secret->kind->name, secret->paths[0].data);
        return shared_resource_set_bytes(name, buffer_get_view(&snapshot->bytes));
    }
    if (errno == ENOMEM)
        return false; /* not validated; these contents must be validated again */
    if (secret->kind->is_line_based && snapshot->is_complete) {
        log_error("using only the valid lines of the %s: %s", secret->kind->name,
                  snapshot->error_message.text);
        return shared_resource_set_bytes(name, buffer_get_view(&snapshot->bytes));
    }
    if (secret->kind->retains_last_valid && resource && resource->bytes.data) {
        log_error("keeping the last good %s: %s", secret->kind->name, snapshot->error_message.text);
        return true;
    }
    log_error("no usable %s: %s", secret->kind->name, snapshot->error_message.text);
    return shared_resource_set_bytes(name, (struct str){});
}

/* Returns false while there is an unpublished change. One read that fails for lack of resources
 * does not indicate a file error, so it must not withdraw them from the workers. */
static bool poll_secret(struct watch *watch, bool should_publish_now)
{
    struct snapshot snapshot;
    uint64_t hash = read_files(&watch->secret, &snapshot);
    bool is_stable =
        should_publish_now ? !snapshot.is_resource_exhausted : hash == watch->last_hash;
    if (hash != watch->published_hash && is_stable && publish_snapshot(watch, &snapshot))
        watch->published_hash = hash;
    watch->last_hash = hash;
    buffer_free(&snapshot.bytes);
    return hash == watch->published_hash;
}

bool secret_poller_poll(void)
{
    bool has_pending_change = false;
    list_for_each (struct watch, watch, &watches, link)
        has_pending_change |= !poll_secret(watch, false);
    return has_pending_change;
}

static struct watch *create_watch(const struct secret *secret, struct str name)
{
    struct arena arena = {};
    struct secret copy = *secret;
    for (size_t index = 0; index < SECRET_MAX_FILES && secret->paths[index].data; index++)
        copy.paths[index] = arena_copy(&arena, secret->paths[index]);
    name = arena_copy(&arena, name);
    struct watch *watch = arena_allocate_zeroed(&arena, sizeof *watch);
    if (arena.failed || !hash_table_insert(&by_name, &watch->table_link, name)) {
        arena_free(&arena);
        return nullptr;
    }
    watch->arena = arena;
    watch->secret = copy;
    list_append(&watches, &watch->link);
    return watch;
}

static struct watch *find_or_create_watch(const struct secret *secret)
{
    struct buffer name = {};
    secret_append_name(&name, secret);
    struct watch *watch = nullptr;
    if (!name.failed) {
        struct hash_table_link *link = hash_table_find(&by_name, buffer_get_view(&name));
        watch = link ? CONTAINER_OF(link, struct watch, table_link)
                     : create_watch(secret, buffer_get_view(&name));
    }
    buffer_free(&name);
    return watch;
}

static void release_watch(struct watch *watch)
{
    if (--watch->reference_count)
        return;
    struct shared_resource *resource = shared_resource_find(watch->table_link.key);
    if (resource)
        shared_resource_remove(resource);
    hash_table_remove(&by_name, &watch->table_link);
    list_remove(&watch->link);
    struct arena arena = watch->arena;
    arena_free(&arena);
}

bool secret_poller_add(const struct secret *secret)
{
    struct watch *watch = find_or_create_watch(secret);
    if (!watch)
        return false;
    watch->reference_count++;
    if (poll_secret(watch, true))
        return true;
    release_watch(watch);
    return false;
}

void secret_poller_remove(const struct secret *secret)
{
    struct shared_resource *resource = secret_get_resource(secret);
    if (resource)
        release_watch(
            CONTAINER_OF(hash_table_find(&by_name, resource->name), struct watch, table_link));
}
