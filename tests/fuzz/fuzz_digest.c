/* The input is header lines and, after an empty line, trailer lines, for an upload of BODY. */
#include "message/digest_headers.h"
#include "store/digest_verification.h"
#include "support/grammar.h"

#define BODY STR("abc")

struct test_vector {
    const char *name_pattern, *hex_pattern, *base64;
};

/* From RFC 1321, FIPS 180 and 202, RFC 7693, and other implementations of the checksums. */
static const struct test_vector vectors[] = {
    {"md5", "900150983cd24fb0d6963f7d28e17f72", "kAFQmDzST7DWlj99KOF/cg"},
    {"sha", "a9993e364706816aba3e25717850c26c9cd0d89d", "qZk+NkcGgWq6PiVxeFDCbJzQ2J0"},
    {"id-sha-256", "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad",
     "ungWv48Bz+pBQUDeXa4iI7ADYaOWF3qctBD/YfIAFa0"},
    {"sha384",
     "cb00753f45a35e8bb5a03d699ac65007272c32ab0eded1631a8b605a43ff5bed"
     "8086072ba1e7cc2358baeca134c825a7",
     "ywB1P0WjXou1oD1pmsZQBycsMqsO3tFjGotgWkP/W+2AhgcroefMI1i67KE0yCWn"},
    {"id-sha-512",
     "ddaf35a193617abacc417349ae20413112e6fa4e89a97ea20a9eeee64b55d39a"
     "2192992a274fc1a836ba3c23a3feebbd454d4423643ce80e2a9ac94fa54ca49f",
     "3a81oZNherrMQXNJriBBMRLm+k6JqX6iCp7u5ktV05ohkpkqJ0/BqDa6PCOj/uu9RU1EI2Q86A4qmslPpUyknw"},
    {"sha3-256", "3a985da74fe225b2045c172d6bd390bd855f086e3e9d525b46bfe24511431532",
     "Ophdp0/iJbIEXBcta9OQvYVfCG4+nVJbRr/iRRFDFTI"},
    {"sha3-512",
     "b751850b1a57168a5693cd924b6b096e08f621827444f70d884f5d0240d2712e"
     "10e116e9192af3c91a7ec57647e3934057340b4cf408d5a56592f8274eec53f0",
     "t1GFCxpXFopWk82SS2sJbgj2IYJ0RPcNiE9dAkDScS4Q4RbpGSrzyRp+xXZH45NAVzQLTPQI1aVlkvgnTuxT8A"},
    {"blake2b",
     "ba80a53f981c4d0d6a2797b69f12f6e94c212f14685ac4b74b12bb6fdbffa2d1"
     "7d87c5392aab792dc252d5de4533cc9518d38aa8dbf1925ab92386edd4009923",
     "uoClP5gcTQ1qJ5e2nxL26UwhLxRoWsS3SxK7b9v/otF9h8U5Kqt5LcJS1d5FM8yVGNOKqNvxklq5I4bt1ACZIw"},
    {"adler(32)?", "0?24d0127", "Ak0BJw"},
    {"crc32", "352441c2", "NSRBwg"},
    {"crc32c", "364b3fb7", "Nks/tw"},
    {"crc64nvme", "05e5cabb3fc1faeb", "BeXKuz/B+us"},
    {"xxhash64", "44bc2cf5ad770999", "RLws9a13CZk"},
    {"xxhash3", "78af5f94892f3950", "eK9flIkvOVA"},
    {"xxhash128", "06b05ab6733a618578af5f94892f3950", "BrBatnM6YYV4r1+UiS85UA"},
};

/* Also accepts hyphens anywhere in the name of a cryptographic hash, as digest_find does. */
static const struct test_vector *find_vector(struct str name)
{
    enum digest_algorithm algorithm;
    if (digest_find(name, &algorithm))
        return &vectors[algorithm];
    for (size_t index = 0; index < COUNT_OF(vectors); index++)
        if (grammar_matches(vectors[index].name_pattern, name, nullptr))
            return &vectors[index];
    return nullptr;
}

static bool is_base64_of(const char *expected, struct str text)
{
    struct match match;
    return grammar_matches("([^=]*)=*", text, &match) &&
           str_equal(match.groups[1], str_from(expected));
}

static bool is_encoding_of(const struct test_vector *vector, struct str text)
{
    return vector && (grammar_matches(vector->hex_pattern, text, nullptr) ||
                      is_base64_of(vector->base64, text));
}

/* `known_count` counts the members that suffice for the header to be verifiable. */
static bool is_valid_member(struct str member, char separator, bool is_rfc9530, size_t *known_count)
{
    struct match match;
    member = str_cut(&member, ';');
    struct str key = str_trim(str_cut(&member, separator));
    const struct test_vector *vector = find_vector(key);
    if (!vector)
        return true;
    *known_count +=
        !is_rfc9530 || grammar_matches("md5|sha|sha-256|sha-512|adler|crc32c", key, nullptr);
    if (!is_rfc9530)
        return is_encoding_of(vector, str_trim(member));
    return grammar_matches(":(.*):", str_trim(member), &match) &&
           is_base64_of(vector->base64, match.groups[1]);
}

static bool is_valid_list(struct str list, char separator, bool is_rfc9530)
{
    size_t known_count = 0;
    for (struct str members; str_list_next(&list, &members);)
        while (members.length)
            if (!is_valid_member(str_cut(&members, separator == ':' ? ' ' : ','), separator,
                                 is_rfc9530, &known_count))
                return false;
    return known_count > 0;
}

