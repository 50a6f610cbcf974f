#include "http1/http1_probe.h"

#include "message/chunked.h"

/* Most responses are written within this time, and need no probe. */
static constexpr uint64_t PROBE_DELAY_MS = 250;

static struct deadline_queue probe_deadlines;

void http1_probe_init(void)
{
    deadline_queue_init(&probe_deadlines, PROBE_DELAY_MS, connection_on_deadline);
}

/* Every status line starts with "H", and a chunk size may have a leading zero (RFC 9112,
 * section 7.1). In other states the next byte is not known. */
static void send_probe(struct http1_message *message)
{
    message->probe = HTTP1_PROBE_DONE;
    if (message->state == HTTP1_AWAITING_RESPONSE) {
        message->probe = HTTP1_PROBE_IN_STATUS_LINE;
        connection_write(message->connection, STR("H"));
    } else if (message->state == HTTP1_WRITING_BODY && message->is_chunked) {
        message->probe = HTTP1_PROBE_IN_CHUNK_SIZE;
        connection_write(message->connection, STR("0"));
    }
}

void http1_probe_client(struct http1_message *message)
{
    struct connection *connection = message->connection;
    if (message->probe == HTTP1_PROBE_NONE) {
        message->probe = HTTP1_PROBE_SCHEDULED;
        connection_set_timeout(connection, &probe_deadlines);
    } else if (message->probe == HTTP1_PROBE_SCHEDULED && connection->timed_out) {
        connection_clear_timeout(connection);
        send_probe(message);
    }
}

void http1_begin_chunk(struct http1_message *message, uint64_t size)
{
    if (message->probe == HTTP1_PROBE_IN_CHUNK_SIZE)
        message->probe = HTTP1_PROBE_DONE;
    chunked_begin_chunk(message->connection, size);
}

/* The probe is the whole size of the last chunk, because some clients expect exactly "0". */
void http1_write_last_chunk(struct http1_message *message)
{
    const struct headers *trailers = &message->exchange->response.trailers;
    if (message->probe == HTTP1_PROBE_IN_CHUNK_SIZE)
        chunked_end_last_chunk(message->connection, trailers);
    else
        chunked_write_last_chunk(message->connection, trailers);
}

void http1_commit_header_section(struct http1_message *message, char *start, char *end)
{
    if (message->probe == HTTP1_PROBE_IN_STATUS_LINE) {
        message->probe = HTTP1_PROBE_DONE;
        memmove(start, start + 1, --end - start);
    }
    connection_commit(message->connection, end);
}
