/* Opens a path below a document root, without escaping it. It blocks, so it runs on the thread
 * pool.
 *
 * Symlinks are resolved here, one component at a time, since each must be watched and checked. The
 * result is opened with RESOLVE_NO_SYMLINKS, so replacing a component with a symlink in between
 * makes the open fail. */
#pragma once

#include "files/document_root.h"
#include "files/inotify_watch.h"

#include <limits.h>

struct resolution {
    int descriptor;      /* -1 on failure; the caller closes it */
    time_t minimum_date; /* the latest change of the route or of a symlink that was followed */
    size_t root_length;  /* of the real path of the document root */
    size_t length;
    char path[PATH_MAX]; /* absolute, with no symlink in it */
};

/* `path` is empty or starts with a slash, and `watcher` may be nullptr. Returns 0 or an errno
 * value: EXDEV for a path that the root does not expose, and ESTALE if a component changed
 * concurrently, in which case retry with `should_check_symlinks`. A directory may be opened with
 * O_PATH. */
[[nodiscard]] int resolve_path(const struct document_root *root, struct str path,
                               struct watcher *watcher, bool should_check_symlinks,
                               struct resolution *result);

/* Reopens a resolved path for reading. Returns a descriptor, or -1 with errno set. */
[[nodiscard]] int resolve_reopen(const char *path);

/* Whether a request path has a component that the root hides. Any thread. */
bool resolve_is_hidden(const struct document_root *root, struct str path);
