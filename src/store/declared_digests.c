#include "store/declared_digests.h"

#include <openssl/crypto.h>
#include <openssl/evp.h>

enum encoding {
    ENCODING_HEX_OR_BASE64,
    ENCODING_BASE64,
    ENCODING_BASE64_LITTLE_ENDIAN,
    ENCODING_BYTE_SEQUENCE, /* :BASE64: (RFC 8941) */
};

struct syntax {
    struct str name;
    /* A value is either a list of ALGORITHM, `key_separator` and a digest, or one digest. The
     * algorithm of the latter follows from its length if `algorithm` is absent. */
    char key_separator;
    enum encoding encoding;
    struct str algorithm;
};

static const struct syntax syntaxes[] = {
    {STR_INITIALIZER("Content-Digest"), '=', ENCODING_BYTE_SEQUENCE, {}}, /* RFC 9530 */
    {STR_INITIALIZER("Repr-Digest"), '=', ENCODING_BYTE_SEQUENCE, {}},
    {STR_INITIALIZER("Unencoded-Digest"), '=', ENCODING_BYTE_SEQUENCE, {}},
    {STR_INITIALIZER("Digest"), '=', ENCODING_HEX_OR_BASE64, {}}, /* RFC 3230 */
    {STR_INITIALIZER("x-goog-hash"), '=', ENCODING_HEX_OR_BASE64, {}},
    {STR_INITIALIZER("OC-Checksum"), ':', ENCODING_HEX_OR_BASE64, {}},
    {STR_INITIALIZER("Docker-Content-Digest"), ':', ENCODING_HEX_OR_BASE64, {}},
    {STR_INITIALIZER("Upload-Checksum"), ' ', ENCODING_HEX_OR_BASE64, {}}, /* tus */
    {STR_INITIALIZER("X-Checksum"), 0, ENCODING_HEX_OR_BASE64, {}},        /* Artifactory */
    {STR_INITIALIZER("Content-MD5"), 0, ENCODING_BASE64, STR_INITIALIZER("md5")},
    {STR_INITIALIZER("x-ms-content-crc64"), 0, ENCODING_BASE64_LITTLE_ENDIAN,
     STR_INITIALIZER("crc64nvme")},
    {STR_INITIALIZER("x-amz-sha256-tree-hash"), 0, ENCODING_HEX_OR_BASE64,
     STR_INITIALIZER("sha256-tree")},
};

static constexpr char UNKNOWN_ALGORITHM[] =
    "the digest must be by a supported algorithm, such as sha-256, sha-512, sha or md5";

/* Vendors share one pattern: X-Checksum-Sha1, x-amz-content-sha256, x-ms-blob-content-md5. A header
 * with "meta" in its name is user metadata, which need not describe the body. */
static bool find_algorithm_suffix(struct str name, struct str *suffix)
{
    unsigned algorithm;
    for (*suffix = name; suffix->data;) {
        struct str word = str_cut(suffix, '-');
        if (!suffix->data || str_equal_nocase(word, STR("meta")))
            return false;
        if (!str_equal_nocase(word, STR("content")) && !str_equal_nocase(word, STR("checksum")))
            continue;
        if (body_hash_find_algorithm(*suffix, &algorithm))
            return true;
        struct str prefix = str_prefix(name, name.length - suffix->length);
        if (str_list_has(STR("X-Checksum-, x-amz-checksum-"), prefix))
            return !str_list_has(STR("algorithm, type, mode, deploy"), *suffix);
    }
    return false;
}

static bool find_syntax(struct str name, struct syntax *syntax)
{
    for (size_t index = 0; index < COUNT_OF(syntaxes); index++) {
        if (str_equal_nocase(name, syntaxes[index].name)) {
            *syntax = syntaxes[index];
            return true;
        }
    }
    *syntax = (struct syntax){};
    return find_algorithm_suffix(name, &syntax->algorithm);
}

bool declared_digests_is_header_name(struct str name)
{
    return find_syntax(name, &(struct syntax){});
}

/* A 32-bit checksum may omit leading zeros (IANA's HTTP Digest Algorithm Values). */
static bool decode_hex(struct str text, struct digest_value *value)
{
    size_t digit_count = 2 * (size_t)value->size, size;
    if (text.length > digit_count || text.length < (value->size == 4 ? 1 : digit_count))
        return false;
    char digits[2 * DIGEST_MAXIMUM_SIZE + 1] = {};
    memset(digits, '0', digit_count);
    str_copy_to(digits + digit_count - text.length, text);
    return strspn(digits, "0123456789abcdefABCDEF") == digit_count &&
           OPENSSL_hexstr2buf_ex(value->bytes, value->size, &size, digits, '\0');
}

static struct str strip_padding(struct str text)
{
    while (str_ends_with(text, STR("=")))
        text.length--;
    return text;
}

