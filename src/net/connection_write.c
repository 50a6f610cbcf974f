#include "net/connection_write.h"

#include "base/free_list.h"
#include "net/connection_read.h"

#include <assert.h>
#include <errno.h>
#include <linux/sock_diag.h>
#include <linux/sockios.h>
#include <netinet/tcp.h>
#include <sys/ioctl.h>
#include <sys/sendfile.h>

/* Up to this size, a copy costs less than a separate system call. */
static constexpr size_t COPY_LIMIT = 8 * KIB;
/* Output is buffered up to this size, which bounds the memory of a peer that does not read. */
static constexpr size_t BUFFERED_LIMIT = 48 * KIB;
static constexpr size_t BUFFER_SIZE = 64 * KIB;
/* The most bytes for one connection_send, so that a fast reader cannot monopolize the loop. */
static constexpr size_t PLAIN_SEND_LIMIT = 2 * MIB;
static constexpr size_t ENCRYPTED_SEND_LIMIT = 512 * KIB;
/* The most bytes to encrypt for one system call. What the socket rejects stays in memory. */
static constexpr size_t ENCRYPT_LIMIT = 8 * TRANSPORT_RECORD_SIZE;
/* The fewest bytes to encrypt for a socket that appears full, since that is only an estimate. */
static constexpr size_t ENCRYPT_MINIMUM = 4 * KIB;

static struct free_list free_buffers;
static struct deadline_queue write_deadlines;

/* The last measurement of a socket's free capacity. Capacity only grows until the next write, so
 * the measurement stays valid as a lower bound. */
static struct {
    const struct connection *connection;
    uint64_t written_limit; /* the value of `written` at which the socket is full */
} last_measurement;

/* State */

static inline void set_output_state(struct connection *connection,
                                    enum connection_output_state next)
{
    static constexpr uint8_t valid_sources[] = {
        [CONNECTION_OUTPUT_WRITABLE] = 1 << CONNECTION_OUTPUT_IN_POOL |
                                       1 << CONNECTION_OUTPUT_CONNECTING |
                                       1 << CONNECTION_OUTPUT_BLOCKED,
        [CONNECTION_OUTPUT_IN_POOL] = 1 << CONNECTION_OUTPUT_WRITABLE,
        [CONNECTION_OUTPUT_CONNECTING] = 1 << CONNECTION_OUTPUT_WRITABLE,
        [CONNECTION_OUTPUT_BLOCKED] = 1 << CONNECTION_OUTPUT_WRITABLE,
        [CONNECTION_OUTPUT_FAILED] = 1 << CONNECTION_OUTPUT_WRITABLE,
    };
    assert(valid_sources[next] & 1 << connection->output_state);
    connection->output_state = next;
}

static void set_shutdown_state(struct connection *connection, enum connection_shutdown_state next)
{
    assert(next == connection->shutdown_state + 1);
    connection->shutdown_state = next;
}

void connection_mark_connecting(struct connection *connection)
{
    set_output_state(connection, CONNECTION_OUTPUT_CONNECTING);
}

void connection_mark_writable(struct connection *connection)
{
    if (connection_is_blocked(connection))
        set_output_state(connection, CONNECTION_OUTPUT_WRITABLE);
}

static bool can_write(const struct connection *connection)
{
    return connection->output_state == CONNECTION_OUTPUT_WRITABLE && !connection->error;
}

/* While the socket is in the pool or the handshake is unfinished, output is only buffered. */
bool connection_is_congested(const struct connection *connection)
{
    enum connection_output_state state = connection->output_state;
    if (connection->error ||
        (state != CONNECTION_OUTPUT_WRITABLE && state != CONNECTION_OUTPUT_IN_POOL))
        return true;
    return connection->output.length >= BUFFERED_LIMIT &&
           (state == CONNECTION_OUTPUT_IN_POOL || transport_is_handshaking(connection->transport));
}

/* Delivery and the write timeout */

uint64_t connection_count_delivered(const struct connection *connection)
{
    int queued_count = 0;
    ioctl(connection->descriptor, SIOCOUTQ, &queued_count);
    return connection->written - queued_count;
}

bool connection_is_delivered(const struct connection *connection)
{
    return !connection_is_blocked(connection) &&
           connection_count_delivered(connection) == connection->written;
}

bool connection_update_progress(struct connection *connection)
{
    uint64_t previous_count = connection->delivered;
    connection->delivered = connection_count_delivered(connection);
    return connection->delivered != connection->written &&
           (int64_t)(connection->delivered - previous_count) >= CONNECTION_MINIMUM_PROGRESS;
}

