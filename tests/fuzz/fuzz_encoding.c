/* The input is an Accept-Encoding header, for a file that has some of its codings. */
#include "files/compressed_variants.h"
#include "support/grammar.h"

#include <stdlib.h>

/* RFC 9110, section 12.5.3. A weight is negative if the header does not specify it. */
struct weights {
    double codings[CODING_COUNT], identity, wildcard;
};

static double *find_weight(struct weights *weights, struct str name)
{
    if (str_equal_nocase(name, STR("x-gzip")))
        name = STR("gzip");
    for (size_t coding = 0; coding < CODING_COUNT; coding++)
        if (str_equal_nocase(name, codecs[coding].name))
            return &weights->codings[coding];
    if (str_equal_nocase(name, STR("identity")))
        return &weights->identity;
    return str_equal(name, STR("*")) ? &weights->wildcard : nullptr;
}

/* Returns false if the RFC does not define the meaning of `list`. */
static bool read_weights(struct str list, struct weights *weights)
{
    *weights = (struct weights){{-1, -1, -1}, -1, -1};
    for (struct str item; str_list_next(&list, &item);) {
        struct match match;
        if (!grammar_matches("([a-z0-9*-]+)([ \t]*;[ \t]*q=(0(\\.[0-9]{0,3})?|1(\\.0{0,3})?))?",
                             item, &match))
            return false;
        double *weight = find_weight(weights, match.groups[1]);
        if (weight && *weight >= 0)
            return false;
        if (weight)
            *weight = match.groups[3].data ? strtod(match.groups[3].data, nullptr) : 1;
    }
    return true;
}

static const struct representation *get_expected_representation(const struct cache_entry *file,
                                                                const struct weights *weights)
{
    const struct representation *best = &file->plain;
    double max_weight = weights->identity < 0 ? weights->wildcard : weights->identity;
    for (size_t coding = CODING_COUNT; coding--;) {
        double weight = weights->codings[coding] < 0 ? weights->wildcard : weights->codings[coding];
        if (file->encoded[coding] && weight > 0 && weight >= max_weight) {
            best = file->encoded[coding];
            max_weight = weight;
        }
    }
    return best;
}

static bool is_listed(struct str header, struct str name)
{
    for (; header.length; header = str_skip(header, 1))
        if (header.data[0] == '*' || str_equal_nocase(str_prefix(header, name.length), name))
            return true;
    return false;
}

FUZZER(encoding, input)
{
    static struct representation encoded[CODING_COUNT];
    struct cache_entry file = {.failed_codings =
                                   fuzz_get_random(2) ? 0 : fuzz_get_random(1 << CODING_COUNT)};
    for (size_t coding = 0; coding < CODING_COUNT; coding++)
        file.encoded[coding] = file.failed_codings & 1 << coding ? nullptr : &encoded[coding];
    const struct representation *selected =
        compressed_variants_select(&file, input, &(struct timed_wait *){});
    REQUIRE(selected == &file.plain ||
                (selected && is_listed(input, codecs[selected - encoded].name)),
            "only a listed coding is selected");
    struct weights weights;
    REQUIRE(!read_weights(input, &weights) ||
                selected == get_expected_representation(&file, &weights),
            "the coding with the highest weight is selected");
}
