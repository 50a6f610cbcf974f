#include "files/file_stat.h"

#include "base/macros.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/magic.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/sysmacros.h>
#include <unistd.h>
#include <uv.h>
#include <xxhash.h>

/* tmpfs and overlayfs ignore sync_file_range. The substitutes take time in proportion to the size,
 * so they are limited to files up to this one. */
static constexpr uint64_t MAPPING_CHECK_LIMIT = 64 * MIB;
static constexpr size_t HASH_READ_SIZE = 128 * KIB;

static struct timespec convert_timestamp(struct statx_timestamp timestamp)
{
    return (struct timespec){timestamp.tv_sec, timestamp.tv_nsec};
}

static bool is_same_time(struct timespec left, struct timespec right)
{
    return left.tv_sec == right.tv_sec && left.tv_nsec == right.tv_nsec;
}

static int run_statx(int directory, const char *path, int flags, struct file_stat *metadata)
{
    /* Requesting the atime would cost FUSE and NFS a round trip after every read. */
    unsigned mask = (STATX_BASIC_STATS | STATX_BTIME) & ~(STATX_ATIME | STATX_BLOCKS);
    struct statx status;
    *metadata = (struct file_stat){};
    if (statx(directory, path, flags, mask, &status) != 0)
        return errno;
    *metadata = (struct file_stat){
        .identity = {makedev(status.stx_dev_major, status.stx_dev_minor), status.stx_ino,
                     convert_timestamp(status.stx_btime)},
        .size = status.stx_size,
        .modified = convert_timestamp(status.stx_mtime),
        .changed = convert_timestamp(status.stx_ctime),
        .mode = status.stx_mode,
        .links = status.stx_nlink,
        .user = status.stx_uid,
        .group = status.stx_gid,
    };
    return 0;
}

int file_stat_from_descriptor(int descriptor, struct file_stat *metadata)
{
    return run_statx(descriptor, "", AT_EMPTY_PATH, metadata);
}

int file_stat_from_path(int directory, const char *path, struct file_stat *metadata)
{
    return run_statx(directory, path, AT_STATX_FORCE_SYNC, metadata);
}

int file_stat_from_entry(int directory, const char *name, struct file_stat *metadata)
{
    return run_statx(directory, name, AT_SYMLINK_NOFOLLOW, metadata);
}

bool file_stat_is_settled(const struct file_stat *metadata)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME_COARSE, &now);
    time_t age = now.tv_sec - metadata->changed.tv_sec - (now.tv_nsec < metadata->changed.tv_nsec);
    return age >= 2;
}

static bool has_same_size_and_mtime(const struct file_stat *before, const struct file_stat *after)
{
    return before->size == after->size && is_same_time(before->modified, after->modified);
}

static bool is_rewritten(const struct file_stat *before, const struct file_stat *after,
                         const char *path)
{
    if (!has_same_size_and_mtime(before, after))
        return true;
    if (is_same_time(before->changed, after->changed) || before->links != after->links ||
        before->mode != after->mode || before->user != after->user || before->group != after->group)
        return false;
    struct file_stat at_path;
    return file_stat_from_path(AT_FDCWD, path, &at_path) == 0 &&
           file_identity_equal(&at_path.identity, &after->identity);
}

int file_stat_refresh(int descriptor, struct file_stat *metadata, const char *path)
{
    struct file_stat before = *metadata;
    int error = file_stat_from_descriptor(descriptor, metadata);
    return !error && is_rewritten(&before, metadata, path) ? ESTALE : error;
}

/* write(2) updates the timestamps before it copies the data. This seek takes the inode lock. */
void file_stat_wait_for_writer(int descriptor, const struct file_stat *metadata)
{
    if (!file_stat_is_settled(metadata))
        lseek(descriptor, 0, SEEK_DATA);
}

/* Whether the file is on a file system of `type`, and its ETag could miss a write through mmap. */
static bool needs_mapping_check(int descriptor, const struct file_stat *metadata, long type)
{
    struct statfs disk;
    return metadata->size > ETAG_CONTENT_LIMIT && metadata->size <= MAPPING_CHECK_LIMIT &&
           fstatfs(descriptor, &disk) == 0 && disk.f_type == type;
}

