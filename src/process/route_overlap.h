/* Rejects a config in which one route exposes a directory that another protects. */
#pragma once

#include "config/config.h"

/* It resolves symlinks, so every directory must exist. The error is `FILE:LINE: cause`. */
[[nodiscard]] bool route_overlap_check(const struct config *config,
                                       struct error_message *error_message);
