/* A connection's input. Private to net/. */
#pragma once

#include "net/transport.h"

/* The connections of a batch read into one shared buffer, so an idle connection needs none. */
void connections_reset_batch_buffer(void);
bool connections_have_batch_capacity(void);

/* Whether the owner or the handshake accepts more input. */
static inline bool connection_needs_input(const struct connection *connection)
{
    if (transport_is_handshaking(connection->transport))
        return connection->transport->handshake_state == HANDSHAKE_READING;
    return connection->read_size && connection->input_state != CONNECTION_INPUT_ENDED;
}

/* Makes the next dispatch read the socket, unless the input has ended. */
void connection_mark_readable(struct connection *connection);

/* Returns true, and clears the readable mark, if the caller must now read the socket once. */
[[nodiscard]] bool connection_begin_read(struct connection *connection);

/* The read that precedes a dispatch. */
void connection_read(struct connection *connection);

/* Appends one read to `input` in the connection's own buffer, so it is valid outside a batch. */
void connection_append_input(struct connection *connection);

/* After a dispatch: copies unconsumed input out of the shared buffer. */
void connection_retain_input(struct connection *connection);
