/* A bump allocator for objects with one lifetime. A zeroed arena is ready; given an initial block,
 * it calls malloc only when that is exhausted. A failed allocation returns nullptr and sets
 * `failed`. */
#pragma once

#include "base/macros.h"
#include "base/str.h"

static constexpr size_t ARENA_ALIGNMENT = alignof(max_align_t);

struct arena {
    char *next;
    size_t left;
    struct arena_block *blocks;
    size_t grown; /* the total size of `blocks` */
    bool failed;
};

void *arena_grow(struct arena *arena, size_t size);

/* The bytes are not cleared. */
static inline void *arena_allocate(struct arena *arena, size_t size)
{
    size = roundup(MAX(size, 1), ARENA_ALIGNMENT);
    if (size > arena->left)
        return arena_grow(arena, size);
    void *memory = arena->next;
    arena->next += size;
    arena->left -= size;
    return memory;
}

void *arena_allocate_zeroed(struct arena *arena, size_t size);

/* These NUL-terminate their text, and return an absent string on failure. */
struct str arena_copy(struct arena *arena, struct str text);
struct str arena_join(struct arena *arena, const struct str *parts, size_t count);
PRINTF_LIKE(2)
struct str arena_printf(struct arena *arena, const char *format, ...);

void arena_free(struct arena *arena);
