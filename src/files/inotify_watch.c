#include "files/inotify_watch.h"

#include "base/hash_table.h"
#include "event/input_epoch.h"

#include <errno.h>
#include <limits.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/inotify.h>
#include <unistd.h>
#include <uv.h>

/* Parent directories omit CONTENT_EVENTS, so writes to a log next to a root raise no events. */
static constexpr uint32_t NAME_EVENTS =
    IN_CREATE | IN_DELETE | IN_MOVED_FROM | IN_MOVED_TO | IN_ATTRIB;
static constexpr uint32_t CONTENT_EVENTS = IN_MODIFY | IN_CLOSE_WRITE;
/* A mount or a remote rename replaces a directory without an event, so watches are renewed. */
static constexpr int RENEWAL_SECONDS = 1;
static constexpr int MAX_IDLE_WATCHES = 256;

/* One inotify watch. With bind mounts, its directory can have several paths. */
struct watch {
    struct hash_table_link link;
    int descriptor;
    uint32_t events;
    struct list nodes, idle_link;
};

/* A path that a watcher depends on. Nodes mirror the directory tree; the root's path is empty. */
struct watch_node {
    struct hash_table_link link;
    struct watch_node *parent;
    struct list sibling_link, children, dependencies;
    struct watch *watch;
    struct list watch_link;
    time_t renewed_at_seconds;
    char path[];
};

static int inotify = -1, inotify_error;
static uv_poll_t poller;
static uint64_t observation_epoch; /* of the last read of the event queue */

/* Guards the variables below. It is never held across a system call, so the loop may lock it. */
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static struct hash_table nodes, watches;
static struct list pending_watchers = LIST_INITIALIZER(pending_watchers),
                   idle_watches = LIST_INITIALIZER(idle_watches);
static size_t idle_count;

/* Prevents a pool thread from removing a watch whose descriptor another has just been given. */
static pthread_rwlock_t descriptor_lock = PTHREAD_RWLOCK_INITIALIZER;

static time_t get_monotonic_seconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
    return now.tv_sec;
}

static struct watch *find_watch(const int *descriptor)
{
    struct hash_table_link *link =
        hash_table_find(&watches, (struct str){(char *)descriptor, sizeof *descriptor});
    return link ? CONTAINER_OF(link, struct watch, link) : nullptr;
}

static void mark_idle(struct watch *watch)
{
    list_append(&idle_watches, &watch->idle_link);
    idle_count++;
}

static void clear_idle(struct watch *watch)
{
    idle_count -= list_is_linked(&watch->idle_link);
    list_remove(&watch->idle_link);
}

static struct watch *find_or_create_watch(int descriptor)
{
    struct watch *watch = find_watch(&descriptor);
    if (watch || !(watch = calloc(1, sizeof *watch)))
        return watch;
    watch->descriptor = descriptor;
    list_init(&watch->nodes);
    if (!hash_table_insert(&watches, &watch->link,
                           (struct str){(char *)&watch->descriptor, sizeof(int)})) {
        free(watch);
        return nullptr;
    }
    mark_idle(watch);
    return watch;
}

/* Frees the oldest idle watch beyond `max_idle_count`. Returns its watch descriptor, or -1. */
static int pop_idle_watch(size_t max_idle_count)
{
    int descriptor = -1;
    pthread_mutex_lock(&mutex);
    if (idle_count > max_idle_count) {
        struct watch *watch = CONTAINER_OF(list_shift(&idle_watches), struct watch, idle_link);
        idle_count--;
        descriptor = watch->descriptor;
        hash_table_remove(&watches, &watch->link);
        free(watch);
    }
    pthread_mutex_unlock(&mutex);
    return descriptor;
}

/* inotify_rm_watch can release an inode and so block. The loop only marks watches as idle. */
static void remove_idle_watches(void)
{
    if (pthread_rwlock_trywrlock(&descriptor_lock) != 0)
        return;
    for (int descriptor; (descriptor = pop_idle_watch(MAX_IDLE_WATCHES)) >= 0;)
        inotify_rm_watch(inotify, descriptor);
    pthread_rwlock_unlock(&descriptor_lock);
}

static void set_watch(struct watch_node *node, struct watch *watch)
{
    list_remove(&node->watch_link);
    if (node->watch && list_is_empty(&node->watch->nodes))
        mark_idle(node->watch);
    node->watch = watch;
    if (watch) {
        clear_idle(watch);
        list_append(&watch->nodes, &node->watch_link);
    }
}

static struct watch_node *find_node(struct str path)
{
    struct hash_table_link *link = hash_table_find(&nodes, path);
    return link ? CONTAINER_OF(link, struct watch_node, link) : nullptr;
}

