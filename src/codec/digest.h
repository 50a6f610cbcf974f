/* The hash functions that users can request. A digest may move between threads. */
#pragma once

#include "base/buffer.h"
#include "base/error_message.h"

enum digest_algorithm {
    DIGEST_MD5,
    DIGEST_SHA1,
    DIGEST_SHA256,
    DIGEST_SHA384,
    DIGEST_SHA512,
    DIGEST_SHA3_256,
    DIGEST_SHA3_512,
    DIGEST_BLAKE2B,
    DIGEST_ALGORITHM_COUNT,
};

#define DIGEST_NAMES "md5, sha1, sha256, sha384, sha512, sha3-256, sha3-512 and blake2b"

static constexpr size_t DIGEST_MAXIMUM_SIZE = 64;

/* A zeroed one is safe to free. */
struct digest {
    struct evp_md_ctx_st *context;
};

struct digest_value {
    uint8_t size;
    uint8_t bytes[DIGEST_MAXIMUM_SIZE];
};

/* Call before the first digest and before the event loop runs, since OpenSSL reads its
 * configuration. */
[[nodiscard]] bool digests_init(struct error_message *error_message);

/* Accepts a name in any letter case, with or without hyphens. */
[[nodiscard]] bool digest_find(struct str name, enum digest_algorithm *algorithm);

struct str digest_get_name(enum digest_algorithm algorithm);

/* Returns false if allocation fails or the system's policy forbids the algorithm. */
[[nodiscard]] bool digest_start(struct digest *digest, enum digest_algorithm algorithm);
void digest_update(struct digest *digest, struct str bytes);
struct digest_value digest_finish(struct digest *digest);
void digest_free(struct digest *digest);

static constexpr size_t DIGEST_BASE64_SIZE = (DIGEST_MAXIMUM_SIZE + 2) / 3 * 4 + 1;

struct str digest_format_base64(char storage[DIGEST_BASE64_SIZE], const struct digest_value *value);
void digest_append_hex(struct buffer *output, const struct digest_value *value);

static inline struct str digest_get_bytes(const struct digest_value *value)
{
    return (struct str){(const char *)value->bytes, value->size};
}
