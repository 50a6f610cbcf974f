/* The ini file and the key, token, password and log files that it names, which no route may serve.
 * They are matched by identity, so a symlink, hard link or bind mount does not expose one. Backup
 * copies and rotated logs in the same directory are matched by name: see backup_name.h. */
#pragma once

#include "config/config.h"
#include "files/file_stat.h"

/* Call it in the supervisor before workers start, since workers may lack access to a secret. */
[[nodiscard]] bool protected_files_publish(const struct config *config,
                                           struct error_message *error_message);

/* Call it in a worker. `config` must outlive protected_files_stop. Returns false if allocation
 * fails. */
[[nodiscard]] bool protected_files_start(const struct config *config);
void protected_files_stop(void);

/* Pool thread: returns EXDEV if the file with `metadata` at `path` is protected, 0 if it is not, or
 * the errno value of a failed check. */
[[nodiscard]] int protected_files_check(const struct file_stat *metadata, const char *path);

/* The same for a file that would be created at `relative_path` in the open `directory`, along with
 * any parent directories in that path. */
[[nodiscard]] int protected_files_check_new_path(int directory, const char *relative_path);
