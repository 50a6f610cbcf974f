/* A disk that is slow, or stalls on demand: slow_disk DIRECTORY MOUNT_POINT [MILLISECONDS]
 *
 * Mirrors DIRECTORY at MOUNT_POINT, adding the delay to each operation. It prints "ready", then
 * responds to each line of standard input with the number of blocked operations. "stall" blocks all
 * operations, and "resume" unblocks them. It unmounts at the end of the input. */
#define FUSE_USE_VERSION 312

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <fuse.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mount.h>
#include <unistd.h>

static constexpr int CONCURRENCY = 512;

static long delay_milliseconds;
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t resumed = PTHREAD_COND_INITIALIZER;
static bool is_stalled;
static unsigned blocked_count;

static void inject_delay(void)
{
    pthread_mutex_lock(&mutex);
    for (blocked_count++; is_stalled;)
        pthread_cond_wait(&resumed, &mutex);
    blocked_count--;
    pthread_mutex_unlock(&mutex);
    if (delay_milliseconds)
        usleep(delay_milliseconds * 1000);
}

static const char *get_relative_path(const char *path)
{
    return path[1] ? path + 1 : ".";
}

static int get_fuse_result(ssize_t result)
{
    return result < 0 ? -errno : (int)result;
}

/* libfuse fixes the signatures below. */
#pragma GCC diagnostic ignored "-Wunused-parameter"

static void *on_init(struct fuse_conn_info *connection, struct fuse_config *config)
{
    connection->max_background = connection->congestion_threshold = CONCURRENCY;
    config->use_ino = config->hard_remove = 1;
    return nullptr;
}

static int on_getattr(const char *path, struct stat *status, struct fuse_file_info *file)
{
    inject_delay();
    return get_fuse_result(file ? fstat((int)file->fh, status)
                                : lstat(get_relative_path(path), status));
}

static int on_readdir(const char *path, void *listing, fuse_fill_dir_t fill, off_t offset,
                      struct fuse_file_info *file, enum fuse_readdir_flags flags)
{
    inject_delay();
    DIR *directory = opendir(get_relative_path(path));
    if (!directory)
        return -errno;
    for (const struct dirent *entry; (entry = readdir(directory));)
        /* NOLINTNEXTLINE(clang-analyzer-optin.core.EnumCast*): libfuse has no name for no flags. */
        fill(listing, entry->d_name, &(struct stat){.st_ino = entry->d_ino}, 0, 0);
    return closedir(directory);
}

static int on_create(const char *path, mode_t mode, struct fuse_file_info *file)
{
    inject_delay();
    int descriptor = open(get_relative_path(path), file->flags, mode);
    file->fh = descriptor;
    return descriptor < 0 ? -errno : 0;
}

static int on_open(const char *path, struct fuse_file_info *file)
{
    return on_create(path, 0, file);
}

static int on_read(const char *path, char *buffer, size_t size, off_t offset,
                   struct fuse_file_info *file)
{
    inject_delay();
    return get_fuse_result(pread((int)file->fh, buffer, size, offset));
}

static int on_write(const char *path, const char *bytes, size_t size, off_t offset,
                    struct fuse_file_info *file)
{
    inject_delay();
    return get_fuse_result(pwrite((int)file->fh, bytes, size, offset));
}

/* close(2) waits for this. */
static int on_flush(const char *path, struct fuse_file_info *file)
{
    inject_delay();
    return 0;
}

static int on_release(const char *path, struct fuse_file_info *file)
{
    return get_fuse_result(close((int)file->fh));
}

static int on_mkdir(const char *path, mode_t mode)
{
    inject_delay();
    return get_fuse_result(mkdir(get_relative_path(path), mode));
}

static int on_unlink(const char *path)
{
    inject_delay();
    return get_fuse_result(unlink(get_relative_path(path)));
}

static int on_rename(const char *from, const char *to, unsigned flags)
{
    inject_delay();
    return get_fuse_result(
        renameat2(AT_FDCWD, get_relative_path(from), AT_FDCWD, get_relative_path(to), flags));
}

static const struct fuse_operations operations = {
    .init = on_init,
    .getattr = on_getattr,
    .readdir = on_readdir,
    .create = on_create,
    .open = on_open,
    .read = on_read,
    .write = on_write,
    .flush = on_flush,
    .release = on_release,
    .mkdir = on_mkdir,
    .unlink = on_unlink,
    .rename = on_rename,
};

static void *run_fuse_loop(void *fuse)
{
    struct fuse_loop_config *config = fuse_loop_cfg_create();
    fuse_loop_cfg_set_max_threads(config, CONCURRENCY);
    fuse_loop_mt(fuse, config);
    return nullptr;
}

static void process_commands(void)
{
    puts("ready");
    for (char line[32]; fflush(stdout) == 0 && fgets(line, sizeof line, stdin);) {
        pthread_mutex_lock(&mutex);
        is_stalled = strcmp(line, "stall\n") == 0 || (is_stalled && strcmp(line, "resume\n") != 0);
        pthread_cond_broadcast(&resumed);
        printf("%u\n", blocked_count);
        pthread_mutex_unlock(&mutex);
    }
}

int main(int count, char **arguments)
{
    if (count < 3 || arguments[2][0] != '/' || chdir(arguments[1]) != 0) {
        fputs("usage: slow_disk DIRECTORY /MOUNT_POINT [MILLISECONDS]\n", stderr);
        return 2;
    }
    delay_milliseconds = count > 3 ? strtol(arguments[3], nullptr, 10) : 0;
    char *options[] = {arguments[0], "-oallow_other"};
    struct fuse_args parsed = FUSE_ARGS_INIT(2, options);
    struct fuse *fuse = fuse_new(&parsed, &operations, sizeof operations, nullptr);
    pthread_t thread;
    if (!fuse || fuse_mount(fuse, arguments[2]) != 0 ||
        pthread_create(&thread, nullptr, run_fuse_loop, fuse))
        _exit(1);
    process_commands();
    _exit(umount2(arguments[2], MNT_DETACH) != 0); /* blocked operations fail on exit */
}
