/* The algorithms that upload clients declare: those of `enum digest_algorithm`, followed by
 * non-cryptographic checksums, whose values are big-endian. A hash may move between threads. */
#pragma once

#include "codec/digest.h"

/* Continues the numbering of enum digest_algorithm. */
enum body_hash_algorithm {
    BODY_HASH_ADLER32 = DIGEST_ALGORITHM_COUNT,
    BODY_HASH_CRC32,
    BODY_HASH_CRC32C,
    BODY_HASH_CRC64NVME,
    BODY_HASH_XXH64,
    BODY_HASH_XXH3,
    BODY_HASH_XXH128,
    BODY_HASH_ALGORITHM_COUNT,
};

/* A zero-initialised hash is safe to free. */
struct body_hash {
    unsigned algorithm;
    union {
        struct digest digest;
        uint64_t checksum;
        void *xxhash_state;
    };
};

/* `name` may be in any letter case. */
[[nodiscard]] bool body_hash_find_algorithm(struct str name, unsigned *algorithm);

/* The size of the algorithm's value, in bytes. */
size_t body_hash_get_size(unsigned algorithm);

/* Returns false if allocation fails, or if the system's crypto policy forbids the algorithm. */
[[nodiscard]] bool body_hash_start(struct body_hash *hash, unsigned algorithm);
void body_hash_update(struct body_hash *hash, struct str bytes);
struct digest_value body_hash_finish(struct body_hash *hash);
void body_hash_free(struct body_hash *hash);
