/* A path in a store, and the commit lock under which directory entries change. These functions
 * block, so they run on the thread pool, and they return 0 or an errno value. No symlink is
 * followed below the store's root directory.
 *
 * The commit lock is an flock on that directory, so it applies to every process and is released
 * when its holder exits. It covers only a check and a rename: writing, syncing and freeing blocks
 * all happen outside it. */
#pragma once

#include "files/file_stat.h"
#include "store/store.h"

#include <dirent.h>

static constexpr int STORE_PATH_MAX_DEPTH = 128;

struct store_path {
    struct store *store;
    const char *path; /* relative to the store, with no leading slash */
    int root_descriptor;

    /* The results of store_path_resolve. */
    int directory;             /* the deepest parent directory that exists */
    const char *relative_path; /* from `directory`; has a slash if parents are missing */
    int entry_descriptor;      /* O_PATH, or -1; defers the freeing of the file's blocks */
    struct file_stat metadata;
};

static inline struct store_path store_path_create(struct store *store, const char *path)
{
    return (struct store_path){.store = store,
                               .path = path,
                               .root_descriptor = -1,
                               .directory = -1,
                               .entry_descriptor = -1};
}

/* Opens `root_descriptor`, unless it is open. */
[[nodiscard]] int store_path_open_root(struct store_path *target);

/* Returns EWOULDBLOCK after a few milliseconds. The same thread must unlock. */
[[nodiscard]] int store_path_lock(struct store_path *target);
void store_path_unlock(struct store_path *target);

/* Resolves the path again. An existing entry must be a regular file or a directory. Returns ELOOP
 * for any other type or a symlink in the path, EXDEV for a mount point, and ENOENT for a protected
 * file. */
[[nodiscard]] int store_path_resolve(struct store_path *target);

/* Opens `path` in `directory` with the same restrictions. Returns a descriptor, or -1 with errno
 * set. */
[[nodiscard]] int store_path_open_beneath(int directory, const char *path, int flags);

/* The same for reading a directory: nullptr with errno set on failure. The stream owns
 * `descriptor`. */
[[nodiscard]] DIR *store_path_open_directory(int parent, const char *path, int *descriptor);

/* Returns the next name in `stream` that does not start with a dot, or nullptr at the end. */
const char *store_path_read_name(DIR *stream);

/* Requires the commit lock and store_path_resolve. Removes a file or an empty directory. */
[[nodiscard]] int store_path_remove_entry(struct store_path *target);

/* Requires the commit lock. */
void store_path_remove_empty_parents(struct store_path *target);

/* Calls fsync on every parent directory, up to the store's root. */
[[nodiscard]] int store_path_sync_parents(const struct store_path *target);

void store_path_close(struct store_path *target);
