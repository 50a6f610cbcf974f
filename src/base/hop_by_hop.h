/* Classifies the headers that apply to a single connection. */
#pragma once

#include "base/str.h"

enum hop_kind {
    HOP_NONE,           /* an end-to-end header */
    HOP_NEXT_RECIPIENT, /* addressed to the next hop only */
    HOP_FRAMING,        /* written by each hop for its own message */
    HOP_CONNECTION,     /* connection-specific, so forbidden in HTTP/2 (RFC 9113, section 8.2.2) */
};

/* `name` may be in any letter case. */
static inline enum hop_kind hop_by_hop_classify(struct str name)
{
#define HOP_BY_HOP(literal, kind)                                                                  \
    if (name.length == STR(literal).length && str_equal_nocase(name, STR(literal)))                \
        return kind;
#include "base/hop_by_hop.def"
#undef HOP_BY_HOP
    return HOP_NONE;
}
