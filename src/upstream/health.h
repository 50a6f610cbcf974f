/* Active health checks: a connection to each peer and, if `health_check` has a path, a GET. */
#pragma once

#include "upstream/balancer.h"

/* Call it once, before peers are added. False without memory. */
[[nodiscard]] bool health_init_queues(struct balancer *balancer);
