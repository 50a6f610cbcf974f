/* The connections that are waiting for a dispatch, linked by `ready_link`. connection_schedule
 * fills the queues, and the loop hooks in connection.c empty them. */
#pragma once

#include "net/connection.h"

struct dispatch_queues {
    struct list ready; /* dispatched in every loop iteration */
    struct list bulk;  /* large transfers, which share a time budget */
    struct list batch; /* already read; the first is being dispatched */
};

extern struct dispatch_queues dispatch_queues;

/* Whether the poll reported a socket error or urgent data that has not been checked yet. */
static inline bool connection_has_poll_error(const struct connection *connection)
{
    return connection->reported_events & UV_PRIORITIZED;
}
