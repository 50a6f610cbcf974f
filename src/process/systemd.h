/* The supervisor's side of systemd's protocols, each of which is a few environment variables.
 * libsystemd would load five more libraries into every process. Without systemd these have no
 * effect. */
#pragma once

#include "base/error_message.h"
#include "base/str.h"
#include "process/privileges.h"

/* As sd_notify(3). */
PRINTF_LIKE(1)
void systemd_notify(const char *format, ...);

/* Call it each second. */
void systemd_ping_watchdog(void);

/* Calls `adopt` with each socket that was passed to this process, as sd_listen_fds(3) finds them.
 */
[[nodiscard]] bool systemd_receive_sockets(bool (*adopt)(struct str name, int descriptor,
                                                         struct error_message *),
                                           struct error_message *error_message);

/* Creates `artifacts` in the unit's StateDirectory, owned by the workers' user, which the unit does
 * not know. */
[[nodiscard]] bool systemd_create_artifacts_directory(const struct identity *identity,
                                                      struct error_message *error_message);
