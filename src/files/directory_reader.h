/* Reads the entries of a directory that its document root exposes. Pool threads only. */
#pragma once

#include "base/arena.h"
#include "base/buffer.h"
#include "files/document_root.h"
#include "files/inotify_watch.h"

#include <dirent.h>

struct directory_entry {
    struct str name;
    uint64_t size;
    time_t modified;
    bool is_directory;
    char key[]; /* the sort key; it ends with the name, which breaks ties */
};

struct directory_item {
    struct directory_entry *entry;
    uint64_t rank; /* eight bytes of the key, so that sorting rarely dereferences `entry` */
};

/* Initialise the first three members, and zero the others. */
struct directory_reader {
    const struct document_root *root;
    struct str path;
    struct watcher *watcher; /* receives a dependency on everything that the entries show */

    struct directory_item *items;
    size_t count;
    size_t extra_watch_count; /* for subdirectories and symlinks; only DIRECTORY_WATCH_LIMIT are
                                 added */

    /* Private. */
    DIR *stream;
    struct str real_path;
    size_t capacity;
    int error;
    struct arena arena;
};

static constexpr int DIRECTORY_WATCH_LIMIT = 1000;
static constexpr int DIRECTORY_ENTRY_LIMIT = 2000000;

/* Reads a slice. Returns EAGAIN if entries remain, 0 at the end, E2BIG if there are more than
 * DIRECTORY_ENTRY_LIMIT, or another errno value. */
[[nodiscard]] int directory_reader_read(struct directory_reader *reader);

/* Sorts directories first, then by name: case-insensitively, and runs of digits numerically. */
void directory_reader_sort(struct directory_reader *reader);

/* Returns the entry at `index`, and prefetches a later one, since sorted entries are scattered in
 * memory. */
static inline const struct directory_entry *
directory_reader_get_entry(const struct directory_item *items, size_t count, size_t index)
{
    const struct directory_entry *prefetched = items[MIN(index + 8, count - 1)].entry;
    __builtin_prefetch(prefetched);
    __builtin_prefetch((const char *)prefetched + 64);
    return items[index].entry;
}

/* Blocks only if directory_reader_read has not reached the end. */
void directory_reader_free(struct directory_reader *reader);
