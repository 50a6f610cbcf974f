#include "store/store_path.h"

#include "files/protected_files.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/openat2.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

static constexpr uint64_t MUTEX_TIMEOUT_NS = 20 * 1000 * 1000;
static constexpr useconds_t INITIAL_BACKOFF_US = 20;
static constexpr useconds_t MAX_BACKOFF_US = 4000;

int store_path_open_root(struct store_path *target)
{
    if (target->root_descriptor < 0)
        target->root_descriptor =
            open(target->store->config->store.directory.data, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    return target->root_descriptor < 0 ? errno : 0;
}

/* If the clock is set back, this waits only until the holder unlocks the mutex. */
static bool lock_with_timeout(pthread_mutex_t *commit_mutex)
{
    struct timespec deadline;
    clock_gettime(CLOCK_REALTIME, &deadline);
    deadline.tv_nsec += (long)MUTEX_TIMEOUT_NS;
    deadline.tv_sec += deadline.tv_nsec / 1000000000;
    deadline.tv_nsec %= 1000000000;
    return pthread_mutex_timedlock(commit_mutex, &deadline) == 0;
}

/* flock has no timeout, and its holder may be a process that is stopped. */
int store_path_lock(struct store_path *target)
{
    if (!lock_with_timeout(&target->store->commit_mutex))
        return EWOULDBLOCK;
    for (unsigned backoff_us = INITIAL_BACKOFF_US;
         flock(target->root_descriptor, LOCK_EX | LOCK_NB) < 0; backoff_us *= 2) {
        int error = errno;
        if (error != EWOULDBLOCK || backoff_us > MAX_BACKOFF_US) {
            pthread_mutex_unlock(&target->store->commit_mutex);
            return error;
        }
        usleep(backoff_us);
    }
    return 0;
}

void store_path_unlock(struct store_path *target)
{
    flock(target->root_descriptor, LOCK_UN);
    pthread_mutex_unlock(&target->store->commit_mutex);
}

/* A rename cannot cross a mount point, so such a path is rejected before the upload. */
int store_path_open_beneath(int directory, const char *path, int flags)
{
    struct open_how how = {.flags = flags | O_CLOEXEC,
                           .mode = flags & O_CREAT ? 0644 : 0,
                           .resolve = RESOLVE_BENEATH | RESOLVE_NO_SYMLINKS | RESOLVE_NO_XDEV};
    return (int)syscall(SYS_openat2, directory, path, &how, sizeof how);
}

DIR *store_path_open_directory(int parent, const char *path, int *descriptor)
{
    *descriptor = store_path_open_beneath(parent, path, O_RDONLY | O_DIRECTORY);
    DIR *stream = *descriptor < 0 ? nullptr : fdopendir(*descriptor);
    if (!stream && *descriptor >= 0)
        close(*descriptor);
    return stream;
}

const char *store_path_read_name(DIR *stream)
{
    for (const struct dirent *entry; (entry = readdir(stream));)
        if (entry->d_name[0] != '.')
            return entry->d_name;
    return nullptr;
}

static void close_resolved(struct store_path *target)
{
    if (target->entry_descriptor >= 0)
        close(target->entry_descriptor);
    if (target->directory >= 0 && target->directory != target->root_descriptor)
        close(target->directory);
    target->entry_descriptor = target->directory = -1;
    target->metadata = (struct file_stat){};
}

/* Returns false if `parent_path` has only one component. */
static bool remove_last_component(char *parent_path)
{
    char *slash = strrchr(parent_path, '/');
    if (slash)
        *slash = '\0';
    return slash != nullptr;
}

static int open_deepest_parent(struct store_path *target)
{
    char parent_path[PATH_MAX];
    snprintf(parent_path, sizeof parent_path, "%s", target->path);
    while (remove_last_component(parent_path)) {
        target->relative_path = target->path + strlen(parent_path) + 1;
        if ((target->directory = store_path_open_beneath(target->root_descriptor, parent_path,
                                                         O_PATH | O_DIRECTORY)) >= 0)
            return 0;
        if (errno != ENOENT)
            return errno;
    }
    target->directory = target->root_descriptor;
    target->relative_path = target->path;
    return 0;
}

static int hide_protected_file(int error)
{
    return error == EXDEV ? ENOENT : error;
}

static int open_entry(struct store_path *target)
{
    target->entry_descriptor =
        store_path_open_beneath(target->directory, target->relative_path, O_PATH);
    if (target->entry_descriptor < 0 && errno != ENOENT)
        return errno;
    if (target->entry_descriptor < 0)
        return hide_protected_file(
            protected_files_check_new_path(target->directory, target->relative_path));
    int error = file_stat_from_descriptor(target->entry_descriptor, &target->metadata);
    if (error || S_ISDIR(target->metadata.mode))
        return error;
    if (!S_ISREG(target->metadata.mode))
        return ELOOP;
    return hide_protected_file(protected_files_check(&target->metadata, target->path));
}

int store_path_resolve(struct store_path *target)
{
    close_resolved(target);
    int error = open_deepest_parent(target);
    return error ? error : open_entry(target);
}

int store_path_remove_entry(struct store_path *target)
{
    int flags = S_ISDIR(target->metadata.mode) ? AT_REMOVEDIR : 0;
    return unlinkat(target->directory, target->relative_path, flags) < 0 ? errno : 0;
}

void store_path_remove_empty_parents(struct store_path *target)
{
    char parent_path[PATH_MAX];
    snprintf(parent_path, sizeof parent_path, "%s", target->path);
    while (remove_last_component(parent_path) &&
           unlinkat(target->root_descriptor, parent_path, AT_REMOVEDIR) == 0)
        ;
}

/* Syncs every parent: an existing one may have been created by an upload that has not synced it
 * yet. A missing one was removed by a later operation. */
int store_path_sync_parents(const struct store_path *target)
{
    char parent_path[PATH_MAX];
    snprintf(parent_path, sizeof parent_path, "%s", target->path);
    while (remove_last_component(parent_path)) {
        int directory =
            store_path_open_beneath(target->root_descriptor, parent_path, O_RDONLY | O_DIRECTORY);
        int error = directory < 0 || fsync(directory) < 0 ? errno : 0;
        if (directory >= 0)
            close(directory);
        if (error && error != ENOENT && error != ENOTDIR)
            return error;
    }
    return fsync(target->root_descriptor) < 0 ? errno : 0;
}

void store_path_close(struct store_path *target)
{
    close_resolved(target);
    if (target->root_descriptor >= 0)
        close(target->root_descriptor);
    target->root_descriptor = -1;
}
