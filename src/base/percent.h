/* Percent-decoding (RFC 3986, section 2.1). Any thread. */
#pragma once

#include "base/str.h"

struct percent_options {
    bool (*should_keep_escape)(char byte); /* nullptr decodes every escape */
    bool decodes_plus;                     /* "+" is a space, as in a query */
    bool decodes_unicode;                  /* %u00XX is an escape too, as in IIS */
};

struct percent_result {
    struct str text;
    bool has_invalid_escape; /* a "%" without two hex digits, which is copied unchanged */
    bool has_escaped_nul, has_escaped_slash;
};

/* The byte that the first two characters of `text` encode in hex, or -1. */
int percent_parse_hex_pair(struct str text);

/* The byte that a leading %XX encodes, or -1. */
static inline int percent_parse_escape(struct str text)
{
    return text.length && text.data[0] == '%' ? percent_parse_hex_pair(str_skip(text, 1)) : -1;
}

/* Decodes `text` once into `output`, which has a capacity of `text.length` bytes. */
[[nodiscard]] struct percent_result percent_decode(char *output, struct str text,
                                                   struct percent_options options);
