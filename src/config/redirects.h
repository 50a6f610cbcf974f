/* The effects of `redirect` routes on other routes. */
#pragma once

#include "config/section.h"

/* Removes a plaintext listener from each route that has no `listeners` key and is enclosed, on that
 * listener, by a redirect to HTTPS. Fails if a route is left with no listener. */
[[nodiscard]] bool redirects_restrict_listeners(struct builder *builder);

/* Fails if a client that follows the configured redirects never reaches another handler. */
[[nodiscard]] bool redirects_check_loops(struct builder *builder);
