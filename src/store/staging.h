/* Temporary files of uploads, in the store's .uploads directory. Each is locked with flock, which
 * shows a sweep that its writer is running. Only the workers' user can enter that directory, so a
 * staged file is private until it has its final permissions. Pool threads only; functions return 0
 * or an errno value. */
#pragma once

#include "store/store_path.h"

#define STAGING_DIRECTORY ".uploads"

static constexpr size_t STAGING_NAME_LENGTH = 16; /* lower-case hex digits */

struct staged_file {
    int descriptor; /* -1 until the file is created */
    char path[sizeof STAGING_DIRECTORY "/" +
              STAGING_NAME_LENGTH]; /* relative to the store; empty once published */
    uint64_t size;
    uint64_t writeback_started, writeback_completed; /* file offsets */
};

/* Creates the file on the first call. The root directory of `target` must be open. */
[[nodiscard]] int staging_append(struct staged_file *staged, const struct store_path *target,
                                 struct str bytes);

/* Starts writeback periodically, which bounds the dirty pages and the duration of the final fsync.
 */
[[nodiscard]] int staging_write_behind(struct staged_file *staged);

/* Requires the commit lock and store_path_resolve. One rename publishes the file together with any
 * missing parent directories. It can be retried after ENOSPC or EDQUOT. */
[[nodiscard]] int staging_publish(struct staged_file *staged, struct store_path *target);

/* Removes the file, unless it was published. */
void staging_close(struct staged_file *staged, const struct store_path *target);

/* Removes the temporary files of exited processes and no other file, and then the directory if it
 * is empty. */
void staging_sweep(struct store *store);
