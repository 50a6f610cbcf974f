/* A fragment of a response body: bytes in memory, a range of a file, or both. */
#pragma once

#include "base/str.h"

#include <sys/types.h>

struct work_queue;

struct chunk {
    const char *data; /* nullptr if the bytes are only in the file */
    uint64_t length;
    bool in_file;
    int descriptor;
    off_t offset;
    struct work_queue *work_queue; /* for blocking reads of the file */
};

static inline struct chunk chunk_from_memory(struct str bytes)
{
    return (struct chunk){.data = bytes.data, .length = bytes.length};
}

/* The file is read, or sent with sendfile, on a pool thread. If it has fewer than `length` bytes at
 * `offset`, the response is reset. */
static inline struct chunk chunk_from_file(int descriptor, off_t offset, uint64_t length,
                                           struct work_queue *work_queue)
{
    return (struct chunk){.length = length,
                          .in_file = true,
                          .descriptor = descriptor,
                          .offset = offset,
                          .work_queue = work_queue};
}

/* `bytes` are also in a memfd, so the loop thread can sendfile them without blocking. The kernel
 * references those pages until the peer acknowledges them: never modify them. */
static inline struct chunk chunk_from_memfd(struct str bytes, int descriptor, off_t offset)
{
    struct chunk chunk = chunk_from_file(descriptor, offset, bytes.length, nullptr);
    chunk.data = bytes.data;
    return chunk;
}

static inline void chunk_advance(struct chunk *chunk, size_t count)
{
    if (chunk->data)
        chunk->data += count;
    chunk->offset += (off_t)count;
    chunk->length -= count;
}
