#include "base/arena.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

static constexpr size_t BLOCK_SIZE = 4 * KIB;

struct arena_block {
    struct arena_block *previous;
    alignas(max_align_t) char storage[];
};

void *arena_grow(struct arena *arena, size_t size)
{
    size_t capacity = MAX(size, BLOCK_SIZE);
    struct arena_block *block = malloc(sizeof *block + capacity);
    if (!block) {
        arena->failed = true;
        return nullptr;
    }
    block->previous = arena->blocks;
    arena->blocks = block;
    arena->grown += capacity;
    if (capacity - size > arena->left) {
        arena->next = block->storage + size;
        arena->left = capacity - size;
    }
    return block->storage;
}

void *arena_allocate_zeroed(struct arena *arena, size_t size)
{
    void *memory = arena_allocate(arena, size);
    return memory ? memset(memory, 0, size) : nullptr;
}

struct str arena_copy(struct arena *arena, struct str text)
{
    return arena_join(arena, &text, 1);
}

struct str arena_join(struct arena *arena, const struct str *parts, size_t count)
{
    size_t length = 0;
    for (size_t index = 0; index < count; index++)
        length += parts[index].length;
    char *text = arena_allocate(arena, length + 1), *end = text;
    if (!text)
        return (struct str){};
    for (size_t index = 0; index < count; index++)
        end = str_copy_to(end, parts[index]);
    *end = '\0';
    return (struct str){text, length};
}

struct str arena_printf(struct arena *arena, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    size_t length = vsnprintf(nullptr, 0, format, arguments);
    va_end(arguments);
    char *text = arena_allocate(arena, length + 1);
    if (!text)
        return (struct str){};
    va_start(arguments, format);
    vsnprintf(text, length + 1, format, arguments);
    va_end(arguments);
    return (struct str){text, length};
}

void arena_free(struct arena *arena)
{
    while (arena->blocks) {
        struct arena_block *block = arena->blocks;
        arena->blocks = block->previous;
        free(block);
    }
    *arena = (struct arena){};
}
