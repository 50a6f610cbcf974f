/* Quality values, as in Accept and Accept-Encoding (RFC 9110, section 12.4.2). */
#pragma once

#include "base/str.h"

/* Consumes the next item of `list`: its name without parameters, and its weight from 0 to 1000. A
 * malformed weight counts as 0. False at the end. */
bool qvalue_next(struct str *list, struct str *name, unsigned *weight);

/* The weight that `list` gives to exactly that name, in any letter case, or 0. */
unsigned qvalue_get_weight(struct str list, struct str name);
