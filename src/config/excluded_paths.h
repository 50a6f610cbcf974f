/* A route such as / may serve a directory that contains the protected directory of /private,
 * provided that no request for the inner directory is routed to it. That path is then excluded from
 * the outer route, so that no symlink or alternative name on disk reaches it either. */
#pragma once

#include "config/route_index.h"

/* Sets each route's `excluded_paths`, sorted. A failed allocation is recorded in the config's
 * arena. */
void excluded_paths_build(struct config *config, const struct route_index *routes);

/* Whether `path`, relative to a route's directory, is an excluded path or below one. The comparison
 * is case-insensitive, as some file systems are. Thread-safe. */
bool excluded_paths_contain(const struct config_strings *excluded_paths, struct str path);
