/* Reports which cached results a file system change has invalidated.
 *
 * inotify queues an event before the writer's system call returns. A pool thread watches each path
 * before it accesses it, and the loop reads the event queue after it has read requests and before
 * it responds to them. So a request that follows a change never gets a result that precedes it. */
#pragma once

#include "base/list.h"
#include "base/str.h"

struct watch_dependency {
    struct list link;
    struct watch_node *node;
    struct watcher *watcher;
    struct watch_dependency *next;
};

/* Represents one cached result, and depends on every path that was resolved for it. */
struct watcher {
    /* Loop thread. `on_change` is called at most once, and may free any watcher. */
    void (*on_change)(void *owner);
    void *owner;

    /* The loop may read these once no pool thread uses the watcher. */
    bool changed;
    int watch_error; /* the errno value of a failure to watch a path */

    /* Private. */
    struct list notify_link;
    struct watch_dependency first, *last;
};

void inotify_watch_start(void);

/* Call it after the event loop has stopped and every watcher is freed. */
void inotify_watch_stop(void);

/* Loop thread. Returns nullptr if allocation fails. */
[[nodiscard]] struct watcher *watcher_create(void (*on_change)(void *owner), void *owner);
void watcher_free(struct watcher *watcher);

/* Loop thread: reports every change that preceded the input epoch `stamp`. It reads the event queue
 * only if that has not been done since. */
void inotify_watch_synchronize(uint64_t stamp);

/* Pool thread: adds a dependency on `path`, which need not exist, and with `include_content` on its
 * content too. `path` is absolute, and only its last component may be a symlink; an empty last
 * component means every entry of the directory. The watcher must already depend on that directory
 * or on a descendant. Returns true if `path` is known to be a directory, which saves a readlink. */
bool watcher_add_path(struct watcher *watcher, struct str path, bool include_content);
