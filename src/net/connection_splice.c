/* Moves bytes between two sockets without copying them through user space. All connections share
 * one pipe, which is empty again before each call returns. */
#include "event/input_epoch.h"
#include "net/connection_read.h"
#include "net/connection_write.h"

#include <assert.h>
#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

static constexpr int PIPE_SIZE = MIB; /* the default maximum for an unprivileged process */

static int pipe_ends[2] = {-1, -1};

static bool open_pipe(void)
{
    if (pipe_ends[0] >= 0)
        return true;
    if (pipe2(pipe_ends, O_NONBLOCK | O_CLOEXEC) < 0)
        return false;
    fcntl(pipe_ends[0], F_SETPIPE_SZ, PIPE_SIZE);
    return true;
}

static void close_pipe(void)
{
    close(pipe_ends[0]);
    close(pipe_ends[1]);
    pipe_ends[0] = -1;
}

/* Bytes that `sink` rejects must be copied into memory, so a splice is limited to its capacity. */
static size_t estimate_capacity(const struct connection *sink)
{
    int64_t capacity = connection_measure_send_buffer(sink);
    return MIN(MAX(capacity, CONNECTION_SPLICE_MINIMUM), PIPE_SIZE);
}

static void move_pipe_to_input(struct connection *source, size_t count)
{
    struct buffer *buffer = &source->input_buffer;
    buffer->length = 0;
    char *start = buffer_reserve(buffer, count);
    if (start && read(pipe_ends[0], start, count) == (ssize_t)count) {
        buffer->length = count;
    } else {
        close_pipe();
        connection_fail(source, ENOMEM);
    }
    source->input = buffer_get_view(buffer);
    input_epoch_advance();
}

/* Returns 0 at the end of the stream and at urgent data, which only recv distinguishes. */
static size_t fill_pipe(struct connection *source, size_t limit)
{
    ssize_t count =
        splice(source->descriptor, nullptr, pipe_ends[1], nullptr, limit, SPLICE_F_NONBLOCK);
    if (count < 0 && errno != EAGAIN && errno != EINTR)
        connection_fail(source, errno);
    return MAX(count, 0);
}

size_t connection_splice(struct connection *source, struct connection *sink, uint64_t limit)
{
    assert(source->input.length == 0 && !source->transport && !sink->transport);
    if (!connection_begin_read(source))
        return 0;
    bool can_splice = connection_begin_direct_write(sink) && open_pipe();
    size_t capacity = can_splice ? estimate_capacity(sink) : 0;
    size_t count = capacity ? fill_pipe(source, MIN(limit, capacity)) : 0;
    if (count == 0) {
        connection_append_input(source);
        return 0;
    }
    ssize_t result =
        splice(pipe_ends[0], nullptr, sink->descriptor, nullptr, count, SPLICE_F_NONBLOCK);
    size_t written_count = connection_end_write(sink, result, count);
    if (written_count < count)
        move_pipe_to_input(source, count - written_count);
    return written_count;
}
