/* Creates the backends of one `proxy` or `relay`, with their DNS lookups and health checks. */
#pragma once

#include "config/secret.h"
#include "upstream/balancer.h"

/* Call it before the loop runs. It does not block: lookups and health checks start with the loop.
 * `health_host` is the Host header of a health check, or absent for each backend's own authority.
 * `ca_bundle` verifies https backends. Returns nullptr on failure. */
[[nodiscard]] struct balancer *upstream_open(const struct upstream_config *config,
                                             struct str health_host, struct secret ca_bundle,
                                             struct error_message *error_message);

/* Call it after the loop has ended. `balancer` may be nullptr. */
void upstream_close(struct balancer *balancer);
