/* A worker's graceful shutdown: it stops accepting, and waits for its connections, with or without
 * a deadline. */
#pragma once

#include "config/config.h"

/* `on_overrun` is called if pool jobs still run a second after the deadline. */
void drain_init(const struct server_config *config, void (*on_overrun)(void));

/* There is a deadline only if drain_timeout is set. */
void drain_begin(void);

/* Sets a deadline for a drain that has none. Idle tunnels are closed cleanly just before it if
 * `is_stopping`, and otherwise from now on, since the supervisor has too many draining workers. */
void drain_set_deadline(uint64_t timeout_ms, bool is_stopping);

/* Resets all connections now. */
void drain_abort(void);
bool drain_is_aborted(void);

/* Call it for each heartbeat. Returns the activity score, or UINT32_MAX before the drain. */
uint32_t drain_poll_activity(void);