/* The algorithm in a vendor's header name, or a null string. */
static struct str get_named_algorithm(struct str name)
{
    struct match match;
    if (grammar_matches("x-(amz-)?checksum-(algorithm|type|mode|deploy)", name, nullptr))
        return (struct str){};
    if (grammar_matches("x-(amz-)?checksum-(.*)", name, &match))
        return str_skip(name, name.length - match.groups[2].length);
    if (grammar_matches("(.*-)?(content|checksum)-(.*)", name, &match) &&
        find_vector(match.groups[3]) && !grammar_matches("(.*-)?meta-.*", name, nullptr))
        return match.groups[3];
    return (struct str){};
}

static bool is_valid_single_digest(struct header header)
{
    if (grammar_matches("UNSIGNED-PAYLOAD|do_not_verify", header.value, nullptr))
        return true;
    if (grammar_matches("Content-MD5", header.name, nullptr))
        return is_base64_of(vectors[DIGEST_MD5].base64, header.value);
    if (grammar_matches("x-ms-content-crc64", header.name, nullptr))
        return is_base64_of("6/rBP7vK5QU", header.value);
    if (!grammar_matches("X-Checksum", header.name, nullptr))
        return is_encoding_of(find_vector(get_named_algorithm(header.name)), header.value);
    for (size_t index = 0; index <= DIGEST_SHA512; index++)
        if (header.value.length == strlen(vectors[index].hex_pattern))
            return is_encoding_of(&vectors[index], header.value);
    return false;
}

/* Sets `is_digest` if the name alone makes the header a digest. */
static bool is_valid_header(struct header header, bool *is_digest)
{
    *is_digest = true;
    if (grammar_matches("(Content|Repr|Unencoded)-Digest", header.name, nullptr))
        return is_valid_list(header.value, '=', true);
    if (grammar_matches("Digest|x-goog-hash", header.name, nullptr))
        return is_valid_list(header.value, '=', false);
    if (grammar_matches("OC-Checksum|Docker-Content-Digest", header.name, nullptr))
        return is_valid_list(header.value, ':', false);
    if (grammar_matches("Upload-Checksum", header.name, nullptr))
        return is_valid_list(header.value, ' ', false);
    if (grammar_matches("X-Checksum|x-ms-content-crc64|x-amz-sha256-tree-hash", header.name,
                        nullptr) ||
        get_named_algorithm(header.name).data)
        return is_valid_single_digest(header);
    *is_digest = false;
    return !grammar_matches("ETag", header.name, nullptr) ||
           !grammar_matches("[0-9a-f]{32}", header.value, nullptr) ||
           is_encoding_of(&vectors[DIGEST_MD5], header.value);
}

static bool has_announced_trailers(const struct request *request)
{
    size_t digest_count = 0;
    for (size_t index = 0; index < request->headers.all.count; index++) {
        struct header header = request->headers.all.items[index];
        if (!grammar_matches("(x-amz-)?Trailer", header.name, nullptr))
            continue;
        for (struct str name; str_list_next(&header.value, &name);) {
            bool is_digest;
            is_valid_header((struct header){name, STR("")}, &is_digest);
            if (is_digest && (++digest_count > 32 || !headers_find(&request->trailers, name).data))
                return false;
        }
    }
    return true;
}

static bool is_body_accepted(const struct request *request)
{
    struct digest_verification verification = {};
    struct digest_value sha256;
    size_t split_offset = fuzz_get_random(BODY.length + 1);
    bool verified = !digest_verification_start(&verification, request, &fuzz_arena);
    if (verified) {
        digest_verification_update(&verification, str_prefix(BODY, split_offset));
        verified = !digest_verification_add_trailers(&verification, request, &fuzz_arena);
    }
    if (verified) {
        digest_verification_replay(&verification, str_prefix(BODY, split_offset));
        digest_verification_update(&verification, str_skip(BODY, split_offset));
        verified = digest_verification_finish(&verification, &sha256);
    }
    digest_verification_free(&verification);
    return verified;
}

/* RFC 9530, section 4. */
static void check_negotiation(struct str preferences)
{
    enum digest_algorithm selected;
    bool has_selection = digest_headers_choose(preferences, &selected);
    uint64_t weights[DIGEST_ALGORITHM_COUNT] = {}, max_weight = 0;
    for (struct str list = preferences, member; str_list_next(&list, &member);) {
        struct match match;
        if (!grammar_matches("([a-z0-9-]+)=([0-9]|10)(;.*)?", member, &match))
            return;
        enum digest_algorithm algorithm;
        if (!grammar_matches("sha-256|sha-512", match.groups[1], nullptr) ||
            !digest_find(match.groups[1], &algorithm))
            continue;
        weights[algorithm] = MAX(weights[algorithm], grammar_parse_number(match.groups[2]));
        max_weight = MAX(max_weight, weights[algorithm]);
    }
    REQUIRE(has_selection ? max_weight && weights[selected] == max_weight : !max_weight,
            "the algorithm with the highest weight is selected");
}

FUZZER(digest, input)
{
    struct error_message error_message;
    REQUIRE(digests_init(&error_message), error_message.text);
    struct request request = {.method = METHOD_PUT};
    bool expected = true;
    for (struct headers *headers = &request.headers.all; input.length;) {
        struct str line = str_cut(&input, '\n'), name = str_cut(&line, ':');
        struct header header = {fuzz_copy_to_heap(name),
                                fuzz_copy_to_heap(line.data ? str_trim(line) : STR(""))};
        if (!name.length)
            headers = &request.trailers;
        headers_add(headers, &fuzz_arena, header.name, header.value);
        expected &= is_valid_header(header, &(bool){});
    }
    expected &= has_announced_trailers(&request);
    REQUIRE(is_body_accepted(&request) == expected,
            "a body is accepted if and only if each digest header matches");
    check_negotiation(headers_find(&request.headers.all, STR("Want-Repr-Digest")));
}
