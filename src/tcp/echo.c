/* `service = echo` (RFC 862). */
#include "tcp/session.h"

#include <stdlib.h>

static void on_ready(struct connection *client)
{
    struct session *session = client->owner;
    size_t count = client->input.length;
    if (count) {
        connection_write(client, client->input);
        connection_consume(client, count);
        session_count_bytes(session, METRIC_TCP_BYTES_received, count);
        session_count_bytes(session, METRIC_TCP_BYTES_sent, count);
    }
    client->read_size = connection_flush_if_full(client) ? CONNECTION_BULK_READ : 0;
    enum metric_TCP_OUTCOMES_variant outcome;
    bool should_end = session_should_end(session, &outcome);
    if (should_end || connection_has_input_ended(client)) {
        session_end(session, should_end ? outcome : METRIC_TCP_OUTCOMES_closed);
        free(session);
    }
}

const struct session_kind echo_kind = {sizeof(struct session), on_ready};
