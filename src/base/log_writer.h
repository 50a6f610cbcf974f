/* A queue of log lines that a dedicated thread writes to a descriptor, which may be slow. Any
 * thread may add lines without blocking. Lines stay whole even when other processes write to the
 * same file, pipe or Unix socket. */
#pragma once

#include "base/buffer.h"

#include <limits.h>
#include <pthread.h>

/* Includes the newline. Longer writes to a pipe are not atomic. */
static constexpr size_t LOG_WRITER_LINE_LIMIT = PIPE_BUF;

/* A writer has static storage, because a stalled thread is left behind at exit. */
struct log_writer {
    size_t limit; /* of queued bytes; the thread may hold as many again */
    int batch_delay_ms;

    /* Private. */
    pthread_mutex_t lock;
    pthread_cond_t has_work, is_idle;
    struct buffer waiting;
    int next_descriptor, error;
    uint64_t unwritten, lost; /* lines */
    bool running, is_flushing;
};

/* clang-format off */
#define LOG_WRITER_INITIALIZER(byte_limit, duration_ms)                                                \
    {.limit = (byte_limit), .batch_delay_ms = (duration_ms), .next_descriptor = -1,          \
     .lock = PTHREAD_MUTEX_INITIALIZER, .has_work = PTHREAD_COND_INITIALIZER,                          \
     .is_idle = PTHREAD_COND_INITIALIZER}
/* clang-format on */

/* Lines not yet written go to `descriptor`, which the writer closes when it gets another. */
void log_writer_set_descriptor(struct log_writer *log_writer, int descriptor);

/* `line` ends in its only newline. It is dropped if the writer is full, or if it is absent, which
 * is how a caller reports a line that it could not allocate. */
void log_writer_add_line(struct log_writer *log_writer, struct str line);

/* Waits until every line is written, or for at most `duration_ms`. Returns the number of unwritten
 * lines. */
uint64_t log_writer_wait(struct log_writer *log_writer, int duration_ms);

/* Call before exit or exec: waits briefly, and counts unwritten lines as dropped. */
void log_writer_flush(struct log_writer *log_writer);

struct log_writer_loss {
    uint64_t lines;
    const char *cause;
};

/* The lines dropped since the last call. */
struct log_writer_loss log_writer_pop_loss(struct log_writer *log_writer);
