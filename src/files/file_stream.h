/* A response body that needs several sends: multiple ranges, or content that is not in memory. It
 * is allocated in the exchange's arena. Loop thread only. */
#pragma once

#include "files/append_guard.h"
#include "files/background_hash.h"
#include "files/cache_entry.h"
#include "http/exchange.h"
#include "message/range.h"

/* Some text, then a range of the body. Only the last part's range may be empty. */
struct body_part {
    struct str text;
    struct range range;
};

enum file_stream_state {
    FILE_STREAM_CREATED,
    FILE_STREAM_FETCHING, /* a pool thread may be using the stream */
    FILE_STREAM_FETCHED,
    FILE_STREAM_SENDING,
    FILE_STREAM_CLOSED,
};

struct file_stream {
    enum file_stream_state state;
    struct job job;
    struct exchange *exchange;
    struct cache_entry *file;
    const struct cached_body *body; /* it can be promoted to memory during the transfer */
    struct body_part *part, *end;
    uint64_t length, remaining_bytes; /* of the ranges */
    struct chunk fragment;            /* fetched, and not yet sent */
    int error;                        /* an errno value; ESTALE if the file has changed */

    /* Only for a body on disk. */
    int descriptor;
    bool has_used_sendfile; /* so the file must be checked until the end */
    struct append_guard guard;
    struct background_hash background_hash;
    struct body_part *buffered_part; /* whose bytes are in `buffer` */
    char *buffer;
    size_t buffer_size, counted_size; /* the second is its share of the worker's total */
    size_t read_size;                 /* the maximum for the next fetch */
    size_t reserved_size;             /* for the buffer that the current fetch allocates */
    struct deadline stall_deadline;   /* armed while the protocol sends from `buffer` */
};

/* `file` and `parts` must outlive the stream. Returns nullptr if allocation fails. */
[[nodiscard]] struct file_stream *file_stream_create(struct exchange *exchange,
                                                     struct cache_entry *file,
                                                     const struct cached_body *body,
                                                     struct body_part *parts, size_t count);

/* The length of the whole body. Call it before the first send. */
uint64_t file_stream_get_length(const struct file_stream *stream);

/* For a body on disk: fetches the next fragment. The first call also opens the file. */
void file_stream_fetch(struct file_stream *stream, exchange_job_done_fn *on_done, void *context);

/* Sends the next fragment. Call it after the response headers, and from each `on_sent` callback. */
void file_stream_send_next(struct file_stream *stream);

void file_stream_close(struct file_stream *stream);
