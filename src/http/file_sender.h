/* Transfers a range of a file without blocking the loop on the disk: with sendfile on the thread
 * pool, or by reading slices into memory there. */
#pragma once

#include "base/arena.h"
#include "event/work_queue.h"
#include "net/chunk.h"

struct connection;
struct file_sender;

typedef void file_sender_done_fn(struct file_sender *);

struct file_sender {
    void *context;
    bool uses_sendfile;
    struct chunk remainder; /* the part of the range that has not been sent or read */
    bool is_last;           /* the range ends the response */

    /* The result of the last step. */
    bool is_busy;     /* the work queue was full, or the job timed out or stalled */
    int error;        /* an errno value of the file; ENODATA if it was truncated */
    struct str slice; /* the bytes that were read */

    /* Private. */
    file_sender_done_fn *on_done;
    struct job job;
    struct waiter waiter;
    struct connection *connection; /* while its socket is handed to the pool */
    int socket;
    size_t byte_count;
    char buffer[];
};

/* `on_done` follows each step; it runs inside the call if the work queue is full. Returns nullptr
 * if out of memory. */
[[nodiscard]] struct file_sender *file_sender_create(struct arena *arena, bool uses_sendfile,
                                                     file_sender_done_fn *on_done, void *context);

/* A step without `uses_sendfile`: reads the next slice of `remainder`. */
void file_sender_read(struct file_sender *sender);

/* A step with it. Does nothing if `connection` has earlier output; it is dispatched again later. */
void file_sender_send(struct file_sender *sender, struct connection *connection);

/* Whether a thread is inside sendfile, so that the count of sent bytes is not yet known. */
bool file_sender_is_sending(const struct file_sender *sender);

/* Returns true if no thread uses the sender's memory. Otherwise `on_cancelled` follows in place of
 * `on_done`. Idempotent. */
[[nodiscard]] bool file_sender_cancel(struct file_sender *sender,
                                      file_sender_done_fn *on_cancelled);