static struct watch_node *find_or_create_node(struct watch_node *parent, struct str path)
{
    struct watch_node *node = find_node(path);
    if (node || !(node = calloc(1, sizeof *node + path.length)))
        return node;
    str_copy_to(node->path, path);
    if (!hash_table_insert(&nodes, &node->link, (struct str){node->path, path.length})) {
        free(node);
        return nullptr;
    }
    list_init(&node->children);
    list_init(&node->dependencies);
    node->parent = parent;
    if (parent)
        list_append(&parent->children, &node->sibling_link);
    return node;
}

static void free_node(struct watch_node *node)
{
    set_watch(node, nullptr);
    list_remove(&node->sibling_link);
    hash_table_remove(&nodes, &node->link);
    free(node);
}

static void prune_node(struct watch_node *node)
{
    while (node && list_is_empty(&node->children) && list_is_empty(&node->dependencies)) {
        struct watch_node *parent = node->parent;
        free_node(node);
        node = parent;
    }
}

static void invalidate_subtree(struct watch_node *node)
{
    for (struct list *link; (link = list_shift(&node->children));)
        invalidate_subtree(CONTAINER_OF(link, struct watch_node, sibling_link));
    for (struct list *link; (link = list_shift(&node->dependencies));) {
        struct watch_dependency *dependency = CONTAINER_OF(link, struct watch_dependency, link);
        dependency->node = nullptr;
        if (!dependency->watcher->changed)
            list_append(&pending_watchers, &dependency->watcher->notify_link);
        dependency->watcher->changed = true;
    }
    free_node(node);
}

static void invalidate_node(struct watch_node *node)
{
    if (!node)
        return;
    struct watch_node *parent = node->parent;
    invalidate_subtree(node);
    prune_node(parent);
}

static struct watch_node *find_child(const struct watch_node *directory, struct str name)
{
    char path[PATH_MAX + NAME_MAX + 1];
    char *end = str_copy_to(str_copy_to(str_copy_to(path, directory->link.key), STR("/")), name);
    return find_node((struct str){path, end - path});
}

/* Invalidates one node that `event` affects, or returns false if none remains. That can free any
 * other node of `watch`, so each call restarts the search. */
static bool invalidate_next_node(struct watch *watch, const struct inotify_event *event)
{
    list_for_each (struct watch_node, directory, &watch->nodes, watch_link) {
        struct watch_node *node =
            event->len ? find_child(directory, str_from(event->name)) : directory;
        if (node || (node = find_child(directory, STR("")))) {
            invalidate_node(node);
            return true;
        }
    }
    return false;
}

static void apply_event(const struct inotify_event *event)
{
    if (event->mask & IN_Q_OVERFLOW)
        invalidate_node(find_node(STR("")));
    struct watch *watch = find_watch(&event->wd);
    while (watch && invalidate_next_node(watch, event))
        continue;
}

static struct watcher *pop_pending_watcher(void)
{
    pthread_mutex_lock(&mutex);
    struct list *link = list_shift(&pending_watchers);
    pthread_mutex_unlock(&mutex);
    return link ? CONTAINER_OF(link, struct watcher, notify_link) : nullptr;
}

static void read_events(void)
{
    alignas(struct inotify_event) char buffer[16 * KIB];
    observation_epoch = input_epoch_get_current();
    for (ssize_t count; (count = read(inotify, buffer, sizeof buffer)) > 0;) {
        pthread_mutex_lock(&mutex);
        for (const char *next = buffer; next < buffer + count;) {
            const struct inotify_event *event = (const void *)next;
            apply_event(event);
            next += sizeof *event + event->len;
        }
        pthread_mutex_unlock(&mutex);
        for (struct watcher *watcher; (watcher = pop_pending_watcher());)
            watcher->on_change(watcher->owner);
        if (count < (ssize_t)sizeof buffer / 2)
            break; /* the buffer had capacity for more, so the queue is empty */
    }
}

static void on_readable(uv_poll_t *, int, int)
{
    read_events();
}

void inotify_watch_synchronize(uint64_t stamp)
{
    if (!input_epoch_is_observed(stamp, observation_epoch))
        read_events();
}

/* uv_fs_event does not report IN_Q_OVERFLOW, so inotify is used directly. */
void inotify_watch_start(void)
{
    inotify = inotify_init1(IN_NONBLOCK | IN_CLOEXEC);
    inotify_error = inotify < 0 ? errno : 0;
    if (inotify < 0 || uv_poll_init(uv_default_loop(), &poller, inotify) != 0)
        return;
    uv_poll_start(&poller, UV_READABLE, on_readable);
    uv_unref((uv_handle_t *)&poller);
}

