/* The bodies of the error responses that the server generates. `reason` may be nullptr. */
#pragma once

#include "base/arena.h"

/* application/problem+json (RFC 9457). */
struct str error_body_format_problem(struct arena *arena, int status, const char *reason);

struct str error_body_format_text(struct arena *arena, int status, const char *reason);
