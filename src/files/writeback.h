/* Continues file_stat_flush_mappings in the background, so that a response does not wait for the
 * writeback of a large file that was just written. Loop thread only. */
#pragma once

#include "event/work_queue.h"

/* `path` is a resolved path. Has no effect while another file is being flushed: the entry is
 * unsettled, so its next load calls this again. */
void writeback_start(struct work_queue *work_queue, const char *path);
