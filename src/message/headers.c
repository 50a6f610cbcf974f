#include "message/headers.h"

static_assert(HEADER_OTHER <= 64, "each header_id needs a bit in indexed_headers.present");

static const struct str known_names[] = {
#define HEADER(id, name) STR_INITIALIZER(name),
#include "message/headers.def"
#undef HEADER
};

#define HEADER(id, name) static_assert(sizeof(name) > sizeof(uint32_t), "see is_known_name");
#include "message/headers.def"
#undef HEADER

/* A case-insensitive comparison of four bytes at a time; the last two words may overlap.
 * `known_name` consists of lowercase letters, which have bit 0x40, and hyphens, which do not. */
[[gnu::always_inline]] static inline bool is_known_name(struct str name, struct str known_name)
{
    if (name.length != known_name.length)
        return false;
#pragma GCC unroll 8
    for (size_t offset = 0; offset < known_name.length; offset += sizeof(uint32_t)) {
        uint32_t actual, expected;
        size_t start = MIN(offset, known_name.length - sizeof expected);
        memcpy(&actual, name.data + start, sizeof actual);
        memcpy(&expected, known_name.data + start, sizeof expected);
        uint32_t case_bits = (expected & 0x40404040) >> 1;
        if ((actual | case_bits) != expected)
            return false;
    }
    return true;
}

/* Expanded for each name, so that the lengths and the words are compared with constants. */
static enum header_id identify_header(struct str name)
{
#define HEADER(id, known_name)                                                                     \
    if (is_known_name(name, STR(known_name)))                                                      \
        return HEADER_##id;
#include "message/headers.def"
#undef HEADER
    return HEADER_OTHER;
}

static bool grow_items(struct headers *headers, struct arena *arena)
{
    uint32_t capacity = headers->capacity ? 2 * headers->capacity : 16;
    struct header *items = arena_allocate(arena, capacity * sizeof *items);
    if (!items)
        return false;
    if (headers->count)
        memcpy(items, headers->items, headers->count * sizeof *items);
    headers->items = items;
    headers->capacity = capacity;
    return true;
}

void headers_add(struct headers *headers, struct arena *arena, struct str name, struct str value)
{
    if (headers->count < headers->capacity || grow_items(headers, arena))
        headers->items[headers->count++] = (struct header){name, value};
}

void headers_add_indexed(struct indexed_headers *headers, struct arena *arena, struct str name,
                         struct str value)
{
    headers_add(&headers->all, arena, name, value);
    enum header_id id = identify_header(name);
    if (id == HEADER_OTHER)
        return;
    headers->repeated |= headers->present & HEADER_BIT(id);
    headers->present |= HEADER_BIT(id);
    headers->known[id] = value;
}

struct str headers_join(const struct headers *headers, struct arena *arena, struct str name,
                        struct str separator)
{
    size_t size = 0;
    for (size_t index = 0; index < headers->count; index++)
        if (str_equal_nocase(headers->items[index].name, name))
            size += headers->items[index].value.length + separator.length;
    char *start = size ? arena_allocate(arena, size) : nullptr, *end = start;
    if (!start)
        return (struct str){};
    for (size_t index = 0; index < headers->count; index++)
        if (str_equal_nocase(headers->items[index].name, name))
            end = str_copy_to(str_copy_to(end, headers->items[index].value), separator);
    return (struct str){start, size - separator.length};
}

void headers_join_repeated(struct indexed_headers *headers, struct arena *arena)
{
    for (uint64_t remaining = headers->repeated; remaining; remaining &= remaining - 1) {
        enum header_id id = __builtin_ctzll(remaining);
        headers->known[id] = headers_join(&headers->all, arena, known_names[id], STR(", "));
    }
}

struct str headers_find(const struct headers *headers, struct str name)
{
    for (size_t index = 0; index < headers->count; index++)
        if (str_equal_nocase(headers->items[index].name, name))
            return headers->items[index].value;
    return (struct str){};
}

void headers_remove(struct headers *headers, struct str name)
{
    uint32_t count = 0;
    for (size_t index = 0; index < headers->count; index++)
        if (!str_equal_nocase(headers->items[index].name, name))
            headers->items[count++] = headers->items[index];
    headers->count = count;
}

void headers_merge_cookies(struct headers *headers, struct arena *arena)
{
    struct str name = STR("cookie");
    size_t cookie_count = 0;
    for (size_t index = 0; index < headers->count; index++)
        cookie_count += headers->items[index].name.length == name.length &&
                        str_equal_nocase(headers->items[index].name, name);
    if (cookie_count < 2)
        return;
    struct str value = headers_join(headers, arena, name, STR("; "));
    headers_remove(headers, name);
    headers_add(headers, arena, name, value);
}

size_t headers_measure(const struct header *items, size_t count)
{
    size_t size = 0;
    for (size_t index = 0; index < count; index++)
        size += items[index].name.length + items[index].value.length + STR(": \r\n").length;
    return size;
}

char *headers_write(char *destination, const struct header *items, size_t count)
{
    for (size_t index = 0; index < count; index++) {
        destination = str_copy_to(str_copy_to(destination, items[index].name), STR(": "));
        destination = str_copy_to(str_copy_to(destination, items[index].value), STR("\r\n"));
    }
    return destination;
}

size_t headers_measure_prepared(const struct header *items, size_t count)
{
    size_t size = headers_measure(items, count);
    for (size_t index = 0; index < count; index++)
        size += items[index].name.length;
    return size;
}

struct prepared_headers headers_prepare(struct header *items, size_t count, char *output)
{
    char *end = output;
    for (struct header *item = items; item < items + count; item++) {
        char *line = end;
        end = headers_write(line, item, 1);
        item->name.data = line;
        item->value.data = line + item->name.length + STR(": ").length;
    }
    struct prepared_headers prepared = {items, count, {output, end - output}, end};
    for (const struct header *item = items; item < items + count; item++)
        for (size_t index = 0; index < item->name.length; index++)
            *end++ = str_lower(item->name.data[index]);
    return prepared;
}

struct prepared_headers headers_omit_last(struct prepared_headers prepared)
{
    prepared.count--;
    prepared.lines.length -= headers_measure(&prepared.items[prepared.count], 1);
    return prepared;
}
