#include "message/digest_headers.h"

bool digest_headers_choose(struct str preferences, enum digest_algorithm *algorithm)
{
    uint64_t best_weight = 0, weight;
    for (struct str member; str_list_next(&preferences, &member);) {
        member = str_cut(&member, ';');
        struct str key = str_cut(&member, '=');
        bool is_sha512 = str_equal_nocase(key, STR("sha-512"));
        if ((is_sha512 || str_equal_nocase(key, STR("sha-256"))) &&
            str_parse_number(member, &weight) && weight > best_weight) {
            best_weight = weight;
            *algorithm = is_sha512 ? DIGEST_SHA512 : DIGEST_SHA256;
        }
    }
    return best_weight > 0;
}

struct str digest_headers_format(struct arena *arena, const struct digest_value *value)
{
    char base64[DIGEST_BASE64_SIZE];
    struct str parts[] = {value->size == 32 ? STR("sha-256=:") : STR("sha-512=:"),
                          digest_format_base64(base64, value), STR(":")};
    return arena_join(arena, parts, COUNT_OF(parts));
}