/* Writeback write-protects a page as soon as it starts, so there is no wait for its completion. */
bool file_stat_flush_mappings(int descriptor, const struct file_stat *metadata, uint64_t *offset)
{
    constexpr uint64_t chunk_size = 16 * MIB;
    constexpr uint64_t timeout_ns = 100'000'000;
    constexpr uint64_t slow_chunk_ns = 1'000'000; /* a chunk with few dirty pages is faster */
    constexpr int max_slow_chunks = 2;            /* one can be due to preemption */
    if (needs_mapping_check(descriptor, metadata, OVERLAYFS_SUPER_MAGIC)) {
        fdatasync(descriptor);
        return true;
    }
    uint64_t start_ns = uv_hrtime();
    int slow_count = 0;
    for (uint64_t previous_ns = start_ns; *offset < metadata->size;) {
        sync_file_range(descriptor, (off_t)*offset, chunk_size, SYNC_FILE_RANGE_WRITE);
        *offset += chunk_size;
        uint64_t now_ns = uv_hrtime();
        slow_count += now_ns - previous_ns > slow_chunk_ns;
        if (slow_count == max_slow_chunks || now_ns - start_ns > timeout_ns)
            return *offset >= metadata->size;
        previous_ns = now_ns;
    }
    return true;
}

int file_stat_read_range(int descriptor, char *buffer, size_t length, off_t offset)
{
    for (size_t read_bytes = 0; read_bytes < length;) {
        ssize_t count =
            pread(descriptor, buffer + read_bytes, length - read_bytes, offset + (off_t)read_bytes);
        if (count > 0)
            read_bytes += count;
        else if (count == 0)
            return ESTALE;
        else if (errno != EINTR)
            return errno;
    }
    return 0;
}

int file_stat_read(int descriptor, const struct file_stat *metadata, char *buffer)
{
    file_stat_wait_for_writer(descriptor, metadata);
    struct file_stat after;
    int error = file_stat_read_range(descriptor, buffer, metadata->size, 0);
    if (!error)
        error = file_stat_from_descriptor(descriptor, &after);
    if (error || file_stat_equal(metadata, &after))
        return error;
    return after.links == 0 && has_same_size_and_mtime(metadata, &after) ? 0 : ESTALE;
}

/* rename(2) sets the ctime of a directory and the mtime of its new parent, but not the directory's
 * own mtime. Creating an entry sets both of its times, and utimensat(2) does not affect the parent,
 * so neither a new sibling file nor `rsync -a` counts as a rename. */
static bool is_renamed(const struct file_stat *directory, const struct file_stat *parent)
{
    constexpr double tolerance_seconds = 0.25; /* the kernel reads the clock once for each inode */
    double delay_seconds = difftime(directory->changed.tv_sec, parent->modified.tv_sec) +
                           (double)(directory->changed.tv_nsec - parent->modified.tv_nsec) / 1e9;
    return !is_same_time(directory->modified, directory->changed) &&
           delay_seconds <= tolerance_seconds;
}

/* A new entry in a directory erases the evidence of its rename, which then was no later than its
 * ctime and its parent's mtime. Both are recent in any busy tree, so only the root uses this bound.
 */
static time_t get_rename_time(const struct file_stat *directory, const struct file_stat *parent,
                              bool is_root)
{
    if (is_renamed(directory, parent))
        return directory->changed.tv_sec;
    return is_root ? MIN(directory->changed.tv_sec, parent->modified.tv_sec) : 0;
}

/* A component that has just been renamed or removed counts as changed now. */
static struct file_stat read_component(struct str path)
{
    char terminated[PATH_MAX];
    *str_copy_to(terminated, path.length ? path : STR("/")) = '\0';
    struct file_stat metadata;
    if (file_stat_from_entry(AT_FDCWD, terminated, &metadata) != 0)
        return (struct file_stat){.changed.tv_sec = time(nullptr)};
    return metadata;
}

/* Returns the time at which the last component of `path`, whose metadata is `entry`, got its name.
 * Moves both to the parent directory. */
static time_t ascend_path(struct str *path, struct file_stat *entry, bool is_root)
{
    path->length = (const char *)memrchr(path->data, '/', path->length) - path->data;
    struct file_stat parent = read_component(*path);
    time_t change_time = S_ISDIR(entry->mode) && parent.mode
                             ? get_rename_time(entry, &parent, is_root)
                             : entry->changed.tv_sec;
    *entry = parent;
    return change_time;
}

/* Every load below a root needs the same result, so a thread reuses it briefly. If a parent
 * directory is replaced, the path leads to another `root`; only a replacement that is undone
 * within MEMO_LIFETIME_NS goes unnoticed. */
