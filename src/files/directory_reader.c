#include "files/directory_reader.h"

#include "files/protected_files.h"
#include "files/resolve.h"

#include <ctype.h>
#include <endian.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

static constexpr size_t KEY_SIZE = 3 * NAME_MAX;
static constexpr int ENTRIES_PER_SLICE = 512;

static struct str join_path(char buffer[PATH_MAX], struct str reader, struct str name)
{
    if (reader.length + name.length + 2 >= PATH_MAX)
        return (struct str){};
    char *end = str_copy_to(str_copy_to(str_copy_to(buffer, reader), STR("/")), name);
    *end = '\0';
    return (struct str){buffer, end - buffer};
}

static int open_stream(struct directory_reader *reader)
{
    struct resolution resolved;
    int error = resolve_path(reader->root, reader->path, reader->watcher, true, &resolved);
    if (error)
        return error;
    reader->real_path = arena_copy(&reader->arena, (struct str){resolved.path, resolved.length});
    resolved.path[resolved.length] = '/';
    watcher_add_path(reader->watcher, (struct str){resolved.path, resolved.length + 1}, true);
    if (fcntl(resolved.descriptor, F_GETFL) & O_PATH)
        error = EACCES;
    else if (!(reader->stream = fdopendir(resolved.descriptor)))
        error = errno;
    if (error)
        close(resolved.descriptor);
    return error;
}

/* Returns whether `error` is 0. A removed or inaccessible entry is skipped. Any other error fails
 * the listing, which would otherwise appear complete without the entry. */
static bool record_error(struct directory_reader *reader, int error)
{
    if (error && !error_is_path_error(error))
        reader->error = error == EAGAIN ? EBUSY : error;
    return error == 0;
}

static struct watcher *acquire_extra_watch(struct directory_reader *reader)
{
    return ++reader->extra_watch_count <= DIRECTORY_WATCH_LIMIT ? reader->watcher : nullptr;
}

/* A subdirectory's mtime changes with its entries, which raises no inotify event on its parent. */
static bool stat_subdirectory(struct directory_reader *reader, struct str real_path,
                              struct file_stat *metadata)
{
    char buffer[PATH_MAX];
    struct str children_path = join_path(buffer, real_path, STR(""));
    struct watcher *watcher = acquire_extra_watch(reader);
    if (!watcher || !children_path.data)
        return true;
    watcher_add_path(watcher, real_path, false);
    watcher_add_path(watcher, children_path, false);
    return record_error(reader, file_stat_from_entry(AT_FDCWD, real_path.data, metadata));
}

static bool is_listed(struct directory_reader *reader, struct str real_path,
                      struct file_stat *metadata)
{
    if (S_ISDIR(metadata->mode))
        return stat_subdirectory(reader, real_path, metadata);
    return S_ISREG(metadata->mode) &&
           record_error(reader, protected_files_check(metadata, real_path.data));
}

/* A symlink is listed with the metadata of its target, if a request could reach that. */
static bool stat_symlink(struct directory_reader *reader, struct str path,
                         struct file_stat *metadata)
{
    struct resolution resolved;
    if (!record_error(
            reader, resolve_path(reader->root, path, acquire_extra_watch(reader), true, &resolved)))
        return false;
    int error = file_stat_from_descriptor(resolved.descriptor, metadata);
    close(resolved.descriptor);
    return record_error(reader, error) &&
           is_listed(reader, (struct str){resolved.path, resolved.length}, metadata);
}

static bool stat_entry(struct directory_reader *reader, struct str name, struct file_stat *metadata)
{
    char buffer[PATH_MAX];
    struct str path = join_path(buffer, reader->path, name);
    if (!path.data || str_equal(name, STR(".")) || str_equal(name, STR("..")) ||
        resolve_is_hidden(reader->root, path) ||
        !record_error(reader, file_stat_from_entry(dirfd(reader->stream), name.data, metadata)))
        return false;
    if (S_ISLNK(metadata->mode))
        return stat_symlink(reader, path, metadata);
    path = join_path(buffer, reader->real_path, name);
    return path.data && is_listed(reader, path, metadata);
}

