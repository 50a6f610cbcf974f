/* The secrets that a config names. */
#pragma once

#include "config/config.h"

/* The error is `FILE:LINE: cause`. */
[[nodiscard]] bool secrets_check(const struct config *config, struct error_message *error_message);

[[nodiscard]] bool secrets_watch(const struct config *config, struct error_message *error_message);

/* Only after secrets_watch has succeeded. */
void secrets_unwatch(const struct config *config);
