/* Checks a body against the digests that its headers and trailers declare. SHA-256 is computed
 * whether or not it was declared. */
#pragma once

#include "message/request.h"
#include "store/declared_digests.h"

/* A zero-initialised verification is safe to free. It may move between threads. */
struct digest_verification {
    struct body_hash hashes[BODY_HASH_ALGORITHM_COUNT];
    struct declared_digests declared;
    /* A bit for each algorithm. A late one was first declared in a trailer. */
    uint32_t started_algorithms, late_algorithms;
};

/* These return an error message for an invalid header, or nullptr. An allocation failure sets
 * `arena->failed`. */
[[nodiscard]] const char *digest_verification_start(struct digest_verification *verification,
                                                    const struct request *request,
                                                    struct arena *arena);
[[nodiscard]] const char *digest_verification_add_trailers(struct digest_verification *verification,
                                                           const struct request *request,
                                                           struct arena *arena);

void digest_verification_update(struct digest_verification *verification, struct str bytes);

/* Gives the late algorithms the bytes that preceded digest_verification_add_trailers, in order,
 * before any further digest_verification_update. */
void digest_verification_replay(struct digest_verification *verification, struct str bytes);

/* Returns whether the body matches every declared digest. */
[[nodiscard]] bool digest_verification_finish(struct digest_verification *verification,
                                              struct digest_value *sha256);

void digest_verification_free(struct digest_verification *verification);
