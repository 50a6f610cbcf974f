/* Maps file names to media types. */
#pragma once

#include "config/config.h"

static constexpr size_t MEDIA_TYPE_SIZE = 256;

/* Pool thread: returns the Content-Type value. The precedence is `overrides` (the route's
 * `media_type` options), the built-in web types, then /etc/mime.types, which is read on first use.
 * A text type with no parameter gets "; charset=utf-8", and only then is the result in `buffer`. */
struct str media_type_find(struct str path, const struct config_pairs *overrides,
                           char buffer[MEDIA_TYPE_SIZE]);

bool media_type_is_html(struct str type);
bool media_type_is_compressible(struct str type);

/* Whether the extension of `path` means gzip-compressed content of `type`. */
bool media_type_implies_gzip(struct str type, struct str path);

/* Frees the system's table. */
void media_type_free_table(void);
