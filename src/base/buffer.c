#include "base/buffer.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

char *buffer_grow(struct buffer *buffer, size_t count)
{
    size_t capacity = MAX(MAX(buffer->length + count, 2 * buffer->capacity), 64);
    char *data = realloc(buffer->data, capacity);
    if (!data) {
        buffer->failed = true;
        return nullptr;
    }
    buffer->data = data;
    buffer->capacity = capacity;
    return data + buffer->length;
}

void buffer_append_number(struct buffer *buffer, uint64_t number)
{
    char storage[STR_NUMBER_SIZE];
    buffer_append(buffer, str_format_number(storage, number));
}

void buffer_printf(struct buffer *buffer, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    size_t length = vsnprintf(nullptr, 0, format, arguments);
    va_end(arguments);
    char *storage = buffer_reserve(buffer, length + 1);
    if (!storage)
        return;
    va_start(arguments, format);
    buffer->length += vsnprintf(storage, length + 1, format, arguments);
    va_end(arguments);
}

int buffer_read(struct buffer *buffer, int descriptor, size_t limit)
{
    while (buffer->length <= limit) {
        char *storage = buffer_reserve(buffer, 4 * KIB);
        if (!storage)
            return ENOMEM;
        ssize_t count = read(descriptor, storage, buffer->capacity - buffer->length);
        if (count == 0)
            return 0;
        if (count > 0)
            buffer->length += count;
        else if (errno != EINTR)
            return errno;
    }
    return EFBIG;
}

void buffer_consume(struct buffer *buffer, size_t count)
{
    buffer->length -= count;
    if (count && buffer->length)
        memmove(buffer->data, buffer->data + count, buffer->length);
}

void buffer_free(struct buffer *buffer)
{
    free(buffer->data);
    *buffer = (struct buffer){};
}
