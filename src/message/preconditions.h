/* Conditional requests (RFC 9110, section 13). Any thread. */
#pragma once

#include "message/request.h"

#include <time.h>

/* The current validators of a resource. Zeroed, the resource does not exist. */
struct validators {
    struct str etag;  /* strong, with its quotes; empty if it exists but has none */
    time_t modified;  /* 0 if it has no reliable date */
    bool shares_date; /* another version has the same date, so it is a weak validator */
};

static inline bool preconditions_are_present(const struct request *request)
{
    return request->headers.present &
           (HEADER_BIT(HEADER_IF_MATCH) | HEADER_BIT(HEADER_IF_NONE_MATCH) |
            HEADER_BIT(HEADER_IF_MODIFIED_SINCE) | HEADER_BIT(HEADER_IF_UNMODIFIED_SINCE));
}

/* 0 if the request may proceed, or else the response status: 304 or 412. */
[[nodiscard]] int preconditions_evaluate(const struct request *request, struct validators current);

/* Whether the Range header applies, after preconditions_evaluate has returned 0. */
bool preconditions_allow_range(const struct request *request, struct validators current);
