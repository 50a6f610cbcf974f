/* Formats directory entries. Any thread. */
#pragma once

#include "files/directory_reader.h"

enum listing_format {
    LISTING_HTML,
    LISTING_JSON,
    LISTING_NAMES, /* of regular files only, each terminated by a NUL */
};

struct listing_style {
    enum listing_format format;
    struct str title; /* the request path of the directory, with its trailing slash */
    bool has_parent, has_checksum_links;
};

void listing_append_header(struct buffer *text, const struct listing_style *style);
void listing_append_entry(struct buffer *text, const struct listing_style *style,
                          const struct directory_entry *entry, bool is_first);
void listing_append_footer(struct buffer *text, const struct listing_style *style, size_t count);
