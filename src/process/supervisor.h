/* The process that owns the sockets and starts, monitors and replaces workers. It serves no
 * requests. */
#pragma once

#include "config/config.h"

/* Takes ownership of `config`. Returns the exit status. */
int supervisor_run(struct config *config);

/* An upgrade executes the new binary with the old arguments. Call this before parsing them: the
 * files that they name may have changed since they were checked. */
bool supervisor_is_resuming(void);
int supervisor_resume(void);
