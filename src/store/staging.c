#include "store/staging.h"

#include "store/permissions.h"

#include <errno.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

/* The holder of the commit lock builds missing directories in a temporary tree, which has the
 * staged file's name with this suffix. */
#define TREE_SUFFIX ".d"

static constexpr int MAX_CREATE_ATTEMPTS = 8;
static constexpr size_t WRITEBACK_WINDOW_SIZE = 8 * MIB;

static _Atomic uint64_t next_name;

[[gnu::constructor]] static void choose_first_name(void)
{
    arc4random_buf(&next_name, sizeof next_name);
}

/* Returns EAGAIN if a concurrent sweep removed the file or its directory. */
static int try_create_file(struct staged_file *staged, int root_descriptor)
{
    uint64_t name = next_name++;
    char *digits = str_copy_to(staged->path, STR(STAGING_DIRECTORY "/"));
    digits[str_format_hex(digits, &name, sizeof name).length] = '\0';
    int descriptor =
        store_path_open_beneath(root_descriptor, staged->path, O_RDWR | O_CREAT | O_EXCL);
    if (descriptor < 0 && errno == ENOENT)
        return mkdirat(root_descriptor, STAGING_DIRECTORY, S_IRWXU) == 0 || errno == EEXIST ? EAGAIN
                                                                                            : errno;
    if (descriptor < 0)
        return errno;
    struct stat status;
    if (flock(descriptor, LOCK_EX | LOCK_NB) == 0 && fstat(descriptor, &status) == 0 &&
        status.st_nlink > 0) {
        staged->descriptor = descriptor;
        return 0;
    }
    unlinkat(root_descriptor, staged->path, 0);
    close(descriptor);
    return EAGAIN;
}

int staging_append(struct staged_file *staged, const struct store_path *target, struct str bytes)
{
    int error = staged->descriptor < 0 ? EAGAIN : 0;
    for (int attempt = 0; attempt < MAX_CREATE_ATTEMPTS && error == EAGAIN; attempt++)
        error = try_create_file(staged, target->root_descriptor);
    while (!error && bytes.length) {
        ssize_t count = write(staged->descriptor, bytes.data, bytes.length);
        if (count < 0 && errno != EINTR)
            return errno;
        bytes = str_skip(bytes, MAX(count, 0));
        staged->size += MAX(count, 0);
    }
    return error;
}

/* The wait consumes any write error, which fsync would then no longer report. */
int staging_write_behind(struct staged_file *staged)
{
    if (staged->size - staged->writeback_started < WRITEBACK_WINDOW_SIZE)
        return 0;
    off_t writeback_completed = (off_t)staged->writeback_completed,
          writeback_started = (off_t)staged->writeback_started;
    staged->writeback_completed = staged->writeback_started;
    staged->writeback_started = staged->size;
    if (sync_file_range(staged->descriptor, writeback_started, 0, SYNC_FILE_RANGE_WRITE) < 0 ||
        (writeback_started > writeback_completed &&
         sync_file_range(staged->descriptor, writeback_completed,
                         writeback_started - writeback_completed, SYNC_FILE_RANGE_WAIT_BEFORE) < 0))
        return errno;
    return 0;
}

/* A temporary tree is a chain: each directory has at most one entry. Any other tree is left intact,
 * and the result is false. */
static bool remove_tree(int parent, const char *path)
{
    int directory;
    DIR *stream = store_path_open_directory(parent, path, &directory);
    if (!stream)
        return errno == ENOTDIR && unlinkat(parent, path, 0) == 0;
    char child[NAME_MAX + 1] = "";
    const char *name = store_path_read_name(stream);
    if (name)
        *str_copy_to(child, str_from(name)) = '\0';
    bool is_empty = !name || (!store_path_read_name(stream) && remove_tree(directory, child));
    closedir(stream);
    return is_empty && unlinkat(parent, path, AT_REMOVEDIR) == 0;
}

