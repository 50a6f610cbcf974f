/* Parses password and token files. No error message quotes a line, which may be a secret. */
#pragma once

#include "base/error_message.h"
#include "base/str.h"

struct account_line {
    struct str user;   /* empty for a token */
    struct str secret; /* a hash or a token */
};

typedef bool account_line_fn(struct str text, struct account_line *, struct error_message *);

/* `text` is a line from auth_file_read_line. */
account_line_fn auth_file_parse_password, auth_file_parse_token;

/* Consumes `remainder` up to the next line that is neither blank nor a comment, and advances
 * `line_number`. Returns false at the end. */
[[nodiscard]] bool auth_file_read_line(struct str *remainder, struct str *text,
                                       unsigned *line_number);
