/* Records when a reload made a route serve another directory. The file system has no timestamp for
 * that, yet it changes the content of every path, so it is a lower bound of Last-Modified. */
#pragma once

#include "config/config.h"

#include <time.h>

/* Call it in the supervisor before workers start. */
[[nodiscard]] bool route_history_publish(const struct config *config,
                                         struct error_message *error_message);

/* The time of the reload since which `route` has had its directory, or 0 if it has had it since the
 * server started. */
time_t route_history_get_change_time(const struct route_config *route);
