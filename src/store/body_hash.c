#include "store/body_hash.h"

#include "base/macros.h"

#include <endian.h>
#include <pthread.h>
#include <xxhash.h>
#include <zlib.h>

static const struct {
    size_t size;
    const char *names; /* besides those that digest_find accepts */
} algorithms[BODY_HASH_ALGORITHM_COUNT] = {
    [DIGEST_MD5] = {16, ""},
    [DIGEST_SHA1] = {20, "sha"},
    [DIGEST_SHA256] = {32, "id-sha-256"},
    [DIGEST_SHA384] = {48, ""},
    [DIGEST_SHA512] = {64, "id-sha-512"},
    [DIGEST_SHA3_256] = {32, ""},
    [DIGEST_SHA3_512] = {64, ""},
    [DIGEST_BLAKE2B] = {64, ""},
    [BODY_HASH_ADLER32] = {4, "adler, adler32"},
    [BODY_HASH_CRC32] = {4, "crc32"},
    [BODY_HASH_CRC32C] = {4, "crc32c"},
    [BODY_HASH_CRC64NVME] = {8, "crc64nvme"},
    [BODY_HASH_XXH64] = {8, "xxhash64"},
    [BODY_HASH_XXH3] = {8, "xxhash3"},
    [BODY_HASH_XXH128] = {16, "xxhash128"},
};

/* Slicing-by-8 for a reflected CRC of up to 64 bits. No linked library has these two. */
struct crc_table {
    uint64_t entries[8][256];
};

static struct crc_table crc32c_table, crc64nvme_table;

static void fill_crc_table(struct crc_table *table, uint64_t reflected_polynomial)
{
    for (unsigned byte = 0; byte < 256; byte++) {
        uint64_t crc = byte;
        for (unsigned slice = 0; slice < 8; slice++) {
            for (unsigned bit = 0; bit < 8; bit++)
                crc = crc >> 1 ^ (crc & 1 ? reflected_polynomial : 0);
            table->entries[slice][byte] = crc;
        }
    }
}

static void fill_crc_tables()
{
    fill_crc_table(&crc32c_table, 0x82f63b78);
    fill_crc_table(&crc64nvme_table, 0x9a6c9329ac4bc9b5);
}

static uint64_t update_crc(const struct crc_table *table, uint64_t crc, struct str bytes)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, fill_crc_tables);
    for (uint64_t word; bytes.length >= sizeof word; bytes = str_skip(bytes, sizeof word)) {
        memcpy(&word, bytes.data, sizeof word);
        word = le64toh(word) ^ crc;
        crc = 0;
#pragma GCC unroll 8
        for (unsigned index = 0; index < 8; index++)
            crc ^= table->entries[7 - index][(uint8_t)(word >> 8 * index)];
    }
    for (size_t index = 0; index < bytes.length; index++)
        crc = crc >> 8 ^ table->entries[0][(uint8_t)(crc ^ (uint8_t)bytes.data[index])];
    return crc;
}

bool body_hash_find_algorithm(struct str name, unsigned *algorithm)
{
    enum digest_algorithm digest_algorithm;
    if (digest_find(name, &digest_algorithm)) {
        *algorithm = digest_algorithm;
        return true;
    }
    for (*algorithm = 0; *algorithm < BODY_HASH_ALGORITHM_COUNT; ++*algorithm)
        if (str_list_has(str_from(algorithms[*algorithm].names), name))
            return true;
    return false;
}

size_t body_hash_get_size(unsigned algorithm)
{
    return algorithms[algorithm].size;
}

bool body_hash_start(struct body_hash *hash, unsigned algorithm)
{
    hash->algorithm = algorithm;
    if (algorithm < DIGEST_ALGORITHM_COUNT)
        return digest_start(&hash->digest, algorithm);
    if (algorithm == BODY_HASH_XXH64)
        return (hash->xxhash_state = XXH64_createState()) &&
               XXH64_reset(hash->xxhash_state, 0) == XXH_OK;
    if (algorithm > BODY_HASH_XXH64) /* both widths of XXH3 share reset and update */
        return (hash->xxhash_state = XXH3_createState()) &&
               XXH3_64bits_reset(hash->xxhash_state) == XXH_OK;
    hash->checksum = algorithm == BODY_HASH_ADLER32;
    return true;
}

void body_hash_update(struct body_hash *hash, struct str bytes)
{
    if (bytes.length == 0) /* zlib would restart on a null pointer */
        return;
    switch (hash->algorithm) {
    case BODY_HASH_ADLER32:
        hash->checksum = adler32_z(hash->checksum, (const Bytef *)bytes.data, bytes.length);
        break;
    case BODY_HASH_CRC32:
        hash->checksum = crc32_z(hash->checksum, (const Bytef *)bytes.data, bytes.length);
        break;
    case BODY_HASH_CRC32C:
        hash->checksum = update_crc(&crc32c_table, hash->checksum ^ UINT32_MAX, bytes) ^ UINT32_MAX;
        break;
    case BODY_HASH_CRC64NVME:
        hash->checksum = ~update_crc(&crc64nvme_table, ~hash->checksum, bytes);
        break;
    case BODY_HASH_XXH64:
        XXH64_update(hash->xxhash_state, bytes.data, bytes.length);
        break;
    case BODY_HASH_XXH3:
    case BODY_HASH_XXH128:
        XXH3_64bits_update(hash->xxhash_state, bytes.data, bytes.length);
        break;
    default:
        digest_update(&hash->digest, bytes);
    }
}

struct digest_value body_hash_finish(struct body_hash *hash)
{
    if (hash->algorithm < DIGEST_ALGORITHM_COUNT)
        return digest_finish(&hash->digest);
    XXH128_hash_t number = {.low64 = hash->checksum};
    if (hash->algorithm == BODY_HASH_XXH64)
        number.low64 = XXH64_digest(hash->xxhash_state);
    else if (hash->algorithm == BODY_HASH_XXH3)
        number.low64 = XXH3_64bits_digest(hash->xxhash_state);
    else if (hash->algorithm == BODY_HASH_XXH128)
        number = XXH3_128bits_digest(hash->xxhash_state);
    XXH128_canonical_t big_endian;
    XXH128_canonicalFromHash(&big_endian, number);
    struct digest_value value = {.size = algorithms[hash->algorithm].size};
    memcpy(value.bytes, big_endian.digest + sizeof big_endian.digest - value.size, value.size);
    return value;
}

void body_hash_free(struct body_hash *hash)
{
    if (hash->algorithm < DIGEST_ALGORITHM_COUNT)
        digest_free(&hash->digest);
    else if (hash->algorithm == BODY_HASH_XXH64)
        XXH64_freeState(hash->xxhash_state);
    else if (hash->algorithm > BODY_HASH_XXH64)
        XXH3_freeState(hash->xxhash_state);
    *hash = (struct body_hash){};
}
