/* Digests of files, computed once for each version of a file. Loop thread only. */
#pragma once

#include "files/lookup.h"

/* Calls `on_digest` with the digest of the regular file that the lookup found, synchronously if it
 * is cached. If the file has changed, the lookup is retried instead. */
void checksum_start(struct lookup *lookup, enum digest_algorithm algorithm,
                    lookup_digest_fn *on_digest);

/* Appends a line in the format of `sha256sum`, with `name` escaped. */
void checksum_append_line(struct buffer *output, const struct digest_value *value, struct str name);

void checksum_init(void);

/* Call it after the event loop has stopped. */
void checksum_free_all(void);
