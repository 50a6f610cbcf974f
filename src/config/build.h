/* Builds a config's members from its text. */
#pragma once

#include "config/config.h"

/* Only the text and path of `config` are set on entry. Errors name the file as `label`. */
[[nodiscard]] bool config_build(struct config *config, const char *label,
                                struct error_message *error_message);
