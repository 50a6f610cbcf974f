/* gzip, brotli and zstd behind one interface. A stream may move between threads. */
#pragma once

#include "base/str.h"

/* Where a client has no preference, the earlier wins. */
enum coding {
    CODING_BROTLI,
    CODING_ZSTD,
    CODING_GZIP,
    CODING_COUNT,
};

/* Each step advances both ends. */
struct flow {
    const uint8_t *input;
    uint8_t *output;
    size_t input_left, output_left;
    bool is_last; /* no input follows this */
};

enum flow_result {
    FLOW_MORE,
    FLOW_ENDED,
    FLOW_FAILED,
};

struct transform {
    void *(*create)(size_t plain_size); /* Returns nullptr if allocation fails */
    enum flow_result (*step)(void *stream, struct flow *);
    void (*destroy)(void *stream);
};

struct codec {
    struct str name, suffix;
    struct transform encoder, decoder;
};

extern const struct codec codecs[CODING_COUNT];
