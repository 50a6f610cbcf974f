/* Overrides are stored in a config's text, so that reloads and workers receive them with it. The
 * ini text is followed by the working directory and then each override's origin, key and value,
 * each after a NUL. */
#pragma once

#include "base/buffer.h"
#include "config/config.h"

void overrides_append(struct buffer *text, const char *directory,
                      const struct config_override *overrides, size_t count);

/* Returns the part of `text` that overrides_append added, which may be empty. */
struct str overrides_find(struct str text);

/* These consume the result of overrides_find, which a NUL must follow. The directory comes
 * first. */
struct str overrides_read_directory(struct str *rest);
bool overrides_read_next(struct str *rest, struct config_override *override);
