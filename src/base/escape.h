/* Escaping of untrusted bytes for each output context. */
#pragma once

#include "base/buffer.h"

/* The length of the UTF-8 character that starts `text` (RFC 3629, section 4), or 0. */
size_t utf8_get_character_length(struct str text);

/* The inside of a JSON string. Bytes that are not UTF-8 become U+FFFD. */
void escape_json(struct buffer *output, struct str text);

/* HTML text or a quoted attribute. Bytes that are not UTF-8 become U+FFFD. */
void escape_html(struct buffer *output, struct str text);

/* The inside of a Prometheus label's value. Bytes that are not UTF-8 become U+FFFD. */
void escape_label(struct buffer *output, struct str text);

/* One line of the error log: control characters, and bytes that are not UTF-8, become \xNN. */
void escape_line(struct buffer *output, struct str text);

/* A quoted field of a log line: quotes, backslashes and everything except printable ASCII become
 * \xNN. */
void escape_quoted(struct buffer *output, struct str text);

/* A decoded path as part of a URL: everything except slashes and unreserved characters is
 * percent-encoded. */
void escape_path(struct buffer *output, struct str path);

/* A raw request path as part of a Location: only backslashes, which a browser would treat as
 * slashes, and bytes beyond ASCII are percent-encoded. */
void escape_raw_path(struct buffer *output, struct str path);
