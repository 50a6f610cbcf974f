/* Decides whether a text file is labeled as UTF-8. Any thread. */
#pragma once

#include "base/str.h"

static constexpr size_t CHARSET_SAMPLE_SIZE = 64 * 1024;

/* False if the text is evidently not UTF-8, or declares another encoding and is not evidently
 * UTF-8. A charset parameter would then override the declaration, or the encoding that a script
 * inherits from its page. `sample` is the whole text, or its first CHARSET_SAMPLE_SIZE bytes. */
bool charset_is_utf8(struct str sample, bool is_html);
