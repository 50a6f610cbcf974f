/* A growable byte array; a zeroed one is empty. A failed allocation sets `failed` and drops that
 * append, so a caller builds a whole text and checks once. */
#pragma once

#include "base/macros.h"
#include "base/str.h"

struct buffer {
    char *data;
    size_t length, capacity;
    bool failed;
};

[[nodiscard]] char *buffer_grow(struct buffer *buffer, size_t count);

/* Returns capacity for `count` more bytes, or nullptr. The caller adds what it wrote to `length`.
 */
static inline char *buffer_reserve(struct buffer *buffer, size_t count)
{
    if (buffer->data && buffer->capacity - buffer->length >= count)
        return buffer->data + buffer->length;
    return buffer_grow(buffer, count);
}

static inline void buffer_append(struct buffer *buffer, struct str text)
{
    char *storage = buffer_reserve(buffer, text.length);
    if (storage) {
        str_copy_to(storage, text);
        buffer->length += text.length;
    }
}

static inline struct str buffer_get_view(const struct buffer *buffer)
{
    return (struct str){buffer->data, buffer->length};
}

void buffer_append_number(struct buffer *buffer, uint64_t number);

/* Leaves a NUL after the text, which `length` does not count. */
PRINTF_LIKE(2)
void buffer_printf(struct buffer *buffer, const char *format, ...);

/* Appends the rest of `descriptor`. It blocks, so the event loop must not call it. Returns 0 or
 * an errno value, which is EFBIG past `limit` bytes. */
int buffer_read(struct buffer *buffer, int descriptor, size_t limit);

/* Drops the first `count` bytes. */
void buffer_consume(struct buffer *buffer, size_t count);

void buffer_free(struct buffer *buffer);
