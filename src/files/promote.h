/* Copies a large file into memory once it is downloaded repeatedly. Loop thread only. */
#pragma once

#include "event/timed_wait.h"
#include "files/cache.h"

/* Records a request for `size` bytes that are not in memory. Returns the wait for a promotion in
 * progress if the request should join it, or nullptr. */
struct timed_wait *promote_record_download(struct cache_entry *file, uint64_t size);
