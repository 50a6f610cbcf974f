/* Counts the sessions of each `[tcp]` section across all workers and generations, for
 * max_connections. Each worker writes only its own shared-memory slots, and the supervisor clears
 * those of a worker that has exited, so a worker may die at any instruction. */
#pragma once

#include "base/error_message.h"
#include "base/str.h"

#include <sys/types.h>

struct session_counter;

/* Maps the shared table. The supervisor calls it before it starts workers with a `[tcp]` section.
 */
[[nodiscard]] bool session_counters_map(struct error_message *error_message);

/* This process's counter for the section `name`, or nullptr on failure. */
[[nodiscard]] struct session_counter *session_counter_open(struct str name,
                                                           struct error_message *error_message);

/* Counts one session, unless the total would exceed `limit`. A `limit` of 0 is unlimited. */
[[nodiscard]] bool session_counter_acquire(struct session_counter *counter, uint64_t limit);
void session_counter_release(struct session_counter *counter);

/* In the supervisor, after `worker` has exited. */
void session_counters_clear_worker(pid_t worker);
