/* The Range header (RFC 9110, section 14). */
#pragma once

#include "base/str.h"

static constexpr size_t RANGE_LIMIT = 200;

struct range {
    uint64_t start, length;
};

struct ranges {
    size_t count;
    struct range items[RANGE_LIMIT]; /* none is empty; in request order */
};

/* Returns the response status: 206 with the ranges that lie within `size`, 416 if none does, or 200
 * if the header must be ignored: it is malformed, uses another unit, has more than RANGE_LIMIT
 * ranges, or has overlapping ranges that total more than `size`. */
[[nodiscard]] int range_parse(struct str value, uint64_t size, struct ranges *ranges);