static void block_output(struct connection *connection)
{
    if (connection->output_state == CONNECTION_OUTPUT_WRITABLE)
        set_output_state(connection, CONNECTION_OUTPUT_BLOCKED);
    connection_schedule(connection);
    if (deadline_is_armed(&connection->write_deadline))
        return;
    connection->delivered = connection_count_delivered(connection);
    deadline_arm(&write_deadlines, &connection->write_deadline);
}

static void on_write_deadline(struct deadline *deadline)
{
    struct connection *connection = CONTAINER_OF(deadline, struct connection, write_deadline);
    if (!connection_is_blocked(connection))
        return;
    int64_t progress = (int64_t)(connection_count_delivered(connection) - connection->delivered);
    if (progress < CONNECTION_MINIMUM_PROGRESS && !connection->write_timeout_disabled)
        connection_fail(connection, ETIMEDOUT);
    else
        block_output(connection);
}

void connections_init_write_timeout(uint64_t timeout_ms)
{
    deadline_queue_init(&write_deadlines, timeout_ms, on_write_deadline);
}

/* Socket capacity */

int64_t connection_measure_send_buffer(const struct connection *connection)
{
    uint32_t memory[SK_MEMINFO_VARS] = {};
    getsockopt(connection->descriptor, SOL_SOCKET, SO_MEMINFO, memory, &(socklen_t){sizeof memory});
    return (int64_t)memory[SK_MEMINFO_SNDBUF] -
           MAX(memory[SK_MEMINFO_WMEM_QUEUED], memory[SK_MEMINFO_WMEM_ALLOC]);
}

static uint64_t measure_send_capacity(const struct connection *connection)
{
    int unsent_limit = 0, unsent_count = 0;
    int64_t capacity = connection_measure_send_buffer(connection);
    capacity -= capacity / 16; /* the kernel's overhead counts against the buffer too */
    getsockopt(connection->descriptor, IPPROTO_TCP, TCP_NOTSENT_LOWAT, &unsent_limit,
               &(socklen_t){sizeof unsent_limit});
    if (unsent_limit > 0 && ioctl(connection->descriptor, SIOCOUTQNSD, &unsent_count) == 0)
        capacity = MIN(capacity, unsent_limit - unsent_count);
    return MAX(capacity, 0);
}

static size_t count_buffered(const struct connection *connection)
{
    const struct transport *transport = connection->transport;
    return connection->output.length + (transport ? transport->ciphertext.length : 0);
}

/* Returns how many of `count` bytes the socket would accept after the buffered ones. Any more would
 * stay in the worker's memory for as long as the peer is slow. */
static size_t limit_to_capacity(const struct connection *connection, size_t count)
{
    uint64_t end = connection->written + count_buffered(connection);
    if (last_measurement.connection != connection || last_measurement.written_limit < end + count) {
        last_measurement.connection = connection;
        last_measurement.written_limit = connection->written + measure_send_capacity(connection);
    }
    return MIN(count, last_measurement.written_limit - MIN(end, last_measurement.written_limit));
}

void connection_limit_unsent(struct connection *connection)
{
    int limit = 2 * ENCRYPT_LIMIT;
    last_measurement.connection = nullptr;
    setsockopt(connection->descriptor, IPPROTO_TCP, TCP_NOTSENT_LOWAT, &limit, sizeof limit);
}

/* Writing to the socket */

/* A backend may have sent a response before it closed, so its error waits for the end of input. */
static void fail_output(struct connection *connection, int error)
{
    set_output_state(connection, CONNECTION_OUTPUT_FAILED);
    connection->write_error = error;
    connection_mark_readable(connection);
    if (connection->service || connection_has_input_ended(connection) ||
        (error != EPIPE && error != ECONNRESET))
        connection_fail(connection, error);
    else
        connection_schedule(connection);
}

size_t connection_end_write(struct connection *connection, ssize_t result, uint64_t length)
{
    if (result < 0 && errno != EAGAIN && errno != EINTR) {
        fail_output(connection, errno);
        return 0;
    }
    size_t count = MAX(result, 0);
    connection->written += count;
    if (count < length)
        block_output(connection);
    return count;
}

/* Returns true if `buffer` is empty afterwards. */
static bool send_buffer(struct connection *connection, struct buffer *buffer, int flags)
{
    if (buffer->length && can_write(connection)) {
        ssize_t result = send(connection->descriptor, buffer->data, buffer->length, flags);
        buffer_consume(buffer, connection_end_write(connection, result, buffer->length));
    }
    return buffer->length == 0;
}

