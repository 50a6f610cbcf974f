#include "store/usage_scan.h"

#include "files/resolve.h"
#include "net/connection.h"
#include "store/store_path.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

static constexpr int INITIAL_CAPACITY = 1024;
static constexpr int MAX_CLOCK_SKEW_SECONDS = 60;  /* between this host and a file server */
static constexpr size_t MIN_ALLOCATED_BYTES = 512; /* an empty file still occupies an inode */

struct walk {
    struct usage_scan *scan;
    const struct store *store;
    uint64_t candidate_bytes;
    enum usage_scan_purpose purpose;
    size_t capacity;
    dev_t device;
    char path[PATH_MAX]; /* of the current entry, with a leading slash */
};

static int compare_times(struct timespec left, struct timespec right)
{
    if (left.tv_sec != right.tv_sec)
        return left.tv_sec < right.tv_sec ? -1 : 1;
    return (int)(left.tv_nsec - right.tv_nsec);
}

/* Any mtime can be set, but no write is later than the ctime. A ctime in the future means that the
 * clock was set back since, so such a file predates all new ones. */
static struct timespec get_sort_key(const struct stat *status)
{
    struct timespec key =
        compare_times(status->st_mtim, status->st_ctim) < 0 ? status->st_mtim : status->st_ctim;
    if (key.tv_sec > time(nullptr) + MAX_CLOCK_SKEW_SECONDS)
        key.tv_sec -= INT64_MAX / 2;
    return key;
}

static int compare_ages(const void *left, const void *right)
{
    return compare_times(((const struct eviction_candidate *)left)->sort_key,
                         ((const struct eviction_candidate *)right)->sort_key);
}

static void truncate_candidates(struct usage_scan *scan, size_t count)
{
    while (scan->count > count)
        free(scan->candidates[--scan->count].path);
}

static void retain_oldest(struct usage_scan *scan, uint64_t candidate_bytes)
{
    size_t count = 0;
    if (scan->count)
        qsort(scan->candidates, scan->count, sizeof *scan->candidates, compare_ages);
    for (uint64_t bytes = 0; count < scan->count && bytes < candidate_bytes; count++)
        bytes += scan->candidates[count].size;
    truncate_candidates(scan, count);
}

/* Discards the newest candidates first, so memory depends on `candidate_bytes`, not on the file
 * count. */
static bool grow_candidates(struct walk *walk)
{
    struct usage_scan *scan = walk->scan;
    retain_oldest(scan, walk->candidate_bytes);
    size_t capacity = MAX(2 * scan->count, INITIAL_CAPACITY);
    struct eviction_candidate *candidates =
        reallocarray(scan->candidates, capacity, sizeof *candidates);
    if (!candidates)
        return false;
    scan->candidates = candidates;
    walk->capacity = capacity;
    return true;
}

static bool record_file(struct walk *walk, const struct stat *status)
{
    struct usage_scan *scan = walk->scan;
    uint64_t allocated_bytes = MAX((uint64_t)status->st_blocks * S_BLKSIZE, MIN_ALLOCATED_BYTES);
    scan->total_bytes += status->st_size;
    if (walk->purpose == SCAN_FOR_FULL_DISK && status->st_nlink > 1)
        return true;
    scan->allocated_bytes += allocated_bytes;
    scan->file_count++;
    if (walk->candidate_bytes == 0)
        return true;
    char *copy =
        scan->count < walk->capacity || grow_candidates(walk) ? strdup(walk->path + 1) : nullptr;
    if (copy)
        scan->candidates[scan->count++] = (struct eviction_candidate){
            status->st_mtim, get_sort_key(status), status->st_size, allocated_bytes, copy};
    return copy != nullptr;
}

/* Concurrent requests remove and replace entries during the walk, which nftw treats as fatal. */
static int ignore_unreachable(int error)
{
    bool is_unreachable = error == ENOENT || error == ENOTDIR || error == ESTALE ||
                          error == ELOOP || error == EXDEV || error == EACCES;
    return is_unreachable ? 0 : error;
}

static int scan_directory(struct walk *walk, int parent, const char *name, size_t path_length,
                          unsigned depth);

/* Only a directory's device is compared: on an overlay, files report other devices. */
static int scan_entry(struct walk *walk, int parent, const char *name, size_t path_length,
                      unsigned depth)
{
    struct stat status;
    if (fstatat(parent, name, &status, AT_SYMLINK_NOFOLLOW) < 0)
        return ignore_unreachable(errno);
    if (S_ISREG(status.st_mode))
        return record_file(walk, &status) ? 0 : ENOMEM;
    if (!S_ISDIR(status.st_mode) || status.st_dev != walk->device || depth == STORE_PATH_MAX_DEPTH)
        return 0;
    return ignore_unreachable(scan_directory(walk, parent, name, path_length, depth + 1));
}

static int scan_directory(struct walk *walk, int parent, const char *name, size_t path_length,
                          unsigned depth)
{
    int directory, error = 0;
    DIR *stream = store_path_open_directory(parent, name, &directory);
    if (!stream)
        return errno;
    while (!error && (name = store_path_read_name(stream))) {
        struct str path = {walk->path, path_length + 1 + strlen(name)};
        if (path.length >= sizeof walk->path)
            continue;
        *str_copy_to(str_copy_to(walk->path + path_length, STR("/")), str_from(name)) = '\0';
        if (walk->purpose == SCAN_FOR_MAX_SIZE && connections_are_draining())
            error = ECANCELED;
        else if (!resolve_is_hidden(walk->store->root, path))
            error = scan_entry(walk, directory, name, path.length, depth);
    }
    closedir(stream);
    return error;
}

int usage_scan_run(struct usage_scan *scan, const struct store *store, uint64_t candidate_bytes,
                   enum usage_scan_purpose purpose)
{
    *scan = (struct usage_scan){};
    struct stat status;
    int root = open(store->config->store.directory.data, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (root < 0)
        return errno;
    int error = fstat(root, &status) < 0 ? errno : 0;
    if (!error) {
        struct walk walk = {.scan = scan,
                            .store = store,
                            .candidate_bytes = candidate_bytes,
                            .purpose = purpose,
                            .device = status.st_dev};
        error = scan_directory(&walk, root, ".", 0, 1);
    }
    close(root);
    retain_oldest(scan, candidate_bytes);
    return error;
}

void usage_scan_free(struct usage_scan *scan)
{
    truncate_candidates(scan, 0);
    free(scan->candidates);
}
