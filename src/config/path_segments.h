/* Paths in the form of a route's prefix: each segment follows a slash, and the root is empty. */
#pragma once

#include "base/str.h"

/* Returns false if `path` is the root. */
static inline bool path_remove_last_segment(struct str *path)
{
    if (!path->length)
        return false;
    do
        path->length--;
    while (path->length && path->data[path->length] != '/');
    return true;
}
