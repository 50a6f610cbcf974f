/* A connection's output. Private to net/. */
#pragma once

#include "net/connection.h"

void connections_init_write_timeout(uint64_t timeout_ms);

/* Whether the output is waiting for the poll to report that the socket is writable. */
static inline bool connection_is_blocked(const struct connection *connection)
{
    return connection->output_state == CONNECTION_OUTPUT_BLOCKED ||
           connection_is_connecting(connection);
}

void connection_mark_connecting(struct connection *connection);

/* The poll has reported that the socket is writable. */
void connection_mark_writable(struct connection *connection);

/* The number of bytes that the peer has acknowledged. It measures progress better than `written`:
 * a send buffer can contain minutes of a slow download, during which the socket is not writable. */
uint64_t connection_count_delivered(const struct connection *connection);

/* Updates `delivered`. Returns true if it grew by CONNECTION_MINIMUM_PROGRESS and output is still
 * unacknowledged. */
bool connection_update_progress(struct connection *connection);

/* The free capacity of the socket's send buffer in bytes; negative if it is overcommitted. */
int64_t connection_measure_send_buffer(const struct connection *connection);

/* Sends the buffered output. Returns true if the caller may now write to the socket directly. */
[[nodiscard]] bool connection_begin_direct_write(struct connection *connection);

/* Handles the `result`, and errno, of a system call that had `length` bytes to write. Returns the
 * number of bytes written. */
size_t connection_end_write(struct connection *connection, ssize_t result, uint64_t length);

void connection_free_output(struct connection *connection);