void connection_free_output(struct connection *connection)
{
    if (connection->output.capacity == BUFFER_SIZE)
        free_list_release(&free_buffers, connection->output.data);
    else
        free(connection->output.data);
    connection->output = (struct buffer){};
}

/* Returns false if the handshake is unfinished or the connection has failed. */
static bool encrypt_output(struct connection *connection)
{
    struct transport *transport = connection->transport;
    if (transport_is_handshaking(transport) || connection->error)
        return false;
    if (connection->output.length)
        transport->operations->encrypt(transport, buffer_get_view(&connection->output));
    connection->output.length = 0;
    return true;
}

static bool send_output(struct connection *connection, int flags)
{
    if (!connection->transport)
        return send_buffer(connection, &connection->output, flags);
    encrypt_output(connection);
    return send_buffer(connection, &connection->transport->ciphertext, flags);
}

void connection_fail_with_alert(struct connection *connection, int error)
{
    const struct buffer *ciphertext = &connection->transport->ciphertext;
    if (ciphertext->length && !connection->error)
        send(connection->descriptor, ciphertext->data, ciphertext->length, 0);
    connection_fail(connection, error);
}

/* Flushing */

/* Returns true if no output remains. A half-close waits for the end of the handshake; a close with
 * no output does not. */
static bool flush_transport(struct connection *connection)
{
    struct transport *transport = connection->transport;
    bool is_encrypted = encrypt_output(connection);
    bool is_last = is_encrypted && connection->shutdown_state != SHUTDOWN_NONE;
    if (is_last)
        transport->operations->encrypt_end_of_stream(transport);
    if (is_encrypted && connection->output.data)
        connection_free_output(connection);
    if (!send_buffer(connection, &transport->ciphertext, is_last ? MSG_MORE : 0))
        return false;
    if (transport->ciphertext.data)
        transport->operations->release_ciphertext(transport);
    return is_encrypted ||
           (connection->lifecycle != LIFECYCLE_OPEN && connection->output.length == 0);
}

/* Moves a slow peer's unsent output from a large, reusable buffer into one of the exact size. */
static void compact_output(struct connection *connection)
{
    struct transport *transport = connection->transport;
    struct buffer *buffer = transport ? &transport->ciphertext : &connection->output;
    struct buffer copy = {};
    if (!connection_is_blocked(connection) ||
        buffer->capacity < 2 * buffer->length + ENCRYPT_MINIMUM)
        return;
    buffer_append(&copy, buffer_get_view(buffer));
    if (copy.failed)
        return;
    buffer->length = 0;
    if (transport)
        transport->operations->release_ciphertext(transport);
    else
        connection_free_output(connection);
    *buffer = copy;
}

bool connection_flush(struct connection *connection)
{
    /* MSG_MORE lets the last bytes share a packet with the FIN. */
    int flags = connection->shutdown_state == SHUTDOWN_NONE ? 0 : MSG_MORE;
    if (connection->transport ? !flush_transport(connection)
                              : !send_buffer(connection, &connection->output, flags)) {
        compact_output(connection);
        return false;
    }
    if (connection->output.data)
        connection_free_output(connection);
    if (connection->shutdown_state == SHUTDOWN_PENDING && !connection->error) {
        shutdown(connection->descriptor, SHUT_WR);
        set_shutdown_state(connection, SHUTDOWN_DONE);
    }
    return true;
}

void connection_shutdown(struct connection *connection)
{
    if (connection->shutdown_state == SHUTDOWN_NONE)
        set_shutdown_state(connection, SHUTDOWN_PENDING);
    connection_schedule(connection);
}

void connection_yield(struct connection *connection)
{
    send_output(connection, 0);
    block_output(connection);
}

/* Measuring costs system calls, so more is buffered first if the socket is unlikely to be full. A
 * new socket's send buffer is small until the kernel has tuned it. */
static bool should_measure_capacity(const struct connection *connection)
{
    bool may_be_full =
        deadline_is_armed(&connection->write_deadline) || connection->written < ENCRYPT_LIMIT;
    return (may_be_full || count_buffered(connection) >= BUFFERED_LIMIT) && can_write(connection);
}

static void flush_large_output(struct connection *connection)
{
    struct transport *transport = connection->transport;
    if (should_measure_capacity(connection) &&
        limit_to_capacity(connection, BUFFERED_LIMIT) < TRANSPORT_RECORD_SIZE)
        connection_yield(connection);
    if (transport && connection->output.length >= BUFFERED_LIMIT)
        encrypt_output(connection);
    if (transport ? transport->ciphertext.length >= ENCRYPT_LIMIT
                  : connection->output.length >= BUFFERED_LIMIT)
        send_output(connection, 0);
}