/* EVP_DecodeBlock skips some invalid input, so the result must encode back to `text`. */
static bool decode_base64(struct str text, struct digest_value *value)
{
    text = strip_padding(text);
    if (text.length != howmany(value->size * 4U, 3))
        return false;
    char digits[DIGEST_BASE64_SIZE];
    uint8_t bytes[DIGEST_BASE64_SIZE] = {};
    memset(digits, 'A', sizeof digits);
    str_copy_to(digits, text);
    EVP_DecodeBlock(bytes, (const uint8_t *)digits, (int)roundup(text.length, 4));
    memcpy(value->bytes, bytes, value->size);
    return str_equal(strip_padding(digest_format_base64(digits, value)), text);
}

static void reverse_bytes(struct digest_value *value)
{
    struct digest_value original = *value;
    for (size_t index = 0; index < value->size; index++)
        value->bytes[index] = original.bytes[value->size - 1 - index];
}

static const char *decode_digest(struct str text, enum encoding encoding,
                                 struct digest_value *value)
{
    if (encoding == ENCODING_HEX_OR_BASE64)
        return decode_hex(text, value) || decode_base64(text, value)
                   ? nullptr
                   : "the digest is not hex or base64 of its algorithm's length";
    if (encoding == ENCODING_BYTE_SEQUENCE) {
        if (text.length < 2 || text.data[0] != ':' || !str_ends_with(text, STR(":")))
            return "the digest must have the form sha-256=:BASE64:";
        text = (struct str){text.data + 1, text.length - 2};
    }
    if (!decode_base64(text, value))
        return "the digest must be base64 of its algorithm's length, not hex";
    if (encoding == ENCODING_BASE64_LITTLE_ENDIAN)
        reverse_bytes(value);
    return nullptr;
}

static const char *add_digest(struct declared_digests *declared, unsigned algorithm,
                              struct str text, enum encoding encoding)
{
    struct digest_value value = {.size = body_hash_get_size(algorithm)};
    struct digest_value *previous = &declared->values[algorithm];
    const char *error = decode_digest(text, encoding, &value);
    if (error)
        return error;
    if (previous->size && !str_equal(digest_get_bytes(previous), digest_get_bytes(&value)))
        return "two digests by the same algorithm differ";
    *previous = value;
    return nullptr;
}

/* An unknown algorithm is ignored only beside a supported one (RFC 9530, section 2), so that a body
 * is never accepted unverified. ownCloud separates its members with spaces. */
static const char *parse_list(struct declared_digests *declared, const struct syntax *syntax,
                              struct str list)
{
    static const struct str rfc9530_keys =
        STR_INITIALIZER("sha-256, sha-512, sha, md5, adler, crc32c");
    bool is_verifiable = false;
    for (struct str members; str_list_next(&list, &members);) {
        while (members.length) {
            struct str member = str_cut(&members, syntax->key_separator == ':' ? ' ' : ',');
            member = str_cut(&member, ';');
            struct str key = str_trim(str_cut(&member, syntax->key_separator));
            unsigned algorithm;
            if (!body_hash_find_algorithm(key, &algorithm))
                continue;
            const char *error = add_digest(declared, algorithm, str_trim(member), syntax->encoding);
            if (error)
                return error;
            is_verifiable |=
                syntax->encoding != ENCODING_BYTE_SEQUENCE || str_list_has(rfc9530_keys, key);
        }
    }
    return is_verifiable ? nullptr : UNKNOWN_ALGORITHM;
}

static bool find_algorithm_by_length(struct str hex, unsigned *algorithm)
{
    for (*algorithm = 0; *algorithm <= DIGEST_SHA512; ++*algorithm)
        if (hex.length == 2 * body_hash_get_size(*algorithm))
            return true;
    return false;
}

/* OpenStack Swift clients send the MD5 as an ETag without quotes, which is no valid entity tag. */
static bool is_swift_etag(struct header header)
{
    return str_equal_nocase(header.name, STR("ETag")) &&
           decode_hex(header.value, &(struct digest_value){.size = body_hash_get_size(DIGEST_MD5)});
}

const char *declared_digests_parse(struct declared_digests *declared, struct header header)
{
    struct syntax syntax;
    if (is_swift_etag(header))
        return add_digest(declared, DIGEST_MD5, header.value, ENCODING_HEX_OR_BASE64);
    if (!find_syntax(header.name, &syntax))
        return nullptr;
    if (syntax.key_separator)
        return parse_list(declared, &syntax, header.value);
    if (str_list_has(STR("UNSIGNED-PAYLOAD, do_not_verify"), header.value)) /* S3, Backblaze B2 */
        return nullptr;
    if (str_starts_with(header.value, STR("STREAMING-")))
        return "aws-chunked bodies are not supported";
    unsigned algorithm;
    bool is_known = syntax.algorithm.data ? body_hash_find_algorithm(syntax.algorithm, &algorithm)
                                          : find_algorithm_by_length(header.value, &algorithm);
    return is_known ? add_digest(declared, algorithm, header.value, syntax.encoding)
                    : UNKNOWN_ALGORITHM;
}
