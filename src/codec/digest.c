#include "codec/digest.h"

#include <openssl/evp.h>

static struct {
    const char *name, *openssl_name;
    EVP_MD *method; /* fetched once: a fetch costs more than hashing a small body */
} algorithms[DIGEST_ALGORITHM_COUNT] = {
    [DIGEST_MD5] = {"md5", "MD5", nullptr},
    [DIGEST_SHA1] = {"sha1", "SHA1", nullptr},
    [DIGEST_SHA256] = {"sha256", "SHA256", nullptr},
    [DIGEST_SHA384] = {"sha384", "SHA384", nullptr},
    [DIGEST_SHA512] = {"sha512", "SHA512", nullptr},
    [DIGEST_SHA3_256] = {"sha3-256", "SHA3-256", nullptr},
    [DIGEST_SHA3_512] = {"sha3-512", "SHA3-512", nullptr},
    [DIGEST_BLAKE2B] = {"blake2b", "BLAKE2B-512", nullptr},
};

bool digests_init(struct error_message *error_message)
{
    for (size_t index = 0; index < COUNT_OF(algorithms); index++)
        if (!algorithms[index].method)
            algorithms[index].method =
                EVP_MD_fetch(nullptr, algorithms[index].openssl_name, nullptr);
    return algorithms[DIGEST_SHA256].method ||
           error_message_set(error_message, "OpenSSL provides no SHA-256; check its configuration");
}

static bool matches_algorithm_name(struct str input, const char *name)
{
    for (size_t index = 0; index < input.length; index++) {
        if (input.data[index] == '-')
            continue;
        name += *name == '-';
        if (*name == '\0' || *name != str_lower(input.data[index]))
            return false;
        name++;
    }
    return *name == '\0';
}

bool digest_find(struct str name, enum digest_algorithm *algorithm)
{
    for (*algorithm = 0; *algorithm < DIGEST_ALGORITHM_COUNT; ++*algorithm)
        if (matches_algorithm_name(name, algorithms[*algorithm].name))
            return true;
    return false;
}

struct str digest_get_name(enum digest_algorithm algorithm)
{
    return str_from(algorithms[algorithm].name);
}

bool digest_start(struct digest *digest, enum digest_algorithm algorithm)
{
    digest->context = EVP_MD_CTX_new();
    return digest->context && algorithms[algorithm].method &&
           EVP_DigestInit_ex2(digest->context, algorithms[algorithm].method, nullptr);
}

/* Neither call can fail on a context that has started; continuing would give a wrong digest. */
static void abort_unless(int succeeded)
{
    if (!succeeded)
        abort();
}

void digest_update(struct digest *digest, struct str bytes)
{
    abort_unless(EVP_DigestUpdate(digest->context, bytes.data, bytes.length));
}

struct digest_value digest_finish(struct digest *digest)
{
    struct digest_value value;
    unsigned size;
    abort_unless(EVP_DigestFinal_ex(digest->context, value.bytes, &size));
    value.size = size;
    return value;
}

void digest_free(struct digest *digest)
{
    EVP_MD_CTX_free(digest->context);
    digest->context = nullptr;
}

struct str digest_format_base64(char storage[DIGEST_BASE64_SIZE], const struct digest_value *value)
{
    return (struct str){storage,
                        EVP_EncodeBlock((unsigned char *)storage, value->bytes, value->size)};
}

void digest_append_hex(struct buffer *output, const struct digest_value *value)
{
    char storage[2 * DIGEST_MAXIMUM_SIZE];
    buffer_append(output, str_format_hex(storage, value->bytes, value->size));
}
