#include "files/document_root.h"

#include "base/buffer.h"
#include "files/cache.h"
#include "files/cache_revalidation.h"
#include "files/checksum.h"
#include "files/listing.h"
#include "files/media_type.h"
#include "files/protected_files.h"
#include "files/resolve.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

static struct list roots = LIST_INITIALIZER(roots);
static struct hash_table roots_by_key, queue_owners_by_path;
static size_t open_count;

static bool start_subsystems(const struct config *config, struct error_message *error_message)
{
    int descriptor = resolve_reopen("/");
    if (descriptor < 0 && (errno == ENOSYS || errno == EPERM))
        return error_message_set(error_message,
                                 "serving files needs openat2, from Linux 5.6; a sandbox such "
                                 "as systemd's RestrictSUIDSGID also blocks it");
    if (descriptor >= 0)
        close(descriptor);
    if (!protected_files_start(config))
        return error_message_set(error_message, "out of memory");
    inotify_watch_start();
    memfd_body_init();
    cache_start(config->server.cache_size);
    revalidation_init();
    timed_waits_init();
    listing_init();
    checksum_init();
    return true;
}

static void stop_subsystems(void)
{
    memfd_body_shut_down();
    listing_free_all();
    checksum_free_all();
    cache_stop();
    inotify_watch_stop();
    media_type_free_table();
    protected_files_stop();
    for (struct list *link; (link = list_shift(&roots));) {
        struct document_root *root = CONTAINER_OF(link, struct document_root, link);
        if (root->work_queue == &root->owned_work_queue)
            work_queue_close(root->work_queue);
        deadline_cancel(&root->sweep);
        hash_table_free(&root->files);
        shared_job_table_free(&root->loads);
        free(root);
    }
    hash_table_free(&roots_by_key);
    hash_table_free(&queue_owners_by_path);
}

/* Routes share a root if their keys are equal. */
static void append_key(struct buffer *key, const struct document_root_options *options)
{
    buffer_printf(key, "%d%d%d%d %jd %p ", options->dotfiles, options->outside_symlinks,
                  options->compress, options->is_writable, (intmax_t)options->minimum_date,
                  (void *)options->excluded_paths.items);
    for (size_t index = 0; index < options->media_types.count; index++) {
        const struct config_pair *rule = &options->media_types.items[index];
        buffer_printf(key, "%.*s %.*s\n", STR_PRINTED(rule->name), STR_PRINTED(rule->value));
    }
    buffer_append(key, options->path);
}

/* After a failure, `roots` may own a root that is in neither table. */
static struct document_root *create_root(const struct document_root_options *options,
                                         struct str key)
{
    struct document_root *root = malloc(sizeof *root + key.length);
    if (!root)
        return nullptr;
    *root = (struct document_root){.options = *options, .work_queue = &root->owned_work_queue};
    struct hash_table_link *owner = hash_table_find(&queue_owners_by_path, options->path);
    if (owner)
        root->work_queue = CONTAINER_OF(owner, struct document_root, path_link)->work_queue;
    else
        work_queue_open(root->work_queue, options->path);
    list_init(&root->active_entries);
    shared_job_table_init(&root->loads, SIZE_MAX);
    list_append(&roots, &root->link);
    str_copy_to(root->key, key);
    if (!owner && !hash_table_insert(&queue_owners_by_path, &root->path_link, options->path))
        return nullptr;
    return hash_table_insert(&roots_by_key, &root->key_link, (struct str){root->key, key.length})
               ? root
               : nullptr;
}

static struct document_root *find_or_create_root(const struct document_root_options *options)
{
    struct buffer key = {};
    append_key(&key, options);
    struct document_root *root = nullptr;
    if (!key.failed) {
        struct hash_table_link *link = hash_table_find(&roots_by_key, buffer_get_view(&key));
        root = link ? CONTAINER_OF(link, struct document_root, key_link)
                    : create_root(options, buffer_get_view(&key));
    }
    buffer_free(&key);
    return root;
}

struct document_root *document_root_open(const struct document_root_options *options,
                                         const struct config *config,
                                         struct error_message *error_message)
{
    if (open_count == 0 && !start_subsystems(config, error_message))
        return nullptr;
    struct document_root *root = find_or_create_root(options);
    if (root)
        open_count++;
    else
        error_message_set(error_message, "out of memory");
    return root;
}

/* Roots share work queues and are all closed together, so the last call frees all of them. */
void document_root_close(struct document_root *root)
{
    if (root && --open_count == 0)
        stop_subsystems();
}
