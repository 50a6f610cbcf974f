/* The config checks that access the file system, for start-up, reload and `check`. */
#pragma once

#include "process/privileges.h"

/* These two fail with `FILE:LINE: cause`. */
[[nodiscard]] bool config_check_find_user(const struct config *config, struct identity *identity,
                                          struct error_message *error_message);
[[nodiscard]] bool config_check_run(const struct config *config, const struct identity *identity,
                                    struct error_message *error_message);
