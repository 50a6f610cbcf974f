/* The input is the size of a file and, on a second line, a Range header. */
#include "message/range.h"
#include "support/grammar.h"

/* RFC 9110, section 14.1.2. Returns false if `item` invalidates the whole header. */
static bool parse_range(struct str item, uint64_t size, struct range *range)
{
    struct match match;
    if (!grammar_matches("([0-9]+)-([0-9]+)?|-([0-9]+)", item, &match))
        return false;
    uint64_t start = grammar_parse_number(match.groups[1]), end = size;
    if (match.groups[2].data) {
        uint64_t last = grammar_parse_number(match.groups[2]);
        if (last < start)
            return false;
        end = last < size ? last + 1 : size;
    } else if (match.groups[3].data) {
        uint64_t count = grammar_parse_number(match.groups[3]);
        if (count && !size)
            return false;
        start = count < size ? size - count : 0;
    }
    *range = (struct range){start, start < end ? end - start : 0};
    return true;
}

static int get_expected_status(struct str header, uint64_t size, struct ranges *ranges)
{
    if (!str_equal_nocase(str_prefix(header, 6), STR("bytes=")))
        return 200;
    size_t range_count = 0;
    uint64_t total = 0;
    for (struct str list = str_skip(header, 6), item; str_list_next(&list, &item); range_count++) {
        struct range range;
        if (range_count == RANGE_LIMIT || !parse_range(item, size, &range))
            return 200;
        total += range.length;
        if (total > size)
            return 200;
        if (range.length)
            ranges->items[ranges->count++] = range;
    }
    return total ? 206 : range_count ? 416 : 200;
}

FUZZER(range, input)
{
    uint64_t size = grammar_parse_number(str_cut(&input, '\n')) & INT64_MAX;
    struct ranges actual, expected = {};
    int status = range_parse(input, size, &actual);
    REQUIRE(status == get_expected_status(input, size, &expected), "the status is the RFC's");
    if (status != 206)
        return;
    for (const struct range *range = actual.items; range < actual.items + actual.count; range++)
        REQUIRE(range->length && range->start < size && range->length <= size - range->start,
                "each range lies in the file");
    REQUIRE(actual.count == expected.count &&
                memcmp(actual.items, expected.items, actual.count * sizeof *actual.items) == 0,
            "the ranges are the requested ones");
}
