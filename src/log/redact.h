#pragma once

#include "base/buffer.h"

/* A URL or request target without its credentials: userinfo, and the value of each parameter or
 * JSON member whose name suggests one, at any depth of nesting. The result is `url` itself or lies
 * in `storage`, which is emptied first; it is absent if `storage` has failed. */
struct str redact_url(struct buffer *storage, struct str url);
