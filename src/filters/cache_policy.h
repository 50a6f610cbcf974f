/* Restrictions on the caching headers of a response (RFC 9111, RFC 9213). */
#pragma once

#include "http/output_stage.h"

/* Whether a `header` line is left off error responses because it could give them a lifetime. That
 * includes every Cache-Control line, which error_cache_policy_stage applies instead. */
bool cache_policy_is_omitted_from_errors(const struct config_header *header);

/* For a status of 400 or more: applies the restricting directives of the route's Cache-Control
 * lines, and adds no-cache if the response has no explicit lifetime. */
extern const struct output_stage_kind error_cache_policy_stage;

/* Forbids shared caches to store the responses of a route that some clients may not read. */
extern const struct output_stage_kind private_cache_policy_stage;
