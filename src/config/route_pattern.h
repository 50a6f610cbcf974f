/* The HOST/PREFIX pattern in the header of a [route] section. */
#pragma once

#include "config/config.h"

/* Sets the route's host and prefix from its name, in the form that requests are normalised to. */
[[nodiscard]] bool route_pattern_parse(struct route_config *route, struct arena *arena,
                                       struct error_message *error_message);

/* Normalises `url`, which is HOST/PATH or /PATH, in the same way. Returns false if no route could
 * have that host and prefix. */
[[nodiscard]] bool route_pattern_parse_url(struct str url, struct str *host, struct str *path,
                                           struct arena *arena);