/* A run of digits is encoded as '0', its length and its digits, so that it sorts numerically. */
static struct str build_sort_key(char key[KEY_SIZE], struct str name, bool is_directory)
{
    char *end = key;
    *end++ = is_directory ? 'd' : 'f';
    for (const char *next = name.data; *next && end < key + KEY_SIZE - NAME_MAX - 3;) {
        if (!isdigit((unsigned char)*next)) {
            *end++ = str_lower(*next++);
            continue;
        }
        next += strspn(next, "0");
        struct str digits = {next, MIN(strspn(next, "0123456789"), NAME_MAX)};
        *end++ = '0';
        *end++ = (char)digits.length;
        end = str_copy_to(end, digits);
        next += digits.length;
    }
    *end++ = '\0';
    return (struct str){key, end - key};
}

static struct directory_entry *create_entry(struct arena *arena, struct str name,
                                            const struct file_stat *metadata)
{
    char buffer[KEY_SIZE];
    struct str key = build_sort_key(buffer, name, S_ISDIR(metadata->mode));
    struct directory_entry *entry =
        arena_allocate(arena, sizeof *entry + key.length + name.length + 1);
    if (!entry)
        return nullptr;
    *entry = (struct directory_entry){.name = {entry->key + key.length, name.length},
                                      .size = metadata->size,
                                      .modified = metadata->modified.tv_sec,
                                      .is_directory = S_ISDIR(metadata->mode)};
    *str_copy_to(str_copy_to(entry->key, key), name) = '\0';
    return entry;
}

static int add_entry(struct directory_reader *reader, struct str name)
{
    struct file_stat metadata;
    if (!stat_entry(reader, name, &metadata))
        return reader->error;
    if (reader->count == DIRECTORY_ENTRY_LIMIT)
        return E2BIG;
    if (reader->count == reader->capacity) {
        size_t capacity = MAX(2 * reader->capacity, 64);
        struct directory_item *items = reallocarray(reader->items, capacity, sizeof *items);
        if (!items)
            return ENOMEM;
        reader->items = items;
        reader->capacity = capacity;
    }
    reader->items[reader->count].entry = create_entry(&reader->arena, name, &metadata);
    return reader->items[reader->count++].entry ? 0 : ENOMEM;
}

static int read_slice(struct directory_reader *reader)
{
    for (int count = 0; count < ENTRIES_PER_SLICE; count++) {
        if (reader->arena.failed)
            return ENOMEM;
        errno = 0;
        const struct dirent *entry = readdir(reader->stream);
        int error = entry ? add_entry(reader, str_from(entry->d_name)) : errno;
        if (!entry || error)
            return error;
    }
    return EAGAIN;
}

int directory_reader_read(struct directory_reader *reader)
{
    int error = reader->stream ? 0 : open_stream(reader);
    if (!reader->stream)
        return error == EAGAIN ? EBUSY : error;
    error = read_slice(reader);
    if (error != EAGAIN) {
        closedir(reader->stream);
        reader->stream = nullptr;
    }
    return error;
}

static uint64_t get_rank(const struct directory_entry *entry, size_t depth)
{
    struct str key = {entry->key, entry->name.data + entry->name.length - entry->key};
    uint64_t rank = 0;
    str_copy_to((char *)&rank, str_prefix(str_skip(key, MIN(depth, key.length)), sizeof rank));
    return be64toh(rank);
}

static int compare_ranks(const void *left, const void *right)
{
    const struct directory_item *left_item = left, *right_item = right;
    return (left_item->rank > right_item->rank) - (left_item->rank < right_item->rank);
}

/* MSD radix sort on eight key bytes at a time. A concurrent rename can make readdir return a name
 * twice, so `depth` is bounded. */
static void sort_from_depth(struct directory_item *items, size_t count, size_t depth)
{
    if (count < 2 || depth > KEY_SIZE + NAME_MAX)
        return;
    bool has_difference = false;
    for (size_t index = 0; index < count; index++) {
        items[index].rank = get_rank(directory_reader_get_entry(items, count, index), depth);
        has_difference |= items[index].rank != items[0].rank;
    }
    if (has_difference)
        qsort(items, count, sizeof *items, compare_ranks);
    for (size_t start = 0, end = 0; start < count; start = end) {
        while (end < count && items[end].rank == items[start].rank)
            end++;
        sort_from_depth(items + start, end - start, depth + sizeof items->rank);
    }
}

void directory_reader_sort(struct directory_reader *reader)
{
    sort_from_depth(reader->items, reader->count, 0);
}

void directory_reader_free(struct directory_reader *reader)
{
    if (reader->stream)
        closedir(reader->stream);
    free(reader->items);
    arena_free(&reader->arena);
    *reader = (struct directory_reader){.extra_watch_count = reader->extra_watch_count};
}
