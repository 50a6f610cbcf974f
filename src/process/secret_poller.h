/* The supervisor's side of config/secret.h. */
#pragma once

#include "config/secret.h"

/* Reads and validates the files once. */
[[nodiscard]] bool secret_poller_validate(const struct secret *secret,
                                          struct error_message *error_message);

/* Reads the files now, and updates their shared resource until each call is matched by
 * secret_poller_remove. Returns false, and adds nothing, if memory or descriptors are exhausted. */
[[nodiscard]] bool secret_poller_add(const struct secret *secret);
void secret_poller_remove(const struct secret *secret);

/* Rereads every watched file. A change is published only when two polls agree, since the writer may
 * not have finished. Returns true if a second poll is needed soon. */
bool secret_poller_poll(void);
