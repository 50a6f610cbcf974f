/* Finds the valid name that is closest to a misspelt one. */
#pragma once

#include "base/error_message.h"
#include "base/str.h"

/* Set `typed` and leave the other members zeroed. */
struct name_suggestion {
    struct str typed, best;
    size_t distance;
};

void name_suggestion_add_candidate(struct name_suggestion *suggestion, struct str name);

/* Appends the best candidate to `error_message`, if one was close enough. Returns false. */
bool name_suggestion_append(const struct name_suggestion *suggestion,
                            struct error_message *error_message);
