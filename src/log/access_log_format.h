/* The access log's formats. */
#pragma once

#include "log/access_log.h"

/* One line of at most LOG_WRITER_LINE_LIMIT bytes, with its longest fields truncated if necessary;
 * absent if allocation fails. Event loop thread only, and valid until the next call. */
struct str access_log_format_line(const struct access_entry *entry, enum access_log_format format);