bool connection_flush_if_full(struct connection *connection)
{
    if (count_buffered(connection) >= COPY_LIMIT)
        flush_large_output(connection);
    return !connection_is_congested(connection);
}

/* Accepting output from the owner */

char *connection_reserve(struct connection *connection, size_t count)
{
    struct buffer *output = &connection->output;
    if (!output->data && (output->data = free_list_allocate(&free_buffers, BUFFER_SIZE)))
        output->capacity = BUFFER_SIZE;
    char *end = buffer_reserve(output, count);
    if (!end)
        connection_fail(connection, ENOMEM);
    return end;
}

void connection_commit(struct connection *connection, const char *end)
{
    connection->output.length = end - connection->output.data;
    connection_schedule(connection);
}

static void append_output(struct connection *connection, struct str bytes)
{
    char *end = connection_reserve(connection, bytes.length);
    if (end)
        connection_commit(connection, str_copy_to(end, bytes));
}

static void send_memory_chunk(struct connection *connection, struct chunk *chunk)
{
    struct buffer *output = &connection->output;
    struct iovec parts[] = {{output->data, output->length},
                            {(void *)chunk->data, MIN(chunk->length, PLAIN_SEND_LIMIT)}};
    struct msghdr message = {.msg_iov = parts, .msg_iovlen = COUNT_OF(parts)};
    ssize_t result = sendmsg(connection->descriptor, &message, 0);
    size_t count = connection_end_write(connection, result, output->length + chunk->length);
    size_t buffered_count = MIN(count, output->length);
    buffer_consume(output, buffered_count);
    chunk_advance(chunk, count - buffered_count);
}

static void send_memfd_chunk(struct connection *connection, struct chunk *chunk)
{
    if (!send_output(connection, MSG_MORE))
        return;
    off_t offset = chunk->offset;
    ssize_t result = sendfile(connection->descriptor, chunk->descriptor, &offset,
                              MIN(chunk->length, PLAIN_SEND_LIMIT));
    chunk_advance(chunk, connection_end_write(connection, result, chunk->length));
}

static void send_encrypted_chunk(struct connection *connection, struct chunk *chunk)
{
    struct transport *transport = connection->transport;
    size_t sent_count = 0;
    while (chunk->length && connection_flush_if_full(connection) && encrypt_output(connection)) {
        size_t limit = MIN(chunk->length, ENCRYPT_LIMIT), count = limit;
        if (limit > TRANSPORT_RECORD_SIZE)
            count = MAX(limit_to_capacity(connection, limit), ENCRYPT_MINIMUM);
        transport->operations->encrypt(transport, (struct str){chunk->data, count});
        chunk_advance(chunk, count);
        /* With MSG_MORE, the partial packet at the end of these records waits for the next ones. */
        send_output(connection, chunk->length && count == limit ? MSG_MORE : 0);
        if (count < limit || ((sent_count += count) >= ENCRYPTED_SEND_LIMIT && chunk->length))
            block_output(connection);
    }
}

void connection_send(struct connection *connection, struct chunk *chunk)
{
    if (chunk->length <= COPY_LIMIT && connection_flush_if_full(connection)) {
        append_output(connection, (struct str){chunk->data, chunk->length});
        chunk_advance(chunk, chunk->length);
    } else if (can_write(connection)) {
        if (connection->transport)
            send_encrypted_chunk(connection, chunk);
        else if (chunk->in_file)
            send_memfd_chunk(connection, chunk);
        else
            send_memory_chunk(connection, chunk);
    }
}

void connection_write(struct connection *connection, struct str bytes)
{
    struct chunk chunk = chunk_from_memory(bytes);
    connection_send(connection, &chunk);
    if (chunk.length && !connection->error)
        append_output(connection, (struct str){chunk.data, chunk.length});
}

/* Direct writes */

bool connection_begin_direct_write(struct connection *connection)
{
    assert(!connection->transport);
    return send_output(connection, 0) && can_write(connection);
}

int connection_hand_to_pool(struct connection *connection)
{
    if (!connection_begin_direct_write(connection))
        return -1;
    set_output_state(connection, CONNECTION_OUTPUT_IN_POOL);
    return connection->descriptor;
}

void connection_return_from_pool(struct connection *connection, size_t written, int error)
{
    assert(connection->output_state == CONNECTION_OUTPUT_IN_POOL);
    set_output_state(connection, CONNECTION_OUTPUT_WRITABLE);
    connection->written += written;
    if (error == EAGAIN)
        block_output(connection);
    else if (error)
        connection_fail(connection, error);
    connection_schedule(connection);
}
