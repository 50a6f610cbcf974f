/* Fits a worker's thread pool, file cache and connection memory to the limits of its process. */
#pragma once

#include "process/runtime.h"

/* Fails if this process has too little address space left for a worker's first threads. */
[[nodiscard]] bool worker_limits_check_address_space(struct error_message *error_message);

/* Sets `workers` and `connection_memory` where they are automatic, and lowers `threads` and
 * `cache_size` where a limit requires it, with a warning if `should_warn`. Sizes libuv's pool,
 * and fills `limits`. */
[[nodiscard]] bool worker_limits_apply(struct server_config *server, bool should_warn,
                                       struct runtime_limits *limits,
                                       struct error_message *error_message);
