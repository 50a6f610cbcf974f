/* Updates the peers of a backend that has a host name. Lookups run on the thread pool, and a failed
 * lookup leaves the peers unchanged. */
#pragma once

#include "upstream/balancer.h"

/* Zeroed, it is not waiting. Cancel a wait by removing `link`. */
struct dns_waiter {
    struct list link;
    void (*on_resolved)(struct dns_waiter *);
};

/* Resolves the name when the loop starts, and then periodically. False without memory. */
[[nodiscard]] bool dns_watch_backend(struct backend *backend);

/* Resolves all names of `balancer` again, except those resolved within the last second. */
void dns_refresh_backends(struct balancer *balancer);

/* Calls `on_resolved` after the next lookup of `balancer`. False if none is in progress. */
[[nodiscard]] bool dns_wait_for_lookup(struct balancer *balancer, struct dns_waiter *waiter);
