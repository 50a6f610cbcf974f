/* A bounded pool of freed blocks of one size, so that the next request needs no malloc and its
 * memory is still in the CPU cache. A zeroed one is empty. One thread only. */
#pragma once

#include "base/macros.h"

#include <stdlib.h>

struct free_list {
    size_t count;
    void *blocks[64];
};

/* `size` is the same in every call. Returns nullptr if allocation fails. */
static inline void *free_list_allocate(struct free_list *free_list, size_t size)
{
    return free_list->count ? free_list->blocks[--free_list->count] : malloc(size);
}

static inline void free_list_release([[maybe_unused]] struct free_list *free_list, void *block)
{
#ifndef __SANITIZE_ADDRESS__ /* reuse would hide a use after free from it */
    if (free_list->count < COUNT_OF(free_list->blocks)) {
        free_list->blocks[free_list->count++] = block;
        return;
    }
#endif
    free(block);
}
