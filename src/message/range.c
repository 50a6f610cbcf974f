#include "message/range.h"

#include "base/macros.h"

/* A position too large to represent is still well formed, and lies past any end. */
static bool parse_position(struct str text, uint64_t *position)
{
    for (size_t index = 0; index < text.length; index++)
        if (text.data[index] < '0' || text.data[index] > '9')
            return false;
    if (!str_parse_number(text, position))
        *position = UINT64_MAX;
    return text.length > 0;
}

/* A range that is well formed but selects nothing comes out empty. */
static bool parse_range_spec(struct str text, uint64_t size, struct range *range)
{
    struct str first_text = str_cut(&text, '-');
    uint64_t first = 0, last = UINT64_MAX;
    if (!text.data || (text.length && !parse_position(text, &last)))
        return false;
    if (first_text.length == 0) {
        *range = (struct range){size - MIN(last, size), MIN(last, size)};
        /* The suffix of an empty file is satisfiable, yet no Content-Range can describe it. */
        return text.length > 0 && (size > 0 || last == 0);
    }
    if (!parse_position(first_text, &first) || last < first)
        return false;
    *range = (struct range){first, first < size ? MIN(last, size - 1) - first + 1 : 0};
    return true;
}

int range_parse(struct str value, uint64_t size, struct ranges *ranges)
{
    ranges->count = 0;
    if (!str_equal_nocase(str_cut(&value, '='), STR("bytes")))
        return 200;
    size_t requested_count = 0;
    uint64_t total = 0;
    for (struct str item; str_list_next(&value, &item);) {
        struct range range;
        if (++requested_count > RANGE_LIMIT || !parse_range_spec(item, size, &range) ||
            range.length > size - total)
            return 200;
        total += range.length;
        if (range.length)
            ranges->items[ranges->count++] = range;
    }
    if (requested_count == 0)
        return 200;
    return ranges->count ? 206 : 416;
}
