/* The mode, group and POSIX ACL of a file that replaces another. For the pool. */
#pragma once

#include "store/store_path.h"

/* After store_path_resolve found a regular file: gives the file at `descriptor` that file's
 * permissions, reduced as far as needed for no user to gain access where the owner or group cannot
 * be preserved. Returns 0 or an errno value. */
[[nodiscard]] int permissions_copy(const struct store_path *source, int descriptor);
