#include "net/dispatch_queue.h"

struct dispatch_queues dispatch_queues = {
    .ready = LIST_INITIALIZER(dispatch_queues.ready),
    .bulk = LIST_INITIALIZER(dispatch_queues.bulk),
    .batch = LIST_INITIALIZER(dispatch_queues.batch),
};

void connection_schedule(struct connection *connection)
{
    if (list_is_linked(&connection->ready_link))
        return;
    bool is_bulk = connection->is_bulk && !connection->error;
    list_append(is_bulk ? &dispatch_queues.bulk : &dispatch_queues.ready, &connection->ready_link);
}

/* The current batch has been read, so a connection that needs a read must wait for the next. */
void connection_schedule_next(struct connection *connection)
{
    struct list *link = &connection->ready_link, *current = dispatch_queues.batch.next;
    if (list_is_empty(&dispatch_queues.batch) || link == current ||
        connection->input_state == CONNECTION_INPUT_READABLE ||
        connection_has_poll_error(connection)) {
        connection_schedule(connection);
        return;
    }
    list_remove(link);
    list_append(current->next, link);
}

void connection_fail(struct connection *connection, int error)
{
    if (!connection->error)
        connection->error = error;
    connection_schedule(connection);
}
