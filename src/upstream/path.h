/* The request target that a backend receives. It is the client's, byte for byte, so the backend may
 * interpret it differently from the router, and that must not bypass an access rule. */
#pragma once

#include "http/exchange.h"

/* Returns the reason to reject the request, or nullptr if every variant of its path stays inside
 * the route's prefix and reaches no route whose access rules this route does not enforce. A failed
 * allocation shows in the exchange's arena. */
[[nodiscard]] const char *path_check_variants(struct exchange *exchange);

/* Appends the raw path and the query. The route's prefix is removed with `strip_prefix`, and
 * otherwise normalized if a backend might not recognize it. */
void path_append_target(struct buffer *output, struct exchange *exchange);
