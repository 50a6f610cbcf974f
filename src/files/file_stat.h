/* File metadata from statx, which identifies one version of a file. Functions that access the file
 * system block, so they run on the thread pool. */
#pragma once

#include "base/str.h"
#include "message/preconditions.h"

#include <sys/types.h>
#include <time.h>

/* The birth time distinguishes a file from a deleted one with the same inode number. */
struct file_identity {
    uint64_t device, inode;
    struct timespec birth_time;
};

/* It has no padding, so its bytes can be a hash table key. */
struct file_stat {
    struct file_identity identity;
    uint64_t size;
    struct timespec modified, changed;
    uint32_t mode, links, user, group;
};

static constexpr size_t ETAG_LENGTH = 34;
/* Up to this size, the ETag is a hash of the content, and so is equal on every replica. */
static constexpr int ETAG_CONTENT_LIMIT = 1024 * 1024;

/* These return 0 or an errno value. The second follows symlinks, and bypasses the attribute cache
 * of a network file system. */
[[nodiscard]] int file_stat_from_descriptor(int descriptor, struct file_stat *metadata);
[[nodiscard]] int file_stat_from_path(int directory, const char *path, struct file_stat *metadata);

/* The same for the entry `name` of `directory`, without following a symlink. */
[[nodiscard]] int file_stat_from_entry(int directory, const char *name, struct file_stat *metadata);

static inline bool file_stat_equal(const struct file_stat *left, const struct file_stat *right)
{
    return memcmp(left, right, sizeof *left) == 0;
}

static inline bool file_identity_equal(const struct file_identity *left,
                                       const struct file_identity *right)
{
    return memcmp(left, right, sizeof *left) == 0;
}

/* Whether any later write is certain to change the metadata. Timestamps can be coarse, so this
 * requires a ctime that is at least two seconds old. */
bool file_stat_is_settled(const struct file_stat *metadata);

/* Before reading an unsettled file: waits for a write in progress that `metadata` already reflects.
 */
void file_stat_wait_for_writer(int descriptor, const struct file_stat *metadata);

/* After reading part of an open file: updates `metadata`, and returns ESTALE if the content may
 * have changed. A rename, link, unlink or chmod also changes the ctime, but not the content.
 * `path`, the file's original path, distinguishes a rename from a write that restored the mtime. */
[[nodiscard]] int file_stat_refresh(int descriptor, struct file_stat *metadata, const char *path);

/* Before reading a version: a write through mmap updates the timestamps only if its page is clean,
 * so this starts the writeback of dirty pages from `offset`, which it advances. False if it stopped
 * early because there are many: see writeback.h. */
bool file_stat_flush_mappings(int descriptor, const struct file_stat *metadata, uint64_t *offset);

/* Reads `length` bytes at `offset`. Returns 0 or an errno value: ESTALE if the file is too short.
 */
[[nodiscard]] int file_stat_read_range(int descriptor, char *buffer, size_t length, off_t offset);

/* Reads the whole file. Returns ESTALE if it no longer matches `metadata`, unless it was only
 * deleted or replaced. */
[[nodiscard]] int file_stat_read(int descriptor, const struct file_stat *metadata, char *buffer);

/* The validators of `metadata`, without the ETag. The date is the ctime, which unlike the mtime
 * cannot be preserved or set back. It is shared until its second has ended, because another write
 * could get the same one. `now` is time() from before `metadata` was read. */
struct validators file_stat_get_validators(const struct file_stat *metadata, time_t now);

/* The latest time at which a component of the absolute `path` got its name, as a symlink or a
 * renamed directory, or `minimum` if that is later. Only the last component may be a symlink.
 * `root_length` is the length of the document root in `path`, or 0. */
time_t file_stat_get_path_change_time(struct str path, size_t root_length, time_t minimum);

/* These write a quoted strong ETag, with no NUL. `content` is read only if the file's size is at
 * most ETAG_CONTENT_LIMIT. */
struct str etag_from_bytes(char buffer[ETAG_LENGTH], struct str bytes);
struct str etag_from_stat(char buffer[ETAG_LENGTH], const struct file_stat *metadata,
                          const char *content);

/* Computes the ETag that a GET returns for the open file. Returns 0 or an errno value. */
[[nodiscard]] int etag_from_descriptor(char buffer[ETAG_LENGTH], const struct file_stat *metadata,
                                       int descriptor);
