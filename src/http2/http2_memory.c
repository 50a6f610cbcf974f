/* nghttp2's allocator. glibc's tcache stores only seven freed blocks per size, and one dispatch
 * frees a block for each stream. */
#include "base/free_list.h"
#include "http2/http2_internal.h"

#include <stdckdint.h>

static constexpr size_t CLASS_SIZE_STEP = 64;
static constexpr size_t CLASS_COUNT = 16;

/* The prefix of every allocation. Reading it is cheaper than malloc_usable_size. */
struct block {
    size_t class_index; /* CLASS_COUNT if the block is not recycled */
    alignas(max_align_t) char data[];
};

/* A block in classes[n] has (n + 1) * CLASS_SIZE_STEP bytes of data. */
static struct free_list classes[CLASS_COUNT];

static void *init_block(struct block *block, size_t class_index)
{
    if (!block)
        return nullptr;
    block->class_index = class_index;
    return block->data;
}

static void *on_realloc(void *data, size_t size, void *)
{
    struct block *block = data ? CONTAINER_OF(data, struct block, data) : nullptr;
    if (ckd_add(&size, size, sizeof *block))
        return nullptr;
    return init_block(realloc(block, size), CLASS_COUNT);
}

static void *on_calloc(size_t count, size_t size, void *)
{
    if (ckd_mul(&size, size, count) || ckd_add(&size, size, sizeof(struct block)))
        return nullptr;
    return init_block(calloc(1, size), CLASS_COUNT);
}

static void *on_malloc(size_t size, void *context)
{
    size_t index = (size - 1) / CLASS_SIZE_STEP;
    if (index >= CLASS_COUNT)
        return on_realloc(nullptr, size, context);
    size_t block_size = sizeof(struct block) + (index + 1) * CLASS_SIZE_STEP;
    return init_block(free_list_allocate(&classes[index], block_size), index);
}

static void on_free(void *data, void *)
{
    if (!data)
        return;
    struct block *block = CONTAINER_OF(data, struct block, data);
    if (block->class_index < CLASS_COUNT)
        free_list_release(&classes[block->class_index], block);
    else
        free(block);
}

nghttp2_mem http2_allocator = {
    .malloc = on_malloc, .free = on_free, .calloc = on_calloc, .realloc = on_realloc};
