/* Digest headers (RFC 9530). */
#pragma once

#include "base/arena.h"
#include "codec/digest.h"

/* Selects the active algorithm with the highest weight in a Want-Repr-Digest header. */
[[nodiscard]] bool digest_headers_choose(struct str preferences, enum digest_algorithm *algorithm);

/* The value of a Repr-Digest header, for a SHA-256 or SHA-512 digest. */
struct str digest_headers_format(struct arena *arena, const struct digest_value *value);
