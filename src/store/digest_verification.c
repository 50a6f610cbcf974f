#include "store/digest_verification.h"

/* Bounds the linear searches of the trailers. */
static constexpr uint32_t MAX_ANNOUNCED_DIGESTS = 32;

static const char *format_error(struct arena *arena, struct str header_name, const char *reason)
{
    return arena_printf(arena, "%.*s: %s", STR_PRINTED(header_name), reason).data;
}

static const char *parse_headers(struct digest_verification *verification,
                                 const struct headers *headers, struct arena *arena)
{
    for (size_t index = 0; index < headers->count; index++) {
        const char *error = declared_digests_parse(&verification->declared, headers->items[index]);
        if (error)
            return format_error(arena, headers->items[index].name, error);
    }
    for (unsigned algorithm = 0; algorithm < BODY_HASH_ALGORITHM_COUNT; algorithm++) {
        bool is_needed =
            algorithm == DIGEST_SHA256 || verification->declared.values[algorithm].size;
        if (is_needed && !(verification->started_algorithms & 1U << algorithm)) {
            verification->started_algorithms |= 1U << algorithm;
            arena->failed |= !body_hash_start(&verification->hashes[algorithm], algorithm);
        }
    }
    return nullptr;
}

const char *digest_verification_start(struct digest_verification *verification,
                                      const struct request *request, struct arena *arena)
{
    return parse_headers(verification, &request->headers.all, arena);
}

/* Many proxies forward the announcement and drop the trailer. */
static const char *check_announced_trailers(const struct request *request, struct arena *arena)
{
    uint32_t digest_count = 0;
    for (size_t index = 0; index < request->headers.all.count; index++) {
        struct header header = request->headers.all.items[index];
        if (!str_equal_nocase(header.name, STR("Trailer")) &&
            !str_equal_nocase(header.name, STR("x-amz-trailer")))
            continue;
        for (struct str name; str_list_next(&header.value, &name);) {
            if (!declared_digests_is_header_name(name))
                continue;
            if (++digest_count > MAX_ANNOUNCED_DIGESTS)
                return format_error(arena, header.name,
                                    "more than 32 digest trailers are announced");
            if (!headers_find(&request->trailers, name).data)
                return format_error(arena, name, "the announced trailer did not arrive");
        }
    }
    return nullptr;
}

const char *digest_verification_add_trailers(struct digest_verification *verification,
                                             const struct request *request, struct arena *arena)
{
    uint32_t header_algorithms = verification->started_algorithms;
    const char *error = parse_headers(verification, &request->trailers, arena);
    verification->late_algorithms = verification->started_algorithms & ~header_algorithms;
    return error ? error : check_announced_trailers(request, arena);
}

static void update_hashes(struct digest_verification *verification, uint32_t algorithms,
                          struct str bytes)
{
    for (unsigned algorithm = 0; algorithm < BODY_HASH_ALGORITHM_COUNT; algorithm++)
        if (algorithms & 1U << algorithm)
            body_hash_update(&verification->hashes[algorithm], bytes);
}

void digest_verification_update(struct digest_verification *verification, struct str bytes)
{
    update_hashes(verification, verification->started_algorithms, bytes);
}

void digest_verification_replay(struct digest_verification *verification, struct str bytes)
{
    update_hashes(verification, verification->late_algorithms, bytes);
}

bool digest_verification_finish(struct digest_verification *verification,
                                struct digest_value *sha256)
{
    *sha256 = body_hash_finish(&verification->hashes[DIGEST_SHA256]);
    for (unsigned algorithm = 0; algorithm < BODY_HASH_ALGORITHM_COUNT; algorithm++) {
        const struct digest_value *expected = &verification->declared.values[algorithm];
        if (!expected->size)
            continue;
        struct digest_value actual = algorithm == DIGEST_SHA256
                                         ? *sha256
                                         : body_hash_finish(&verification->hashes[algorithm]);
        if (!str_equal(digest_get_bytes(&actual), digest_get_bytes(expected)))
            return false;
    }
    return true;
}

void digest_verification_free(struct digest_verification *verification)
{
    for (unsigned algorithm = 0; algorithm < BODY_HASH_ALGORITHM_COUNT; algorithm++)
        if (verification->started_algorithms & 1U << algorithm)
            body_hash_free(&verification->hashes[algorithm]);
}
