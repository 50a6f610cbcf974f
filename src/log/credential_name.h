/* Classifies the name of a query parameter or JSON member, which arrives one byte at a time. */
#pragma once

#include "base/str.h"

constexpr size_t CREDENTIAL_NAME_LIMIT = 64;

/* A zeroed one is empty. Words are separated by non-letters and by camelCase. */
struct credential_name {
    char letters[CREDENTIAL_NAME_LIMIT];     /* the last ones, in lower case */
    bool starts_word[CREDENTIAL_NAME_LIMIT]; /* by index in `letters` */
    size_t length;
    size_t lowercase_run;
    bool is_inside_word;
};

void credential_name_append(struct credential_name *name, char byte);

static inline void credential_name_clear(struct credential_name *name)
{
    name->length = name->lowercase_run = 0;
    name->is_inside_word = false;
}

/* Whether a value with this name is likely to be a credential. */
bool credential_name_is_sensitive(const struct credential_name *name);
