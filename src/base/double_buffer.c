#include "base/double_buffer.h"

/* Each slice costs a round trip to the thread pool, which stalls a single stream. A stream that is
 * faster than its jobs gets longer slices, but only a few streams do, to bound memory and latency.
 */
static constexpr size_t LONG_SLICE = MIB;
static constexpr size_t LONG_STREAM_LIMIT = 2;

static unsigned long_streams;

bool double_buffer_add(struct double_buffer *double_buffer, struct str fragment, bool last)
{
    double_buffer->ended = last;
    if (fragment.length)
        buffer_append(&double_buffer->filling, fragment);
    if (double_buffer->busy && !double_buffer->has_long_slices &&
        !double_buffer_has_capacity(double_buffer) && long_streams < LONG_STREAM_LIMIT) {
        double_buffer->has_long_slices = true;
        long_streams++;
    }
    return !double_buffer->filling.failed;
}

bool double_buffer_has_capacity(const struct double_buffer *double_buffer)
{
    return !double_buffer->ended &&
           double_buffer->filling.length <
               (double_buffer->has_long_slices ? LONG_SLICE : DOUBLE_BUFFER_SLICE_SIZE);
}

bool double_buffer_swap(struct double_buffer *double_buffer)
{
    if (double_buffer->busy || double_buffer_has_capacity(double_buffer))
        return false;
    struct buffer full = double_buffer->filling;
    double_buffer->filling = double_buffer->working;
    double_buffer->filling.length = 0;
    double_buffer->working = full;
    double_buffer->busy = full.length > 0;
    return double_buffer->busy;
}

void double_buffer_free(struct double_buffer *double_buffer)
{
    long_streams -= double_buffer->has_long_slices;
    double_buffer->has_long_slices = false;
    buffer_free(&double_buffer->filling);
    buffer_free(&double_buffer->working);
}
