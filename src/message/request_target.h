/* The request target and Host (RFC 9112, section 3.2), and the query in it. */
#pragma once

#include "message/request.h"

/* Derives the authority, host, paths and query of `request` from its target and Host header.
 * `OPTIONS *` gets no path. Returns the reason why the request is invalid, or nullptr. A failed
 * allocation sets `arena->failed`. */
[[nodiscard]] const char *request_target_parse(struct request *request, struct arena *arena);

/* The raw path after `prefix`, which the normalised path starts with. It is empty or starts with a
 * slash: a %2F directly after the prefix becomes one. A failed allocation shows in the arena. */
struct str request_target_get_remainder(const struct request *request, struct str prefix,
                                        struct arena *arena);

/* 1 for the segment ".", 2 for "..", where a dot may be %2E, and 0 for any other. */
size_t request_target_count_dots(struct str segment);

/* Consumes `query` up to the next parameter `name`, and decodes its value. False at the end. */
bool request_target_next_parameter(struct str *query, struct str name, struct arena *arena,
                                   struct str *value);
