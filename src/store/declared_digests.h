/* The headers and trailers in which upload clients declare a digest of the body. */
#pragma once

#include "message/headers.h"
#include "store/body_hash.h"

/* By algorithm; the size is 0 where none was declared. */
struct declared_digests {
    struct digest_value values[BODY_HASH_ALGORITHM_COUNT];
};

bool declared_digests_is_header_name(struct str name);

/* Adds the digests in `header`, if any. Returns the reason why it cannot be verified, or nullptr.
 */
[[nodiscard]] const char *declared_digests_parse(struct declared_digests *declared,
                                                 struct header header);
