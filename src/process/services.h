/* A worker's routes, the service of each listener, and its listening sockets. */
#pragma once

#include "config/config.h"

/* `config` must remain valid until services_close. May block. */
[[nodiscard]] bool services_open(const struct config *config, struct error_message *error_message);

/* Takes ownership of `descriptor`. Returns false if out of memory. */
bool services_accept(uint32_t listener, uint32_t slot, int descriptor);
void services_release(uint32_t listener, uint32_t slot);

/* Accepts the connections in each backlog, then closes the listeners. */
void services_stop_accepting(void);

/* After the loop has ended. */
void services_close(void);
