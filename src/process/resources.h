/* The CPU, memory, task and descriptor limits of this process. */
#pragma once

#include <stddef.h>

/* The cores that CPU affinity and the cgroup's quota allow; at least 1. */
unsigned resources_get_core_count(void);

/* The machine's bytes of memory, or the cgroup's limit if that is lower. */
size_t resources_get_memory_size(void);

/* The maximum size of each worker's thread pool, such that twice the workers, as in a reload, fit
 * pids.max and RLIMIT_NPROC; at least 1. */
size_t resources_get_max_threads(unsigned workers);

/* How many workers with `threads` pool threads each fit those limits. */
size_t resources_get_max_workers(size_t threads);

/* The bytes that this process may still map under RLIMIT_AS and RLIMIT_DATA, or SIZE_MAX. */
size_t resources_get_free_address_space(void);

void resources_raise_descriptor_limit(void);

/* The number of connections that RLIMIT_NOFILE allows one worker. */
size_t resources_get_max_connections(void);
