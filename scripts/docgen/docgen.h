/* Generates the reference pages from reactord's option, command and metric tables. */
#pragma once

#include "base/buffer.h"

/* Copies `markdown`, and regenerates the text between `<!-- NAME: ... -->` and `<!-- end -->`.
 * Returns false if NAME is unknown or the end marker is missing. */
bool regions_fill(struct buffer *output, struct str markdown);

/* Converts the Markdown that these pages use: headings, paragraphs, flat lists, fenced code,
 * tables, `code` and links. A fenced block that opens the page is its synopsis. */
void roff_convert(struct buffer *output, struct str markdown);
