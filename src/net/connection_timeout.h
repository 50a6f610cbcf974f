/* The timeouts of connections, whose queues also order them for load shedding. Private to net/. */
#pragma once

#include "net/connection.h"

void connections_init_timeouts(const struct server_config *config);

/* Makes connections_are_draining true, and gives idle connections only the grace period. */
void connections_shorten_timeouts(void);

/* For a lingering connection after its shutdown: starts the timeout, or restarts an expired one if
 * the peer is still receiving. */
void connection_update_linger_timeout(struct connection *connection);

/* For an aborting connection: schedules it once its output is delivered, or fails it after
 * write_timeout without progress. */
void connection_wait_for_delivery(struct connection *connection);

/* Returns the connection that has been idle longest, or nullptr. Without `include_recent`, a
 * connection that has only just become idle is not returned. */
struct connection *connections_find_idle(bool include_recent);

/* Returns a connection that is slow to send its request or to close, or nullptr. */
struct connection *connections_find_slow(void);
