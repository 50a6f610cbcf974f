#include "net/connection_read.h"

#include "event/input_epoch.h"

#include <assert.h>
#include <errno.h>
#include <sys/ioctl.h>

static constexpr size_t MAXIMUM_READ = CONNECTION_BULK_READ + TRANSPORT_RECORD_SIZE;

static char batch_buffer[2 * MAXIMUM_READ];
static size_t batch_length;

static inline void set_input_state(struct connection *connection, enum connection_input_state next)
{
    static constexpr uint8_t valid_sources[] = {
        [CONNECTION_INPUT_WAITING] = 1 << CONNECTION_INPUT_READABLE,
        [CONNECTION_INPUT_READABLE] = 1 << CONNECTION_INPUT_WAITING,
        [CONNECTION_INPUT_ENDED] = 1 << CONNECTION_INPUT_WAITING | 1 << CONNECTION_INPUT_READABLE,
    };
    assert(valid_sources[next] & 1 << connection->input_state);
    connection->input_state = next;
}

void connection_mark_readable(struct connection *connection)
{
    if (connection->input_state == CONNECTION_INPUT_WAITING)
        set_input_state(connection, CONNECTION_INPUT_READABLE);
}

/* One read for each poll event: a second would usually return EAGAIN. */
bool connection_begin_read(struct connection *connection)
{
    if (connection->input_state != CONNECTION_INPUT_READABLE || !connection_needs_input(connection))
        return false;
    set_input_state(connection, CONNECTION_INPUT_WAITING);
    return true;
}

void connection_end_input(struct connection *connection)
{
    set_input_state(connection, CONNECTION_INPUT_ENDED);
}

void connections_reset_batch_buffer(void)
{
    batch_length = 0;
}

bool connections_have_batch_capacity(void)
{
    return sizeof batch_buffer - batch_length >= MAXIMUM_READ;
}

/* A closing connection discards its input, so it does not decrypt it. */
static bool should_decode_records(const struct connection *connection)
{
    return connection->transport && (connection->lifecycle == LIFECYCLE_OPEN ||
                                     transport_is_handshaking(connection->transport));
}

/* recv also returns 0 after a reset if a failed write has consumed the socket's error. EPIPE from
 * that write means that the peer sent a FIN before the reset. */
static void handle_end_of_file(struct connection *connection)
{
    int write_error = connection->write_error;
    bool has_fin = !connection->error && (!write_error || write_error == EPIPE);
    if (write_error)
        connection_fail(connection, write_error);
    if (has_fin && should_decode_records(connection))
        connection_fail(connection, ECONNRESET);
    else if (has_fin)
        connection_end_input(connection);
}

static size_t receive_bytes(struct connection *connection, char *buffer, size_t size)
{
    ssize_t count = recv(connection->descriptor, buffer, size, 0);
    if (count > 0) {
        connection->transferred += count;
        return count;
    }
    if (count == 0)
        handle_end_of_file(connection);
    else if (errno != EAGAIN && errno != EINTR)
        connection_fail(connection, errno);
    return 0;
}

/* The result is valid until the next call. */
static struct str receive_records(struct connection *connection, size_t size)
{
    static char records[CONNECTION_BULK_READ];
    return (struct str){records, receive_bytes(connection, records, size)};
}

static size_t receive_plaintext(struct connection *connection, char *buffer)
{
    if (!should_decode_records(connection))
        return receive_bytes(connection, buffer, connection->read_size);
    struct str records = receive_records(connection, connection->read_size);
    return connection->transport->operations->decrypt(connection->transport, records, buffer);
}

static void read_handshake(struct connection *connection)
{
    struct str records = receive_records(connection, CONNECTION_SMALL_READ);
    if (records.length)
        connection->transport->operations->continue_handshake(connection->transport, records);
}

void connection_decrypt_input(struct connection *connection, struct str records)
{
    struct transport *transport = connection->transport;
    struct buffer *buffer = &connection->input_buffer;
    buffer->length = 0;
    char *plaintext = buffer_reserve(buffer, records.length + TRANSPORT_RECORD_SIZE);
    if (plaintext)
        buffer->length = transport->operations->decrypt(transport, records, plaintext);
    else
        connection_fail(connection, ENOMEM);
    connection->input = buffer_get_view(buffer);
}

/* It may run during a dispatch, which is inside a batch, so it advances the input epoch. */
void connection_append_input(struct connection *connection)
{
    struct buffer *buffer = &connection->input_buffer;
    buffer_consume(buffer, buffer->length - connection->input.length);
    char *end = buffer_reserve(buffer, connection->read_size + TRANSPORT_RECORD_SIZE);
    if (end)
        buffer->length += receive_plaintext(connection, end);
    else
        connection_fail(connection, ENOMEM);
    connection->input = buffer_get_view(buffer);
    input_epoch_advance();
}

void connection_read(struct connection *connection)
{
    if (connection->splicing || !connection_begin_read(connection))
        return;
    if (transport_is_handshaking(connection->transport)) {
        read_handshake(connection);
    } else if (connection->input.length) {
        connection_append_input(connection);
    } else {
        char *start = batch_buffer + batch_length;
        if (connection->input_buffer.data)
            buffer_free(&connection->input_buffer);
        connection->input = (struct str){start, receive_plaintext(connection, start)};
        batch_length += connection->input.length;
    }
}

void connection_retain_input(struct connection *connection)
{
    struct buffer *buffer = &connection->input_buffer;
    if (connection->input.length == 0) {
        if (buffer->data)
            buffer_free(buffer);
    } else if (!buffer->data) {
        buffer_append(buffer, connection->input);
        connection->input = buffer_get_view(buffer);
        if (buffer->failed)
            connection_fail(connection, ENOMEM);
    }
}

static size_t count_unread_bytes(const struct connection *connection)
{
    int count = 0;
    ioctl(connection->descriptor, FIONREAD, &count);
    return count;
}

/* The receive queue survives a reset. Its size bounds the loop, as a Unix peer may still send. */
void connection_read_remaining(struct connection *connection)
{
    int error = connection->error;
    if ((error != ECONNRESET && error != EPIPE) || transport_is_handshaking(connection->transport))
        return;
    connection->splicing = false;
    size_t unread_count = count_unread_bytes(connection);
    while (unread_count && !connection_has_input_ended(connection)) {
        connection->read_size = MIN(unread_count, CONNECTION_BULK_READ);
        unread_count -= connection->read_size;
        connection_retain_input(connection);
        if (connection->input_buffer.failed)
            return;
        connection_append_input(connection);
    }
}