static time_t get_root_change_time(struct str path, struct file_stat root)
{
    constexpr uint64_t MEMO_LIFETIME_NS = 10'000'000;
    static thread_local struct root_memo {
        struct file_stat root;
        uint64_t path_hash, expiry_ns;
        time_t change_time;
    } memo;
    uint64_t now_ns = uv_hrtime(), path_hash = XXH3_64bits(path.data, path.length);
    if (now_ns < memo.expiry_ns && path_hash == memo.path_hash &&
        file_stat_equal(&root, &memo.root))
        return memo.change_time;
    memo = (struct root_memo){root, path_hash, now_ns + MEMO_LIFETIME_NS, 0};
    for (bool is_root = true; path.length; is_root = false) {
        time_t change_time = ascend_path(&path, &root, is_root);
        memo.change_time = MAX(memo.change_time, change_time);
    }
    return memo.change_time;
}

time_t file_stat_get_path_change_time(struct str path, size_t root_length, time_t minimum)
{
    for (struct file_stat entry = read_component(path); path.length;) {
        bool is_root = path.length == root_length;
        time_t change_time =
            is_root ? get_root_change_time(path, entry) : ascend_path(&path, &entry, false);
        minimum = MAX(minimum, change_time);
        if (is_root)
            break;
    }
    return minimum;
}

/* The mtime matters only on a file system that does not maintain ctime. Reproducible file system
 * images set both to 0 or 1 in every release. */
struct validators file_stat_get_validators(const struct file_stat *metadata, time_t now)
{
    time_t date = metadata->changed.tv_sec;
    if (metadata->modified.tv_sec <= now)
        date = MAX(date, metadata->modified.tv_sec);
    return (struct validators){.modified = date > 1 ? date : 0, .shares_date = date >= now};
}

struct str etag_from_bytes(char buffer[ETAG_LENGTH], struct str bytes)
{
    XXH128_canonical_t hash;
    XXH128_canonicalFromHash(&hash, XXH3_128bits(bytes.data, bytes.length));
    buffer[0] = buffer[ETAG_LENGTH - 1] = '"';
    str_format_hex(buffer + 1, hash.digest, sizeof hash.digest);
    return (struct str){buffer, ETAG_LENGTH};
}

struct str etag_from_stat(char buffer[ETAG_LENGTH], const struct file_stat *metadata,
                          const char *content)
{
    if (metadata->size <= ETAG_CONTENT_LIMIT)
        return etag_from_bytes(buffer, (struct str){content, metadata->size});
    const uint64_t identifiers[] = {metadata->identity.inode,  metadata->size,
                                    metadata->modified.tv_sec, metadata->modified.tv_nsec,
                                    metadata->changed.tv_sec,  metadata->changed.tv_nsec};
    return etag_from_bytes(buffer, (struct str){(const char *)identifiers, sizeof identifiers});
}

/* tmpfs has no writeback, so a write through mmap may never update the timestamps. */
static int hash_tmpfs_file(char buffer[ETAG_LENGTH], const struct file_stat *metadata,
                           int descriptor)
{
    char *block = malloc(HASH_READ_SIZE);
    int error = block ? 0 : ENOMEM;
    uint64_t hash = XXH3_64bits(etag_from_stat(buffer, metadata, nullptr).data, ETAG_LENGTH);
    for (uint64_t offset = 0; !error && offset < metadata->size; offset += HASH_READ_SIZE) {
        size_t length = MIN(metadata->size - offset, HASH_READ_SIZE);
        if (!(error = file_stat_read_range(descriptor, block, length, (off_t)offset)))
            hash = XXH3_64bits_withSeed(block, length, hash);
    }
    free(block);
    etag_from_bytes(buffer, (struct str){(const char *)&hash, sizeof hash});
    return error;
}

int etag_from_descriptor(char buffer[ETAG_LENGTH], const struct file_stat *metadata, int descriptor)
{
    if (needs_mapping_check(descriptor, metadata, TMPFS_MAGIC))
        return hash_tmpfs_file(buffer, metadata, descriptor);
    char *content = nullptr;
    int error = 0;
    if (metadata->size <= ETAG_CONTENT_LIMIT) {
        content = malloc(MAX(metadata->size, 1));
        error = content ? file_stat_read(descriptor, metadata, content) : ENOMEM;
    }
    if (!error)
        etag_from_stat(buffer, metadata, content);
    free(content);
    return error;
}
