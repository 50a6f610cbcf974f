/* Session tickets. All workers encrypt them with the same keys, from the supervisor or the
 * `ticket_keys` file, so a session resumes in any worker without a session cache. */
#pragma once

#include "config/config.h"
#include "config/secret.h"

struct ssl_ctx_st;

struct secret tls_session_ticket_get_secret(const struct server_config *config);

/* Call it in the supervisor, before it starts workers and then every second. Generates a key when
 * one is due, and removes keys that no valid ticket needs. Returns false on failure. */
[[nodiscard]] bool tls_session_ticket_rotate_keys(const struct config *config);

/* Call it in a worker. */
[[nodiscard]] bool tls_session_ticket_enable(struct ssl_ctx_st *context,
                                             const struct server_config *config,
                                             struct error_message *error_message);
