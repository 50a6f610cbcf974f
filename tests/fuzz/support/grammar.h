/* Grammars as extended regular expressions, an oracle that is independent of the parsers. */
#pragma once

#include "fuzz.h"

static constexpr size_t GROUP_LIMIT = 10;

struct match {
    struct str groups[GROUP_LIMIT]; /* from group 1, in `fuzz_arena`; null if unmatched */
};

/* Whether all of `text` matches, case-insensitively and with each NUL read as \1. `pattern` is a
 * literal; `match` may be nullptr. */
bool grammar_matches(const char *pattern, struct str text, struct match *match);

/* Parses decimal `digits`. Returns UINT64_MAX on overflow. */
uint64_t grammar_parse_number(struct str digits);

bool grammar_has_substring(struct str text, struct str part);