/* `tree` is renamed to the first missing directory. */
static int publish_with_parents(const struct staged_file *staged, const struct store_path *target,
                                const char *tree)
{
    char first_component[NAME_MAX + 1], path[sizeof staged->path + sizeof TREE_SUFFIX + PATH_MAX];
    const char *other_components = strchr(target->relative_path, '/');
    snprintf(first_component, sizeof first_component, "%.*s",
             (int)(other_components - target->relative_path), target->relative_path);
    snprintf(path, sizeof path, "%s%s", tree, other_components);
    for (char *slash = path + strlen(tree); slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        if (mkdirat(target->root_descriptor, path, 0755) < 0)
            return errno;
        *slash = '/';
    }
    if (renameat(target->root_descriptor, staged->path, target->root_descriptor, path) < 0)
        return errno;
    if (renameat(target->root_descriptor, tree, target->directory, first_component) == 0)
        return 0;
    int error = errno;
    return renameat(target->root_descriptor, path, target->root_descriptor, staged->path) == 0
               ? error
               : EIO;
}

int staging_publish(struct staged_file *staged, struct store_path *target)
{
    int error = target->entry_descriptor >= 0 ? permissions_copy(target, staged->descriptor) : 0;
    if (error)
        return error;
    if (strchr(target->relative_path, '/')) {
        char tree[sizeof staged->path + sizeof TREE_SUFFIX];
        snprintf(tree, sizeof tree, "%s" TREE_SUFFIX, staged->path);
        if ((error = publish_with_parents(staged, target, tree)))
            remove_tree(target->root_descriptor, tree);
    } else {
        error = renameat(target->root_descriptor, staged->path, target->directory,
                         target->relative_path) < 0
                    ? errno
                    : 0;
    }
    if (!error)
        staged->path[0] = '\0';
    return error;
}

void staging_close(struct staged_file *staged, const struct store_path *target)
{
    if (staged->descriptor < 0)
        return;
    if (staged->path[0])
        unlinkat(target->root_descriptor, staged->path, 0);
    close(staged->descriptor);
    staged->descriptor = -1;
}

/* Over NFS, a shared lock is all that a reader may take. */
static void remove_if_abandoned(int directory, const char *name)
{
    int descriptor = store_path_open_beneath(directory, name, O_RDONLY | O_NONBLOCK);
    if (descriptor < 0)
        return;
    if (flock(descriptor, LOCK_SH | LOCK_NB) == 0)
        unlinkat(directory, name, 0);
    close(descriptor);
}

static bool is_temporary_name(const char *name, const char *suffix)
{
    return strspn(name, "0123456789abcdef") == STAGING_NAME_LENGTH &&
           strcmp(name + STAGING_NAME_LENGTH, suffix) == 0;
}

/* The first release named every temporary tree "folders", which another user could also choose. */
static bool is_temporary_tree(const char *name, const struct file_stat *entry)
{
    return S_ISDIR(entry->mode) && (is_temporary_name(name, TREE_SUFFIX) ||
                                    (strcmp(name, "folders") == 0 && entry->user == geteuid()));
}

static void sweep_entry(struct store_path *target, int directory, const char *name)
{
    struct file_stat entry;
    if (file_stat_from_entry(directory, name, &entry))
        return;
    if (S_ISREG(entry.mode) && is_temporary_name(name, "")) {
        remove_if_abandoned(directory, name);
    } else if (is_temporary_tree(name, &entry) && store_path_lock(target) == 0) {
        remove_tree(directory, name);
        store_path_unlock(target);
    }
}

/* Corrects a directory that staging_append did not create. The set-group-ID bit is preserved. */
static void make_private(int directory)
{
    struct stat status;
    if (fstat(directory, &status) == 0 && status.st_mode & (S_IRWXG | S_IRWXO))
        fchmod(directory, status.st_mode & (S_ISGID | S_IRWXU));
}

void staging_sweep(struct store *store)
{
    struct store_path target = store_path_create(store, "");
    int directory;
    DIR *stream =
        store_path_open_root(&target)
            ? nullptr
            : store_path_open_directory(target.root_descriptor, STAGING_DIRECTORY, &directory);
    if (stream) {
        make_private(directory);
        for (const char *name; (name = store_path_read_name(stream));)
            sweep_entry(&target, directory, name);
        closedir(stream);
        unlinkat(target.root_descriptor, STAGING_DIRECTORY, AT_REMOVEDIR);
    }
    store_path_close(&target);
}
