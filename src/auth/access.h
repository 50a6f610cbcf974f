/* A route's access rules: networks, rate limit, passwords and tokens. */
#pragma once

#include "config/secret.h"
#include "http/pipeline.h"

enum access_file {
    ACCESS_READERS,
    ACCESS_WRITERS,
    ACCESS_TOKENS,
    ACCESS_FILE_COUNT,
};

/* The file that the supervisor reads for `role`. Its path is absent if the route has none. */
struct secret access_get_file(const struct route_config *config, enum access_file role);

/* Leaves `route->access` nullptr if the route has no rules. Call access_close even after a failure.
 */
[[nodiscard]] bool access_open(struct route *route, const struct server_config *server,
                               struct error_message *error_message);
void access_close(struct route *route);

/* Access phases, each with its `is_enabled` predicate. */

bool access_has_network_rules(const struct route *route);
enum phase_result access_check_network(struct exchange *exchange);

bool access_has_rate_limit(const struct route *route);
enum phase_result access_check_rate_limit(struct exchange *exchange);

bool access_has_credentials(const struct route *route);
enum phase_result access_check_credentials(struct exchange *exchange);
