/* Passes a stream from the event loop to the thread pool in constant memory: one buffer fills while
 * a job processes the other. A zeroed one is empty. Only `working` may be used by other threads,
 * and only while `busy`. */
#pragma once

#include "base/buffer.h"

static constexpr int DOUBLE_BUFFER_SLICE_SIZE = 256 * KIB;

struct double_buffer {
    struct buffer filling, working;
    bool busy;  /* the owner clears it when its job is done with `working` */
    bool ended; /* nothing more will be added */
    bool has_long_slices;
};

/* Returns false if allocation fails. */
[[nodiscard]] bool double_buffer_add(struct double_buffer *double_buffer, struct str fragment,
                                     bool last);

bool double_buffer_has_capacity(const struct double_buffer *double_buffer);

/* Swaps the buffers and returns true if a job must be submitted: `working` then holds a slice, or
 * the end of the stream. */
[[nodiscard]] bool double_buffer_swap(struct double_buffer *double_buffer);

/* After double_buffer_swap: whether every byte has been processed. */
static inline bool double_buffer_is_finished(const struct double_buffer *double_buffer)
{
    return double_buffer->ended && !double_buffer->busy;
}

static inline size_t double_buffer_get_memory(const struct double_buffer *double_buffer)
{
    return double_buffer->filling.capacity + double_buffer->working.capacity;
}

void double_buffer_free(struct double_buffer *double_buffer);