void inotify_watch_stop(void)
{
    while (pop_idle_watch(0) >= 0)
        continue;
    hash_table_free(&nodes);
    hash_table_free(&watches);
}

struct watcher *watcher_create(void (*on_change)(void *owner), void *owner)
{
    struct watcher *watcher = malloc(sizeof *watcher);
    if (watcher)
        *watcher = (struct watcher){
            .on_change = on_change,
            .owner = owner,
            .watch_error = inotify_error,
            .first.watcher = watcher,
            .last = &watcher->first,
        };
    return watcher;
}

void watcher_free(struct watcher *watcher)
{
    if (!watcher)
        return;
    pthread_mutex_lock(&mutex);
    list_remove(&watcher->notify_link);
    for (struct watch_dependency *dependency = watcher->last, *next; dependency;
         dependency = next) {
        next = dependency->next;
        list_remove(&dependency->link);
        prune_node(dependency->node);
        if (dependency != &watcher->first)
            free(dependency);
    }
    pthread_mutex_unlock(&mutex);
    free(watcher);
}

/* A dependency on a path covers its parent directories, so a descent moves one dependency along.
 * Only a symlink or ".." allocates another. */
static bool link_dependency(struct watcher *watcher, struct watch_node *node)
{
    struct watch_dependency *dependency = watcher->last;
    if (dependency->node && dependency->node != node->parent) {
        if (!(dependency = malloc(sizeof *dependency)))
            return false;
        *dependency = (struct watch_dependency){.watcher = watcher, .next = watcher->last};
        watcher->last = dependency;
    }
    list_remove(&dependency->link);
    list_append(&node->dependencies, &dependency->link);
    dependency->node = node;
    return true;
}

static struct watch_node *add_dependency(struct watcher *watcher, struct str directory_path,
                                         struct str path)
{
    if (watcher->changed || watcher->watch_error)
        return nullptr;
    struct watch_node *directory = directory_path.length
                                       ? find_node(directory_path)
                                       : find_or_create_node(nullptr, directory_path);
    struct watch_node *node = directory ? find_or_create_node(directory, path) : nullptr;
    if (node && link_dependency(watcher, node))
        return node;
    prune_node(node ? node : directory);
    watcher->watch_error = ENOMEM;
    return nullptr;
}

static bool is_watched(const struct watch_node *node, uint32_t events)
{
    return node->watch && (node->watch->events & events) == events &&
           get_monotonic_seconds() - node->renewed_at_seconds < RENEWAL_SECONDS;
}

/* The watcher's dependency prevents the directory's node from being freed until `changed` is set.
 */
static void watch_directory(struct watcher *watcher, struct str path, uint32_t events)
{
    char text[PATH_MAX];
    *str_copy_to(text, path.length ? path : STR("/")) = '\0';
    remove_idle_watches();
    pthread_rwlock_rdlock(&descriptor_lock);
    int descriptor = inotify_add_watch(
        inotify, text, events | IN_MASK_ADD | IN_ONLYDIR | IN_DONT_FOLLOW | IN_EXCL_UNLINK);
    int error = descriptor < 0 ? errno : ENOMEM;
    pthread_mutex_lock(&mutex);
    struct watch *watch = descriptor < 0 ? nullptr : find_or_create_watch(descriptor);
    if (watch && !watcher->changed) {
        struct watch_node *directory = find_node(path);
        set_watch(directory, watch);
        watch->events |= events;
        directory->renewed_at_seconds = get_monotonic_seconds();
    } else if (!watch && error != ENOENT && error != ENOTDIR) {
        watcher->watch_error = error; /* the parent's watch covers those two errors */
    }
    pthread_mutex_unlock(&mutex);
    pthread_rwlock_unlock(&descriptor_lock);
}

bool watcher_add_path(struct watcher *watcher, struct str path, bool include_content)
{
    const char *slash = memrchr(path.data, '/', path.length);
    struct str directory_path = str_prefix(path, slash - path.data);
    uint32_t events = NAME_EVENTS | (include_content ? CONTENT_EVENTS : 0);
    pthread_mutex_lock(&mutex);
    struct watch_node *node = add_dependency(watcher, directory_path, path);
    bool needs_watch = node && !is_watched(node->parent, events);
    bool is_directory = node && is_watched(node, NAME_EVENTS);
    pthread_mutex_unlock(&mutex);
    if (needs_watch)
        watch_directory(watcher, directory_path, events);
    return is_directory;
}
