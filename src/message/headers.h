/* The headers of one message, in their original order. */
#pragma once

#include "base/arena.h"

enum header_id {
#define HEADER(id, name) HEADER_##id,
#include "message/headers.def"
#undef HEADER
    HEADER_OTHER,
};

/* Limits for one received message. */
static constexpr size_t HEADERS_SIZE_LIMIT = 64 * KIB;
static constexpr uint32_t HEADERS_COUNT_LIMIT = 4096;

#define HEADER_BIT(id) (UINT64_C(1) << (id))

struct header {
    struct str name, value;
};

/* Zeroed, it is empty. It stores views, not copies. */
struct headers {
    struct header *items;
    uint32_t count, capacity;
};

/* Received headers, with an index of those in headers.def. */
struct indexed_headers {
    struct headers all;
    uint64_t present, repeated; /* by HEADER_BIT */
    struct str known[HEADER_OTHER];
};

/* Headers that many responses share, serialized once. */
struct prepared_headers {
    const struct header *items;
    size_t count;
    struct str lines;            /* "Name: value\r\n" for each item */
    const char *lowercase_names; /* for HTTP/2: the items' names, concatenated */
};

/* A failed allocation sets `arena->failed`. */
void headers_add(struct headers *headers, struct arena *arena, struct str name, struct str value);
void headers_add_indexed(struct indexed_headers *headers, struct arena *arena, struct str name,
                         struct str value);

/* After the last addition: joins the values of each repeated indexed header. */
void headers_join_repeated(struct indexed_headers *headers, struct arena *arena);

/* The first value of that name in any letter case, or absent. */
struct str headers_find(const struct headers *headers, struct str name);

/* All values of `name` joined with `separator`, or absent. */
struct str headers_join(const struct headers *headers, struct arena *arena, struct str name,
                        struct str separator);

/* Replaces several Cookie headers with one. HTTP/2 may split it, but HTTP/1.1 and applications
 * expect a single header (RFC 9113, section 8.2.3). */
void headers_merge_cookies(struct headers *headers, struct arena *arena);

void headers_remove(struct headers *headers, struct str name);

/* Repeated lines are joined with ", " (RFC 9110, section 5.3). */
static inline struct str headers_get(const struct indexed_headers *headers, enum header_id id)
{
    return headers->present & HEADER_BIT(id) ? headers->known[id] : (struct str){};
}

/* The size of the HTTP/1.1 header lines, and their serializer, which returns the end address. */
size_t headers_measure(const struct header *items, size_t count);
char *headers_write(char *destination, const struct header *items, size_t count);

size_t headers_measure_prepared(const struct header *items, size_t count);

/* Serializes into `output`, of headers_measure_prepared bytes, and points `items` into it, so the
 * result references only `items` and `output`. */
struct prepared_headers headers_prepare(struct header *items, size_t count, char *output);

/* A view of `prepared`, which is not empty, without its last header. */
struct prepared_headers headers_omit_last(struct prepared_headers prepared);
